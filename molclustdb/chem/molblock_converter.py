"""Converting batches of molblocks to SMILES with the numba kernel, and checking a sample against RDKit."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from rdkit import Chem, rdBase

from molclustdb.chem import salts
from molclustdb.chem.graph_parser import RDKIT_LOCK, parse_graphs
from molclustdb.chem.kernel_verdicts import get_chemistry_tables, get_element_symbols
from molclustdb.chem.parsing import canonicalise_smiles, parse_molblock, parse_smiles
from molclustdb.errors import InputError
from molclustdb.kernels.compiler import is_compiled
from molclustdb.kernels.connection_tables import create_connection_table
from molclustdb.kernels.molfile_converter import ElementTables, convert_molblock_rows
from molclustdb.text_column import TextColumn

MAX_METAL_CHARGE = 3
# They cover centres with three and four bonds, conjugated and exocyclic double bonds, charges and a metal ion.
_PROBE_SMILES = (
    "C[C@H](N)C(=O)O[C@]1(C)CCC[C@@H]1F",
    "C/C=C/C=C\\C(=N/O)c1ccccc1[N+](=O)[O-]",
    "[Na+].[O-]C(=O)C/N=c1/sccn1C",
)


def is_converter_compiled() -> bool:
    return is_compiled(convert_molblock_rows)


def convert_without_validation(molblocks: Sequence[str | None]) -> TextColumn:
    """Return the kernel's SMILES of each of `molblocks`, which is empty where it declines."""
    texts = TextColumn.from_strings(molblocks)
    smiles, offsets = np.empty(len(texts.data), np.uint8), np.empty_like(texts.offsets)
    convert_molblock_rows(texts.data, texts.offsets, _get_element_tables(), create_connection_table(), smiles, offsets)
    return TextColumn(offsets, smiles[: offsets[-1]])


def convert_molblocks(molblocks: Sequence[str | None]) -> dict[int, str]:
    """Return by row the SMILES of the `molblocks` that both kernels accept. Threads may call this at once."""
    smiles = convert_without_validation(molblocks)
    rows = np.flatnonzero(parse_graphs(smiles.data, smiles.offsets, as_drawn=True).is_parsed)
    joined_smiles, bounds = smiles.data.tobytes().decode(), smiles.offsets.tolist()
    return {row: joined_smiles[bounds[row] : bounds[row + 1]] for row in rows.tolist()}


def find_conversion_mismatch(
    molblocks: Sequence[str | None], smiles_by_row: dict[int, str], sample_interval: int
) -> str | None:
    """Return a SMILES of `smiles_by_row` that is not the structure that RDKit reads in its molblock, or None.

    It checks every `sample_interval`-th SMILES with stereo marks, and every `sample_interval`-th without.
    """
    stereo_rows = [row for row, smiles in smiles_by_row.items() if "@" in smiles or "/" in smiles]
    other_rows = sorted(smiles_by_row.keys() - stereo_rows)
    with RDKIT_LOCK, rdBase.BlockLogs():
        for row in stereo_rows[::sample_interval] + other_rows[::sample_interval]:
            smiles = smiles_by_row[row]
            try:
                if canonicalise_smiles(smiles) != canonicalise_smiles(parse_molblock(molblocks[row] or "")[1]):
                    return smiles
            except InputError:
                return smiles
    return None


def create_probe_molblocks() -> list[str | None]:
    """Return V2000 and V3000 molblocks that show whether this RDKit reads drawings as the kernel does."""
    molecules = list(map(parse_smiles, _PROBE_SMILES))
    return [*map(Chem.MolToMolBlock, molecules), *map(Chem.MolToV3KMolBlock, molecules)]


@cache
def _get_element_tables() -> ElementTables:
    tables = get_chemistry_tables()
    implicit_hydrogens = np.pad(
        tables.implicit_hydrogens, [(0, 0), (0, MAX_METAL_CHARGE - 1), (0, 0)], constant_values=-1
    )
    periodic_table = Chem.GetPeriodicTable()
    for element in salts.SALT_METALS:
        charge = periodic_table.GetNOuterElecs(element)
        if charge <= MAX_METAL_CHARGE:  # only the ion that has lost all its valence electrons has no hydrogen
            implicit_hydrogens[element, charge + 1, 0] = 0
    return ElementTables(tables.elements_by_symbol, get_element_symbols(), implicit_hydrogens)
