"""Fingerprints and descriptions from the SMILES kernel, with a sample of them checked against RDKit."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from rdkit import rdBase

from molclustdb.chem.fingerprint_batch import FingerprintBatch
from molclustdb.chem.fingerprints import describe_structure
from molclustdb.chem.graph_parser import (
    RDKIT_LOCK,
    MolecularGraphs,
    compute_morgan_fingerprints,
    compute_skeleton_hashes,
    parse_graphs,
)
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa


def parse_smiles_column(smiles: "pa.StringArray | list[str | None]", as_drawn: bool) -> MolecularGraphs:
    """Parse a list or an Arrow array of SMILES with the kernel. A null is declined."""
    if isinstance(smiles, list):
        texts = [text or "" for text in smiles]
        offsets = np.zeros(len(texts) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)), out=offsets[1:])
        # One byte for each character: the kernel declines the "?" that replaces any outside ASCII.
        return parse_graphs(np.frombuffer("".join(texts).encode("ascii", "replace"), np.uint8), offsets, as_drawn)
    column = smiles.cast("large_string")
    if column.null_count:
        column = column.fill_null("")
    _, offset_buffer, text_buffer = column.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[column.offset : column.offset + len(column) + 1]
    return parse_graphs(np.frombuffer(text_buffer or b"", np.uint8), offsets, as_drawn)


def fingerprint_with_kernel(
    smiles: "pa.StringArray | list[str | None]", fingerprint: Fingerprint, describe: bool
) -> tuple[FingerprintBatch, NDArray[np.bool_]]:
    """Return the batch for `smiles`, and an (n,) mask of the rows that are complete. RDKit must do the others."""
    graphs = parse_smiles_column(smiles, fingerprint.as_drawn)
    batch = FingerprintBatch.create_empty(smiles, fingerprint)
    batch.packed = compute_morgan_fingerprints(graphs, fingerprint.kind, fingerprint.bits)
    if not describe:
        return batch, graphs.is_parsed
    batch.heavy_atom_counts = graphs.heavy_atom_counts
    batch.skeleton_hashes = compute_skeleton_hashes(graphs)
    is_salt = graphs.is_described & (graphs.parent_stops - graphs.parent_starts < np.diff(graphs.offsets))
    salt_rows = np.flatnonzero(is_salt)
    bounds = zip(graphs.parent_starts[salt_rows].tolist(), graphs.parent_stops[salt_rows].tolist(), strict=True)
    for row, text, (start, stop) in zip(salt_rows.tolist(), batch.get_structures(salt_rows), bounds, strict=True):
        batch.distinct_parents[row] = text[start:stop]
    return batch, graphs.is_described


def find_kernel_mismatch(
    batch: FingerprintBatch, rows: NDArray[np.intp], fingerprint: Fingerprint, describe: bool
) -> str | None:
    """Return the first SMILES among the `rows` of `batch` for which RDKit has another result than the kernel had.

    RDKit runs in this process, which is safe because the kernel takes only small molecules.
    """
    with RDKIT_LOCK, rdBase.BlockLogs():
        for row, smiles in zip(rows.tolist(), batch.get_structures(rows), strict=True):
            try:
                expected_packed, *expected_description = describe_structure(smiles, "smiles", fingerprint)
            except InputError:
                return smiles
            description = [smiles, batch.distinct_parents.get(row), batch.heavy_atom_counts[row], False, False, False]
            description.append(batch.skeleton_hashes[row])
            if batch.packed[row].tobytes() != expected_packed or (describe and description != expected_description):
                return smiles
    return None
