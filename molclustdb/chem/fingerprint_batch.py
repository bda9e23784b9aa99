"""The fingerprints and descriptions of a batch of structures, as columns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from molclustdb.config.fingerprints import Fingerprint
from molclustdb.formats.records import StructureDescription

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass
class FingerprintBatch:
    """The results for n structures. A row that is rejected or was null has zeros.

    All fields from `heavy_atom_counts` on are filled only if the structures were described.
    """

    packed: NDArray[np.uint8]  # (n, bytes), in RDKit's byte order
    heavy_atom_counts: NDArray[np.int32]  # (n,), as are the three flags and the hashes
    is_peptide: NDArray[np.bool_]
    is_inorganic: NDArray[np.bool_]
    is_mixture: NDArray[np.bool_]
    skeleton_hashes: NDArray[np.uint32]
    rejection_reasons: dict[int, str] = field(default_factory=dict)
    # By row, where they differ from the input: a molfile's SMILES, and the parent of a salt or an ion.
    converted_smiles: dict[int, str] = field(default_factory=dict)
    distinct_parents: dict[int, str] = field(default_factory=dict)
    structures: "pa.StringArray | list[str | None]" = field(default_factory=list)

    @classmethod
    def create_empty(cls, structures: "pa.StringArray | list[str | None]", fingerprint: Fingerprint) -> Self:
        row_count = len(structures)
        packed = np.zeros((row_count, fingerprint.byte_count), np.uint8)
        is_peptide, is_inorganic, is_mixture = np.zeros((3, row_count), bool)
        atom_counts, hashes = np.zeros(row_count, np.int32), np.zeros(row_count, np.uint32)
        return cls(packed, atom_counts, is_peptide, is_inorganic, is_mixture, hashes, structures=structures)

    def get_structures(self, rows: NDArray[np.intp]) -> list[Any]:
        """Return the input texts of `rows`, with None for a null."""
        if isinstance(self.structures, list):
            return [self.structures[row] for row in rows.tolist()]
        return self.structures.take(_to_arrow_indices(rows)).to_pylist() if len(rows) else []

    def store_description(self, row: int, structure: str, description: StructureDescription) -> None:
        """Store what `describe_structure` returned for `structure`, apart from its fingerprint."""
        _, smiles, parent_smiles, heavy_atom_count, is_peptide, is_inorganic, is_mixture, skeleton_hash = description
        if smiles is not None and smiles != structure:
            self.converted_smiles[row] = smiles
        if parent_smiles is not None:
            self.distinct_parents[row] = parent_smiles
        self.heavy_atom_counts[row] = heavy_atom_count or 0
        self.is_peptide[row] = is_peptide
        self.is_inorganic[row] = is_inorganic
        self.is_mixture[row] = is_mixture
        self.skeleton_hashes[row] = skeleton_hash


def _to_arrow_indices(rows: NDArray[np.intp]) -> "pa.Int64Array":
    """Wrap `rows` without `pyarrow.array`, which would import pandas."""
    import pyarrow as pa

    return pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(np.array(rows, np.int64))])
