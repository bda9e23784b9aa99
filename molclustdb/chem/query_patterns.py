"""Translate RDKit's query trees into patterns. A test that atom and bond codes cannot decide is assumed to hold."""

import json
from functools import lru_cache
from typing import Any

from rdkit import Chem, rdBase

from molclustdb.algorithms.search.substructure.patterns import (
    ANY_ATOM,
    FieldTest,
    Junction,
    Pattern,
    PatternBond,
    Predicate,
    Recursion,
)
from molclustdb.chem.substructure_query import describe_query, parse_query
from molclustdb.config.substructure import SubstructureQuery
from molclustdb.errors import InputError
from molclustdb.kernels import graph_codes as codes
from molclustdb.kernels.molecular_graphs import AROMATIC, DOUBLE, SINGLE

Node = dict[str, Any]  # a query in RDKit's JSON

_UNBOUNDED = 1 << 32
_AROMATIC_TYPE_OFFSET = 1000  # RDKit's "AtomType" is the atomic number, plus this for an aromatic atom
_FIELDS_BY_DESCRIPTION = {
    "AtomAtomicNum": codes.ELEMENT_FIELD,
    "AtomIsAromatic": codes.AROMATIC_FIELD,
    "AtomFormalCharge": codes.CHARGE_FIELD,
    "AtomImplicitHCount": codes.IMPLICIT_HYDROGEN_FIELD,
    "AtomHCount": codes.TOTAL_HYDROGEN_FIELD,
    "AtomExplicitDegree": codes.DEGREE_FIELD,
    "AtomTotalDegree": codes.TOTAL_DEGREE_FIELD,
    "AtomTotalValence": codes.VALENCE_FIELD,
    "AtomInNRings": codes.RING_COUNT_FIELD,
    "AtomMinRingSize": codes.MIN_RING_SIZE_FIELD,
    "AtomRingBondCount": codes.RING_BOND_FIELD,
    "AtomIsotope": codes.ISOTOPE_FIELD,
}
# The tests for a value of at least 1.
_FIELDS_BY_FLAG = {
    "AtomHasImplicitH": codes.IMPLICIT_HYDROGEN_FIELD,
    "AtomInRing": codes.RING_COUNT_FIELD,
    "AtomHasRingBond": codes.RING_BOND_FIELD,
}
_ALL_BONDS = (1 << codes.BOND_CODE_COUNT) - 1
_RING_BONDS = sum(1 << code for code in range(1, codes.BOND_CODE_COUNT, 2))
_BOND_TYPES_BY_DESCRIPTION = {"SingleOrAromaticBond": (SINGLE, AROMATIC), "DoubleOrAromaticBond": (DOUBLE, AROMATIC)}


@lru_cache(64)
def build_pattern(query: SubstructureQuery) -> Pattern:
    """Return the pattern of `query`. It is inexact if RDKit must verify its matches."""
    molecule = parse_query(query)
    is_stereo_tested = query.use_chirality and any(character in query.text for character in "@/\\|")
    try:
        return _PatternBuilder(is_stereo_tested).convert_molecule(molecule)
    except RecursionError:
        raise InputError(f"{describe_query(query)} is nested too deeply. Simplify it.") from None


class _PatternBuilder:
    """Builds one pattern, and records whether it had to relax any test."""

    def __init__(self, is_stereo_tested: bool) -> None:
        self._is_stereo_tested = is_stereo_tested
        self._is_exact = not is_stereo_tested

    def convert_molecule(self, molecule: Chem.Mol) -> Pattern:
        """Convert `molecule`, in which some atoms and bonds may have no query."""
        atom_nodes, bond_nodes = {}, {}
        if molecule.HasQuery():
            with rdBase.BlockLogs():
                (document,) = json.loads(Chem.MolToJSON(molecule))["molecules"]
            atom_nodes, bond_nodes = (dict(enumerate(nodes)) for nodes in _get_query_nodes(document))
        atoms = []
        for index in range(molecule.GetNumAtoms()):
            node = atom_nodes.get(index)
            atoms.append(self._convert_atom(node) if node else _convert_plain_atom(molecule.GetAtomWithIdx(index)))
        bonds = []
        for index in range(molecule.GetNumBonds()):
            bond = molecule.GetBondWithIdx(index)
            node = bond_nodes.get(index) or {"descr": "BondOrder", "val": int(bond.GetBondType())}
            bonds.append(PatternBond(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx(), self._convert_bond(node)))
        return Pattern(tuple(atoms), tuple(bonds), self._is_exact)

    def _convert_subquery(self, document: Node) -> Pattern:
        atom_nodes, bond_nodes = _get_query_nodes(document)
        atoms = tuple(map(self._convert_atom, atom_nodes))
        bonds = tuple(
            PatternBond(bond["atoms"][0], bond["atoms"][1], self._convert_bond(node))
            for bond, node in zip(document.get("bonds", ()), bond_nodes, strict=True)
        )
        return Pattern(atoms, bonds, self._is_exact)

    def _convert_atom(self, node: Node, is_negated: bool = False) -> Predicate:
        description = node.get("descr", "")
        is_negated ^= node.get("negated", False)
        if description in ("AtomAnd", "AtomOr"):
            is_conjunction = (description == "AtomAnd") != is_negated
            operands: list[Predicate] = []
            for child in node["children"]:
                operand = self._convert_atom(child, is_negated)
                is_same_junction = isinstance(operand, Junction) and operand.is_conjunction == is_conjunction
                operands += operand.operands if isinstance(operand, Junction) and is_same_junction else [operand]
            return Junction(is_conjunction, tuple(operands))
        if description == "AtomNull":
            return Junction(not is_negated, ())
        if description == "RecursiveStructure":
            pattern = _PatternBuilder(self._is_stereo_tested)._convert_subquery(node["subquery"])
            self._is_exact &= pattern.is_exact
            # The negation of a relaxed pattern would lose hits.
            return ANY_ATOM if is_negated and not pattern.is_exact else Recursion(pattern, is_negated)
        predicate = _convert_atom_test(description, node, is_negated)
        self._is_exact &= predicate is not None
        return ANY_ATOM if predicate is None else predicate

    def _convert_bond(self, node: Node, is_negated: bool = False) -> int:
        """Return the mask of the bond codes that may satisfy `node`."""
        description = node.get("descr", "")
        is_negated ^= node.get("negated", False)
        if description in ("BondAnd", "BondOr"):
            is_conjunction = (description == "BondAnd") != is_negated
            mask = _ALL_BONDS if is_conjunction else 0
            for child in node["children"]:
                child_mask = self._convert_bond(child, is_negated)
                mask = mask & child_mask if is_conjunction else mask | child_mask
            return mask
        if description == "BondNull":
            mask = _ALL_BONDS
        elif description == "BondInRing" and node["val"] == 1:
            mask = _RING_BONDS
        elif description == "BondOrder" and 0 < node["val"] < codes.OTHER_BOND_TYPE:
            mask = 3 << 2 * node["val"]
        elif description in _BOND_TYPES_BY_DESCRIPTION:
            mask = sum(3 << 2 * bond_type for bond_type in _BOND_TYPES_BY_DESCRIPTION[description])
        else:
            self._is_exact = False
            is_other_type = description == "BondOrder" and node["val"] >= codes.OTHER_BOND_TYPE and not is_negated
            return 3 << 2 * codes.OTHER_BOND_TYPE if is_other_type else _ALL_BONDS
        return mask ^ _ALL_BONDS if is_negated else mask


def _get_query_nodes(document: Node) -> tuple[list[Node], list[Node]]:
    """Return the query of each atom and of each bond in the JSON `document` of a molecule."""
    (queries,) = (extension for extension in document["extensions"] if extension["name"] == "rdkitQueries")
    return queries.get("atomQueries", []), queries.get("bondQueries", [])


def _build_equality_test(field: tuple[int, int], value: int, is_negated: bool = False) -> FieldTest:
    value += codes.CHARGE_OFFSET if field == codes.CHARGE_FIELD else 0
    return FieldTest(field, value, value, is_negated)


def _convert_plain_atom(atom: Chem.Atom) -> Predicate:
    """Return the tests of RDKit's `Atom.Match`: the element, and any charge, isotope or radical that is not 0."""
    optional_values = (
        (codes.CHARGE_FIELD, atom.GetFormalCharge()),
        (codes.ISOTOPE_FIELD, atom.GetIsotope()),
        (codes.RADICAL_FIELD, atom.GetNumRadicalElectrons()),
    )
    tests = [_build_equality_test(field, value) for field, value in optional_values if value]
    return Junction(True, (_build_equality_test(codes.ELEMENT_FIELD, atom.GetAtomicNum()), *tests))


def _convert_atom_test(description: str, node: Node, is_negated: bool) -> Predicate | None:
    """Return the predicate for a leaf `node`, or None if the atom codes cannot decide it."""
    value = node.get("val", 0)
    if description == "AtomType":
        is_aromatic, element = divmod(value, _AROMATIC_TYPE_OFFSET)
        fields = (codes.ELEMENT_FIELD, element), (codes.AROMATIC_FIELD, is_aromatic)
        return Junction(not is_negated, tuple(_build_equality_test(*field, is_negated) for field in fields))
    if description == "AtomIsAliphatic":
        return _build_equality_test(codes.AROMATIC_FIELD, 1 - value, is_negated)
    if description == "AtomInNRings" and value < 0:
        return FieldTest(codes.RING_COUNT_FIELD, 1, _UNBOUNDED, is_negated)
    if description in _FIELDS_BY_FLAG and value == 1:
        return FieldTest(_FIELDS_BY_FLAG[description], 1, _UNBOUNDED, is_negated)
    comparison, _, name = description.rpartition("_")
    field = _FIELDS_BY_DESCRIPTION.get(name)
    if field is None or (value < 0 and field != codes.CHARGE_FIELD):
        return None
    if not comparison:
        return _build_equality_test(field, value, is_negated)
    # RDKit names a comparison from the query's side: `D{2-}` is "less", because 2 is at most the degree.
    bounds = {"less": (value, _UNBOUNDED), "greater": (0, value)}.get(comparison)
    if comparison == "range" and not node["ends"]:
        bounds = node["lower"], node["upper"]
    return None if bounds is None or field == codes.CHARGE_FIELD else FieldTest(field, *bounds, is_negated)
