"""From 2D molblocks to the SMILES of the structures that RDKit reads in them. Anything unusual is declined."""

from typing import NamedTuple

from molclustdb.kernels.compiler import inline, int64, kernel
from molclustdb.kernels.connection_tables import (
    CHARGE,
    DECLARED_VALENCE,
    ELEMENT,
    HYDROGEN,
    HYDROGEN_ATOM_COUNT,
    HYDROGEN_COUNT,
    NO_VALENCE,
    VALENCE,
    ConnectionTable,
    link_bonds,
)
from molclustdb.kernels.molecular_graphs import Bytes, Int8Array
from molclustdb.kernels.molfile_stereo import perceive_stereo
from molclustdb.kernels.molfile_syntax import parse_connection_table
from molclustdb.kernels.rows import IntArray
from molclustdb.kernels.smiles_writer import write_smiles_text


class ElementTables(NamedTuple):
    """What RDKit says about single atoms."""

    elements_by_symbol: Int8Array  # see `parse_fragment`
    element_symbols: Bytes  # see `write_smiles_text`
    implicit_hydrogens: Int8Array  # as in `type_atoms`, but with higher charges, and with the ions of metals


@inline
def _count_hydrogens(atoms: IntArray, implicit_hydrogens: Int8Array) -> bool:
    """Set the HYDROGEN_COUNT of each of `atoms`. Return False unless it is what a SMILES implies."""
    _, charge_count, valence_count = implicit_hydrogens.shape
    for index in range(len(atoms)):
        atom = atoms[index]
        element, charge, valence = atom[ELEMENT], atom[CHARGE], atom[VALENCE]
        implicit_count = int64(0)
        if element == HYDROGEN:
            if charge or valence != 1 or atom[HYDROGEN_ATOM_COUNT]:
                return False
        elif 0 <= charge + 1 < charge_count and valence < valence_count:
            implicit_count = int64(implicit_hydrogens[element, charge + 1, valence])
            implied_count = implicit_hydrogens[element, charge + 1, valence - atom[HYDROGEN_ATOM_COUNT]]
            if implicit_count < 0 or implied_count != implicit_count + atom[HYDROGEN_ATOM_COUNT]:
                return False
        else:
            return False
        if atom[DECLARED_VALENCE] != NO_VALENCE and atom[DECLARED_VALENCE] != valence + implicit_count:
            return False
        atom[HYDROGEN_COUNT] = implicit_count + atom[HYDROGEN_ATOM_COUNT]
    return True


@kernel
def convert_molblock_rows(
    text: Bytes,
    offsets: IntArray,
    elements: ElementTables,
    table: ConnectionTable,
    smiles: Bytes,
    smiles_offsets: IntArray,
) -> None:
    """Convert the n molblocks `text[offsets[i] : offsets[i + 1]]`; `offsets` is (n + 1,) int64.

    `smiles` and `smiles_offsets` receive the results in the same layout. A SMILES is empty if its molblock is declined
    or it does not fit. Ring systems are not validated.
    """
    length = smiles_offsets[0] = int64(0)
    for row in range(len(offsets) - 1):
        molblock = text[offsets[row] : offsets[row + 1]]
        atom_count, bond_count = parse_connection_table(molblock, elements.elements_by_symbol, table)
        if (
            atom_count
            and link_bonds(table, atom_count, bond_count)
            and _count_hydrogens(table.atoms[:atom_count], elements.implicit_hydrogens)
            and perceive_stereo(table, atom_count, bond_count)
        ):
            length += write_smiles_text(table, atom_count, bond_count, elements.element_symbols, smiles[length:])
        smiles_offsets[row + 1] = length
