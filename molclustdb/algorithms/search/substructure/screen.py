"""The screen: one bit plane for each feature, which excludes the molecules that lack a feature of the query.

A query has a path feature only where its atoms and bonds each determine their label, so no hit is ever excluded.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from molclustdb.algorithms.search.substructure.graphs import AtomTypes, link_atoms
from molclustdb.algorithms.search.substructure.matcher import PatternMatcher
from molclustdb.kernels import path_features
from molclustdb.kernels.graph_adjacency import AdjacencyLists, Int64Array
from molclustdb.kernels.graph_codes import AROMATIC_FIELD, BOND_CODE_COUNT, ELEMENT_FIELD
from molclustdb.kernels.molecular_graphs import AROMATIC, SINGLE
from molclustdb.kernels.path_features import NO_LABEL, PATH_PLANE_COUNT, PLANE_COUNT, TYPE_PLANE_COUNT

MAX_PATH_PLANES = 24  # of the query's planes, only the sparsest are read
MAX_TYPE_CLAUSES = 3
MAX_CLAUSE_PLANES = 48
MAX_CLAUSE_FREQUENCY = 0.7  # atoms for each molecule


class _Labelling(NamedTuple):
    atom_code_mask: int  # the label of an atom is these bits of its code
    bond_labels: tuple[int, ...]  # by bond code
    max_bonds: int


_ELEMENT_MASK = (1 << ELEMENT_FIELD[1]) - 1 << ELEMENT_FIELD[0]
_BOND_TYPES = [code // 2 for code in range(BOND_CODE_COUNT)]
# A drawn query determines elements and bond types. A SMARTS often determines aromaticity, but "single or aromatic".
_LABELLINGS = (
    _Labelling(_ELEMENT_MASK, tuple(256 + bond_type for bond_type in _BOND_TYPES), path_features.MAX_PATH_BONDS),
    _Labelling(
        _ELEMENT_MASK | 1 << AROMATIC_FIELD[0],
        tuple(512 + (SINGLE if bond_type == AROMATIC else bond_type) for bond_type in _BOND_TYPES),
        3,
    ),
)


class QueryFeatures(NamedTuple):
    """A hit is in all of `path_planes`, and in at least one plane of each of `type_clauses`."""

    path_planes: Int64Array
    type_clauses: list[Int64Array]


@dataclass(frozen=True)
class Screen:
    """The features of `molecule_count` molecules. `planes` is (PLANE_COUNT, ceil(molecule_count / 64))."""

    molecule_count: int
    planes: Int64Array
    plane_popcounts: Int64Array
    unscreened_words: Int64Array  # the plane of the molecules whose features are not all known

    @classmethod
    def from_screens(cls, screens: Sequence[Self]) -> Self:
        """Join `screens`, of which all but the last must have a multiple of 64 molecules."""
        return cls(
            sum(screen.molecule_count for screen in screens),
            np.concatenate([screen.planes for screen in screens], axis=1),
            np.sum([screen.plane_popcounts for screen in screens], axis=0),
            np.concatenate([screen.unscreened_words for screen in screens]),
        )

    def find_candidates(self, features: QueryFeatures) -> Int64Array:
        """Return the ascending rows of the molecules that may have `features`."""
        sparsest_planes = features.path_planes[self.plane_popcounts[features.path_planes].argsort()[:MAX_PATH_PLANES]]
        words = np.bitwise_and.reduce(self.planes[sparsest_planes])
        for clause in features.type_clauses:
            words &= np.bitwise_or.reduce(self.planes[clause])
        words |= self.unscreened_words
        is_candidate = np.unpackbits(words.view(np.uint8), count=self.molecule_count, bitorder="little")
        return np.flatnonzero(is_candidate.view(np.bool_))


def build_screen(graphs: AdjacencyLists, atom_types: AtomTypes) -> Screen:
    """Return the screen of `graphs`, whose atoms all have one of `atom_types`."""
    molecule_count = len(graphs.atom_starts) - 1
    words = np.zeros((-(-molecule_count // 64), PLANE_COUNT), np.int64)
    is_unscreened = np.zeros(64 * len(words), np.bool_)
    is_unscreened[:molecule_count] = np.diff(graphs.atom_starts) == 0
    for labelling in _LABELLINGS:
        atom_labels = atom_types.codes & labelling.atom_code_mask
        _hash_features(graphs, atom_labels, labelling, words, is_unscreened[:molecule_count])
    popcounts = np.bitwise_count(words.view(np.uint64)).sum(axis=0, dtype=np.int64)
    unscreened_words = np.packbits(is_unscreened, bitorder="little").view(np.int64)
    return Screen(molecule_count, np.ascontiguousarray(words.T), popcounts, unscreened_words)


def find_query_features(matcher: PatternMatcher) -> QueryFeatures:
    """Return the features that every molecule has if it matches the pattern of `matcher`."""
    tables = matcher.atom_tables
    if not tables.any(axis=1).all():
        return QueryFeatures(np.zeros(0, np.int64), [np.zeros(0, np.int64)])  # no molecule satisfies an empty clause
    words = np.zeros((1, PLANE_COUNT), np.int64)
    for labelling in _LABELLINGS:
        type_labels = matcher.atom_types.codes & labelling.atom_code_mask
        first_labels = type_labels[tables.argmax(axis=1)]
        is_ambiguous = (tables & (type_labels != first_labels[:, None])).any(axis=1)
        bonds = [
            (first_atom, second_atom, code)
            for first_atom, second_atom, code_mask in matcher.pattern.bonds
            if (code := _find_representative_code(code_mask, labelling.bond_labels)) is not None
        ]
        graph = link_atoms(
            np.array([0, len(tables)], np.int64),
            np.arange(len(tables), dtype=np.uint16),
            np.array([0, len(bonds)], np.int64),
            np.array(bonds, np.int16).reshape(-1, 3),
        )
        _hash_features(graph, np.where(is_ambiguous, NO_LABEL, first_labels), labelling, words, np.zeros(1, np.bool_))

    frequencies = (tables * matcher.atom_types.frequencies).sum(axis=1)
    clauses = []
    for atom in frequencies.argsort()[:MAX_TYPE_CLAUSES]:
        planes = PATH_PLANE_COUNT + np.flatnonzero(tables[atom]) % TYPE_PLANE_COUNT
        if frequencies[atom] <= MAX_CLAUSE_FREQUENCY and len(planes) <= MAX_CLAUSE_PLANES:
            clauses.append(planes)
    return QueryFeatures(np.flatnonzero(words[0, :PATH_PLANE_COUNT]), clauses)


@lru_cache(256)
def _find_representative_code(code_mask: int, bond_labels: tuple[int, ...]) -> int | None:
    """Return one of the bond codes in `code_mask` if they all have the same label, and else None."""
    codes = [code for code in range(BOND_CODE_COUNT) if code_mask >> code & 1]
    return codes[0] if len({bond_labels[code] for code in codes}) == 1 else None


def _hash_features(
    graphs: AdjacencyLists, atom_labels: Int64Array, labelling: _Labelling, words: Int64Array, is_incomplete: np.ndarray
) -> None:
    bond_labels = np.array(labelling.bond_labels, np.int64)
    scratch = np.empty(path_features.PATH_SCRATCH_SHAPE, np.int64)
    path_features.hash_features(graphs, atom_labels, bond_labels, labelling.max_bonds, scratch, words, is_incomplete)
