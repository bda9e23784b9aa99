"""Substructure matching with the kernels, on SMILES that stream from the database."""

from collections.abc import Callable, Generator
from functools import cache

import numpy as np

from molclustdb.algorithms.search.substructure.graphs import AtomTypeRegistry, compute_starts
from molclustdb.algorithms.search.substructure.matcher import PatternMatcher
from molclustdb.algorithms.search.substructure.patterns import ANY_ATOM, Pattern
from molclustdb.algorithms.threads import map_in_threads, split_range
from molclustdb.chem.batch_graphs import encode_smiles_batch
from molclustdb.chem.fingerprints import PROBE_SMILES
from molclustdb.chem.graph_parser import is_kernel_compiled
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.store import Store
from molclustdb.kernels.compiler import is_compiled
from molclustdb.kernels.subgraph_matching import match_molecules
from molclustdb.operations.matching.verifier import MatchBlock, read_smiles
from molclustdb.progress import track_progress

BATCH_ROWS = 8192


def are_kernels_compiled() -> bool:
    """Test whether a search can use the kernels without first compiling them."""
    return is_kernel_compiled() and is_compiled(match_molecules)


@cache
def prepare_kernels() -> None:
    """Load or compile the kernels of a streamed search, and check them against RDKit on the probe structures."""
    text = "".join(PROBE_SMILES).encode()
    offsets = compute_starts(np.array(list(map(len, PROBE_SMILES))))
    registry = AtomTypeRegistry()
    graphs = registry.build_adjacency_lists(encode_smiles_batch(text, offsets, False, None, sample_interval=1))
    matcher = PatternMatcher(Pattern((ANY_ATOM,), (), True), registry.get_atom_types())
    matcher.match_rows(graphs, np.arange(1), lambda: None)


def stream_matches(
    store: Store, keys: Int64Array, pattern: Pattern, as_drawn: bool, check_deadline: Callable[[], None]
) -> Generator[MatchBlock, None, None]:
    """Yield the matches of `pattern` among the ascending `keys`, in order. Only a few batches are in memory at once."""

    def match_batch(block: slice) -> MatchBlock:
        check_deadline()
        batch_keys = keys[block]
        registry = AtomTypeRegistry()
        graphs = registry.build_adjacency_lists(encode_smiles_batch(*read_smiles(store, batch_keys), as_drawn, None))
        matcher = PatternMatcher(pattern, registry.get_atom_types())
        hit_rows, undecided_rows = matcher.match_rows(graphs, np.arange(len(batch_keys)), check_deadline)
        return MatchBlock(batch_keys[hit_rows], batch_keys[undecided_rows])

    blocks = split_range(len(keys), BATCH_ROWS)
    with track_progress("Searching", len(blocks)) as advance_progress:
        for matches in map_in_threads(match_batch, blocks):
            advance_progress(1)
            yield matches
