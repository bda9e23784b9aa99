"""The RDKit results that the SMILES kernel uses: atom tables, and verdicts on ring systems and counter-ions.

These run in the calling process. Their inputs are small by the kernel's limits, so RDKit can neither crash nor hang.
"""

from functools import cache, lru_cache

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdqueries

from molclustdb.chem import salts
from molclustdb.chem.parsing import parse_smiles
from molclustdb.chem.standardisation import find_parent
from molclustdb.errors import InputError
from molclustdb.kernels.atom_typing import MAX_VALENCE
from molclustdb.kernels.molecular_graphs import CARBON, ELEMENT_COUNT, MAX_DEGREE, Bytes, Int8Array
from molclustdb.kernels.smiles_parser import ChemistryTables

MAX_CACHED_VERDICTS = 1 << 16

# RDKit rewrites the oxides of halogens, so these are taken with one bond at most.
_HALOGENS = ("F", "Cl", "Br", "I")
_COVALENT_ELEMENTS = ("B", "C", "N", "O", "Si", "P", "S", "Se", *_HALOGENS)
_AROMATIC_SYMBOLS = ("c", "n", "o", "s", "se")
# An unlisted organic fragment of MIN_SALT_PARENT_ATOMS atoms, the weakest that the kernel takes for a parent.
_REFERENCE_PARENT = "FCCCCCCF"
_RING_PERCEPTION_STEPS = (
    Chem.SANITIZE_PROPERTIES
    | Chem.SANITIZE_SYMMRINGS
    | Chem.SANITIZE_KEKULIZE
    | Chem.SANITIZE_FINDRADICALS
    | Chem.SANITIZE_SETAROMATICITY
)
_AROMATIC_BOND_ORDER = 1.5
_RADICAL = rdqueries.NumRadicalElectronsGreaterQueryAtom(0)


@cache
def get_element_symbols() -> Bytes:
    """Return (ELEMENT_COUNT, 2) uint8: the symbol of each element that the kernel parses, padded with zeros."""
    symbols = np.zeros(ELEMENT_COUNT, "S2")
    periodic_table = Chem.GetPeriodicTable()
    for element in (*map(periodic_table.GetAtomicNumber, _COVALENT_ELEMENTS), *salts.SALT_METALS):
        symbols[element] = periodic_table.GetElementSymbol(element)
    return symbols.view(np.uint8).reshape(ELEMENT_COUNT, 2)


@cache
def get_chemistry_tables() -> ChemistryTables:
    """Return the tables that the parser needs, computed by this RDKit."""
    elements_by_symbol = np.zeros((256, 256), np.int8)
    symbols = get_element_symbols()
    for element in np.flatnonzero(symbols[:, 0]):
        first, second = symbols[element]
        elements_by_symbol[first, second] = element
        if (lower_case := bytes(symbols[element]).lower()).rstrip(b"\0").decode() in _AROMATIC_SYMBOLS:
            elements_by_symbol[lower_case[0], second] = element
    weights = np.random.default_rng(0).integers(1 << 48, size=(ELEMENT_COUNT, MAX_DEGREE + 1))
    listed_fragments = map(Chem.MolFromSmiles, salts.get_listed_smiles())
    signatures = [
        sum(weights[atom.GetAtomicNum(), atom.GetDegree()] for atom in fragment.GetAtoms())
        for fragment in listed_fragments
    ]
    return ChemistryTables(elements_by_symbol, _tabulate_implicit_hydrogens(), weights, np.array(signatures, np.int64))


def _tabulate_implicit_hydrogens() -> Int8Array:
    table = np.full((ELEMENT_COUNT, 3, MAX_VALENCE + 1), -1, np.int8)
    with rdBase.BlockLogs():
        for symbol in _COVALENT_ELEMENTS:
            for charge in (-1, 0, 1):
                molecule = Chem.RWMol()
                atom = molecule.GetAtomWithIdx(molecule.AddAtom(Chem.Atom(symbol)))
                atom.SetFormalCharge(charge)
                for valence in range(2 if symbol in _HALOGENS else MAX_VALENCE + 1):
                    if not Chem.SanitizeMol(molecule, Chem.SANITIZE_PROPERTIES, catchErrors=True):
                        table[atom.GetAtomicNum(), charge + 1, valence] = atom.GetTotalNumHs()
                    molecule.AddBond(0, molecule.AddAtom(Chem.Atom(CARBON)), Chem.BondType.SINGLE)
    return table


@lru_cache(MAX_CACHED_VERDICTS)
def perceive_ring_system(exemplar: bytes) -> bytes:
    """Return RDKit's perception of `exemplar` in the format of `store_ring_verdicts`, or no bytes to decline it."""
    molecule = Chem.MolFromSmiles(exemplar.decode(), sanitize=False)
    if molecule is None or Chem.SanitizeMol(molecule, _RING_PERCEPTION_STEPS, catchErrors=True):
        return b""
    atom_count = molecule.GetNumAtoms()
    ring_counts, min_ring_sizes = bytearray(atom_count), bytearray(atom_count)
    for ring in sorted(molecule.GetRingInfo().AtomRings(), key=len, reverse=True):
        for index in ring:
            ring_counts[index] += 1
            min_ring_sizes[index] = len(ring)
    # The exemplar's exocyclic atoms lack hydrogens, so only a radical in a ring counts.
    radicals = molecule.GetAtomsMatchingQuery(_RADICAL)
    if any(ring_counts[radicals[index].GetIdx()] for index in range(len(radicals))):
        return b""
    is_aromatic = Chem.GetAdjacencyMatrix(molecule, useBO=True) == _AROMATIC_BOND_ORDER
    return b"".join((bytes([atom_count]), ring_counts, min_ring_sizes, is_aromatic.data))


@lru_cache(MAX_CACHED_VERDICTS)
def is_removed_from_salts(fragment: bytes) -> bool:
    """Test whether standardisation drops `fragment` beside any unlisted organic fragment."""
    if not (fragment.isascii() and fragment.decode().isprintable()) or b" " in fragment:
        return False
    try:
        parse_smiles(fragment.decode())  # alone, so that no ring closure or branch spans the dot
        parent = find_parent(parse_smiles(f"{_REFERENCE_PARENT}.{fragment.decode()}"))
    except (InputError, ValueError, RuntimeError):
        return False
    return not parent.is_mixture and Chem.MolToSmiles(parent.molecule) == _REFERENCE_PARENT
