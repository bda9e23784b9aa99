"""Parsing batches of SMILES into molecular graphs with the numba kernel, and hashing those into Morgan fingerprints."""

import threading
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from rdkit import rdBase

from molclustdb.chem.kernel_verdicts import (
    get_chemistry_tables,
    get_element_symbols,
    is_removed_from_salts,
    perceive_ring_system,
)
from molclustdb.chem.skeleton_hash import MULTIPLIER, ROUND_COUNT
from molclustdb.config.fingerprints import MORGAN_RADII
from molclustdb.config.identity import UNKNOWN_SKELETON_HASH
from molclustdb.kernels import morgan, ring_exemplars, ring_systems, smiles_parser, verdict_cache
from molclustdb.kernels.compiler import is_compiled
from molclustdb.kernels.molecular_graphs import (
    ATOM_FIELD_COUNT,
    BOND_FIELD_COUNT,
    MAX_ATOMS,
    MAX_BONDS,
    Bytes,
    Int8Array,
    Int32Array,
)
from molclustdb.kernels.skeleton_hash import hash_skeletons
from molclustdb.kernels.smiles_syntax import SYNTAX_SCRATCH_ROWS
from molclustdb.kernels.verdict_cache import ACCEPTED, DECLINED, PENDING, VerdictCache

CACHE_SLOT_COUNT = 1 << 17  # 65,536 entries and at most 17 MB for each cache of each thread
CACHE_ENTRY_LENGTH = 64

_thread_local = threading.local()
RDKIT_LOCK = threading.Lock()  # RDKit's log switch is global


@dataclass(frozen=True)
class MolecularGraphs:
    """The graphs of n SMILES, in the layout of `kernels.molecular_graphs`. A declined SMILES has an empty graph."""

    atoms: Int8Array
    bonds: Int8Array
    offsets: NDArray[np.int64]  # (n + 1,) the first row of each graph, in both `atoms` and `bonds`
    atom_counts: Int32Array  # (n,), as are all that follow
    bond_counts: Int32Array
    is_parsed: NDArray[np.bool_]
    # Where `is_described`, the parent is organic, no peptide and no mixture, it has `heavy_atom_counts` atoms, and its
    # SMILES is the bytes from `parent_starts` to `parent_stops` of the input.
    is_described: NDArray[np.bool_]
    heavy_atom_counts: Int32Array
    parent_starts: Int32Array
    parent_stops: Int32Array


def parse_graphs(text: Bytes, offsets: NDArray[np.integer], as_drawn: bool) -> MolecularGraphs:
    """Parse the n SMILES `text[offsets[i] : offsets[i + 1]]` into their parents or, with `as_drawn`, as they are.

    The layout is that of an Arrow string array. Threads may call this at once. Batches of a few thousand are fastest.
    """
    # One array type for each argument, or numba would compile the kernel again.
    text, offsets = np.ascontiguousarray(text).view(), np.array(offsets, np.int64)
    text.flags.writeable = False
    if offsets[0] < 0 or offsets[-1] > len(text) or (offsets[1:] < offsets[:-1]).any():
        raise ValueError("`offsets` must rise, and lie within `text`.")
    graph_offsets = np.zeros(len(offsets), np.int64)
    np.cumsum(np.minimum(np.diff(offsets), smiles_parser.MAX_TEXT_BYTES), out=graph_offsets[1:])
    atoms = np.empty((graph_offsets[-1], ATOM_FIELD_COUNT), np.int8)
    bonds = np.empty((graph_offsets[-1], BOND_FIELD_COUNT), np.int8)
    summaries = np.zeros((len(offsets) - 1, smiles_parser.SUMMARY_FIELD_COUNT), np.int32)
    summaries[:, smiles_parser.ROW_STATE] = PENDING
    state = _take_parser_state()
    arguments = text, offsets, as_drawn, get_chemistry_tables(), state, graph_offsets, atoms, bonds, summaries
    smiles_parser.parse_smiles_rows(*arguments)
    if any(cache.counters[verdict_cache.PENDING_COUNT] for cache in (state.ring_cache, state.counter_ion_cache)):
        _resolve_ring_systems(state.ring_cache)
        _resolve_counter_ions(state.counter_ion_cache)
        smiles_parser.parse_smiles_rows(*arguments)
    _thread_local.state = state
    is_parsed = summaries[:, smiles_parser.ROW_STATE] == ACCEPTED
    fields = np.ascontiguousarray((summaries * is_parsed[:, None]).T)
    return MolecularGraphs(
        atoms=atoms,
        bonds=bonds,
        offsets=graph_offsets,
        atom_counts=fields[smiles_parser.ATOM_COUNT],
        bond_counts=fields[smiles_parser.BOND_COUNT],
        is_parsed=is_parsed,
        is_described=fields[smiles_parser.IS_DESCRIBED].astype(bool),
        heavy_atom_counts=fields[smiles_parser.HEAVY_ATOM_COUNT],
        parent_starts=fields[smiles_parser.PARENT_START],
        parent_stops=fields[smiles_parser.PARENT_STOP],
    )


def is_kernel_compiled() -> bool:
    """Test whether `parse_graphs` can run without first compiling its kernel, which takes several seconds."""
    return is_compiled(smiles_parser.parse_smiles_rows)


def compute_morgan_fingerprints(graphs: MolecularGraphs, kind: str, bit_count: int) -> Bytes:
    """Return (n, bytes) uint8 in RDKit's byte order, for a `kind` in MORGAN_RADII. An empty graph gives zeros."""
    fingerprints = np.zeros((len(graphs.atom_counts), -(-bit_count // 8)), np.uint8)
    morgan.hash_morgan_environments(
        graphs.atoms,
        graphs.bonds,
        graphs.offsets,
        graphs.atom_counts,
        graphs.bond_counts,
        MORGAN_RADII[kind],
        bit_count,
        np.empty((morgan.MAX_RADIUS + 1, MAX_ATOMS, morgan.LAYER_FIELD_COUNT), np.int64),
        np.empty((MAX_ATOMS + 1, morgan.ADJACENCY_FIELD_COUNT), np.int64),
        np.zeros(morgan.TABLE_SIZE, np.int64),
        fingerprints,
    )
    return fingerprints


def compute_skeleton_hashes(graphs: MolecularGraphs) -> NDArray[np.uint32]:
    """Return the (n,) skeleton hashes of the parents, or `UNKNOWN_SKELETON_HASH` where not `graphs.is_described`."""
    hashes = np.empty(len(graphs.atom_counts), np.uint32)
    arrays = graphs.atoms, graphs.bonds, graphs.offsets, graphs.heavy_atom_counts, graphs.bond_counts
    hash_skeletons(*arrays, ROUND_COUNT, MULTIPLIER, np.empty((2, MAX_ATOMS), np.int64), hashes)
    hashes[~graphs.is_described] = UNKNOWN_SKELETON_HASH
    return hashes


def _take_parser_state() -> smiles_parser.ParserState:
    """Remove this thread's state from its slot, so that an interrupted call leaves no half-resolved cache behind."""
    state = vars(_thread_local).pop("state", None)
    if state is not None and not any(map(_is_nearly_full, (state.ring_cache, state.counter_ion_cache))):
        return state
    return create_parser_state()


def create_parser_state() -> smiles_parser.ParserState:
    """Return empty caches and scratch matrices."""
    return smiles_parser.ParserState(
        ring_cache=verdict_cache.create_verdict_cache(CACHE_SLOT_COUNT, CACHE_ENTRY_LENGTH),
        counter_ion_cache=verdict_cache.create_verdict_cache(CACHE_SLOT_COUNT, CACHE_ENTRY_LENGTH),
        syntax_scratch=np.zeros((SYNTAX_SCRATCH_ROWS, MAX_BONDS), np.int32),
        ring_scratch=np.zeros((ring_systems.RING_SCRATCH_ROWS, MAX_ATOMS), np.int32),
        keys=np.zeros((ring_systems.MAX_SYSTEM_COUNT, ring_systems.KEY_CAPACITY), np.int32),
        atom_marks=np.zeros(MAX_ATOMS, np.int32),
    )


def _is_nearly_full(cache: VerdictCache) -> bool:
    entry_share = cache.counters[verdict_cache.ENTRY_COUNT] / len(cache.pending)
    return bool(max(entry_share, cache.counters[verdict_cache.USED_LENGTH] / len(cache.entries)) > 0.9)


def _take_pending_entries(cache: VerdictCache) -> Int32Array:
    entries = cache.pending[: cache.counters[verdict_cache.PENDING_COUNT]].copy()
    cache.counters[verdict_cache.PENDING_COUNT] = 0
    return entries


def _resolve_ring_systems(cache: VerdictCache) -> None:
    entries = _take_pending_entries(cache)
    text = np.empty(len(entries) * ring_exemplars.MAX_EXEMPLAR_BYTES + 1, np.uint8)
    offsets = np.empty(len(entries) + 1, np.int64)
    positions = np.empty((len(entries), ring_systems.MAX_SYSTEM_ATOMS), np.int8)
    scratch_shape = ring_exemplars.EXEMPLAR_SCRATCH_ROWS, ring_systems.MAX_SYSTEM_ATOMS + ring_systems.MAX_SYSTEM_RINGS
    scratch = np.empty(scratch_shape, np.int64)
    ring_exemplars.write_exemplars(cache, entries, get_element_symbols(), text, offsets, positions, scratch)
    exemplars, bounds = text[: offsets[-1]].tobytes(), offsets.tolist()
    with RDKIT_LOCK, rdBase.BlockLogs():
        verdicts = [perceive_ring_system(exemplars[start:stop]) for start, stop in pairwise(bounds)]
    verdict_offsets = np.cumsum([0, *map(len, verdicts)], dtype=np.int64)
    joined_verdicts = np.frombuffer(b"".join(verdicts), np.uint8)
    ring_exemplars.store_ring_verdicts(cache, entries, positions, joined_verdicts, verdict_offsets)


def _resolve_counter_ions(cache: VerdictCache) -> None:
    with RDKIT_LOCK, rdBase.BlockLogs():
        for entry in _take_pending_entries(cache).tolist():
            start = entry + verdict_cache.HEADER_LENGTH
            key = cache.entries[start : start + cache.entries[entry + verdict_cache.KEY_LENGTH]]
            is_removed = is_removed_from_salts(key.astype(np.uint8).tobytes())
            cache.entries[entry + verdict_cache.STATE] = ACCEPTED if is_removed else DECLINED
