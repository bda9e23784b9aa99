"""Substructure matching with RDKit in child processes, and the deadline of a search. This module loads no numba."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from molclustdb.chem.process_pool import ProcessPool
from molclustdb.chem.substructure_query import describe_query
from molclustdb.config.substructure import SubstructureQuery
from molclustdb.db.queries.compound_keys import fetch_compound_labels
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.queries.substructure import read_smiles_batch
from molclustdb.db.store import Store
from molclustdb.errors import ConflictError, SearchTimeoutError
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import logger

MATCH_STRUCTURE_TASK = "molclustdb.chem.substructure_query:match_structure"
BATCH_ROWS = 500
DEADLINE_POLL_SECONDS = 0.02
MIN_ROWS_PER_PROCESS = 2000  # fewer take less time than starting a process


class MatchBlock(NamedTuple):
    """The ascending keys of compounds that are hits, and of those that RDKit must decide."""

    hit_keys: Int64Array
    undecided_keys: Int64Array


class Deadline:
    """The time, `timeout` seconds from now, by which the search for `query` must end. `cancel_event` expires it."""

    def __init__(
        self, query: SubstructureQuery, timeout: float, is_filter: bool, cancel_event: threading.Event | None
    ) -> None:
        # Composed here, because another thread may check the time, and would spell the parameters differently.
        setting = "MOLCLUSTDB_SEARCH_TIMEOUT" if is_filter else format_parameter("timeout")
        self._error_message = (
            f"The search for {describe_query(query)} exceeded its timeout of {timeout:g} seconds, so it "
            f"has no result. Make the query more specific, or raise {setting}."
        )
        self._cancel_event = cancel_event
        self._end_time = time.monotonic() + timeout

    def check_time(self) -> None:
        """Raise `SearchTimeoutError` if the deadline has passed."""
        if time.monotonic() >= self._end_time or (self._cancel_event and self._cancel_event.is_set()):
            raise SearchTimeoutError(self._error_message)


def build_dropped_error() -> ConflictError:
    return ConflictError("A library was dropped during the search. Import it again.")


def read_smiles(store: Store, keys: Int64Array) -> tuple[bytes, Int64Array]:
    """Return the joined SMILES of the ascending `keys`, and their (n + 1,) offsets."""
    with store.open_autocommit_session() as session:
        batch = read_smiles_batch(session, keys)
    if batch is None:
        raise build_dropped_error()
    return batch


def verify_candidates(
    store: Store, keys: Int64Array, query: SubstructureQuery, limit: int | None, deadline: Deadline
) -> Int64Array:
    """Return those of the ascending `keys` that RDKit finds to be hits of `query`. It may stop after `limit` hits."""
    if not len(keys):
        return keys
    query_description = describe_query(query)

    def read_batches() -> Iterator[tuple[Int64Array, list[str]]]:
        for start in range(0, len(keys), BATCH_ROWS):
            batch_keys = keys[start : start + BATCH_ROWS]
            text, offsets = read_smiles(store, batch_keys)
            yield batch_keys, [text[first:stop].decode() for first, stop in pairwise(offsets.tolist())]

    def collect_hits() -> Int64Array:
        hit_keys: list[int] = []
        unreadable_keys: list[int] = []
        for batch_keys, (results, errors) in pool.map_batches(MATCH_STRUCTURE_TASK, read_batches(), query):
            for index, reason in errors.items():
                raise SearchTimeoutError(
                    f"The search for {query_description} stopped at the compound "
                    f"{_fetch_label(store, batch_keys[index])!r}, so it has no result: {reason}. "
                    "Make the query more specific."
                )
            hit_keys += (key for key, result in zip(batch_keys.tolist(), results, strict=True) if result)
            unreadable_keys += (key for key, result in zip(batch_keys.tolist(), results, strict=True) if result is None)
            if limit is not None and len(hit_keys) >= limit:
                break
        if unreadable_keys:
            logger.warning(
                "%s",
                f"The installed RDKit cannot read {len(unreadable_keys):,} stored structure(s), such as that of "
                f"{_fetch_label(store, unreadable_keys[0])!r}, so they are not hits.",
            )
        return np.array(hit_keys, np.int64)

    # The pool exits first and kills its processes, which ends the waiting thread.
    with ThreadPoolExecutor(1) as executor, ProcessPool(None if len(keys) > MIN_ROWS_PER_PROCESS else 1) as pool:
        future = executor.submit(collect_hits)
        deadline.check_time()
        while not wait([future], DEADLINE_POLL_SECONDS).done:
            deadline.check_time()
        return future.result()


def _fetch_label(store: Store, key: int) -> str:
    with store.open_autocommit_session() as session:
        return fetch_compound_labels(session, np.array([key], np.int64))[0]
