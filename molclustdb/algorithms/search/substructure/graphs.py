"""Batches of molecular graphs, and the registry that numbers their distinct atom codes."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molclustdb.kernels.graph_adjacency import AdjacencyLists, Int64Array, assign_atom_types, link_edges
from molclustdb.kernels.graph_codes import MAX_ATOM_TYPES


class CodedGraphs(NamedTuple):
    """The graphs of n molecules, in the codes of `kernels.graph_codes`. A molecule without a graph has no atoms."""

    atom_starts: Int64Array  # (n + 1,)
    bond_starts: Int64Array  # (n + 1,)
    atom_codes: Int64Array  # (atom_count,)
    bonds: NDArray[np.int16]  # (bond_count, 3)


class AtomTypes(NamedTuple):
    """The atom code of each type, and its mean number of atoms in a molecule."""

    codes: Int64Array
    frequencies: NDArray[np.float64]


class AtomTypeRegistry:
    """Numbers the distinct atom codes. Threads may share it, and a type keeps its number."""

    def __init__(self) -> None:
        self._slots = np.full(2 * MAX_ATOM_TYPES, -1, np.int32)
        self._codes = np.zeros(MAX_ATOM_TYPES, np.int64)
        self._atom_counts = np.zeros(MAX_ATOM_TYPES, np.int64)
        self._type_count = 0
        self._molecule_count = 0
        self._lock = threading.Lock()

    def get_atom_types(self) -> AtomTypes:
        """Return the types of all graphs that have been built so far."""
        with self._lock:
            count = self._type_count
            return AtomTypes(self._codes[:count], self._atom_counts[:count] / max(1, self._molecule_count))

    def build_adjacency_lists(self, graphs: CodedGraphs) -> AdjacencyLists:
        """Return `graphs` with atom types. If those would exceed MAX_ATOM_TYPES, no molecule gets a graph."""
        atom_types = np.empty(len(graphs.atom_codes), np.uint16)
        with self._lock:
            type_count = assign_atom_types(
                graphs.atom_codes, self._slots, self._codes, self._atom_counts, self._type_count, atom_types
            )
            self._type_count = len(self._codes) if type_count < 0 else type_count
            self._molecule_count += len(graphs.atom_starts) - 1
        if type_count < 0:
            no_starts = np.zeros_like(graphs.atom_starts)
            return link_atoms(no_starts, atom_types[:0], no_starts, graphs.bonds[:0])
        return link_atoms(graphs.atom_starts, atom_types, graphs.bond_starts, graphs.bonds)


def link_atoms(
    atom_starts: Int64Array, atom_types: NDArray[np.uint16], bond_starts: Int64Array, bonds: NDArray[np.int16]
) -> AdjacencyLists:
    """Return the adjacency lists of molecules whose arrays are as in `CodedGraphs`."""
    edge_starts, edges = np.zeros(len(atom_types) + 1, np.uint32), np.empty(2 * len(bonds), np.uint16)
    graphs = AdjacencyLists(atom_starts, atom_types, edge_starts, edges)
    link_edges(bond_starts, bonds, graphs)
    return graphs


def concatenate_graphs(batches: Sequence[AdjacencyLists]) -> AdjacencyLists:
    """Return the molecules of all `batches` in order."""
    atom_starts, atom_types, edge_starts, edges = zip(*batches, strict=True)
    return AdjacencyLists(
        compute_starts(np.concatenate(list(map(np.diff, atom_starts)))),
        np.concatenate(atom_types),
        compute_starts(np.concatenate(list(map(np.diff, edge_starts)))).astype(np.uint32),
        np.concatenate(edges),
    )


def compute_starts(counts: NDArray[np.integer]) -> Int64Array:
    """Return the (n + 1,) boundaries of n consecutive slices with the lengths `counts`."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def extract_field(atom_codes: Int64Array, field: tuple[int, int]) -> Int64Array:
    """Return the value of `field`, which is (shift, width), in each of `atom_codes`."""
    shift, width = field
    return atom_codes >> shift & ((1 << width) - 1)
