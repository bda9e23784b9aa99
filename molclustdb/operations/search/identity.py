"""Match structures at the levels of identity. RDKit examines only those that share a skeleton hash.

A level is an index into `IDENTITY_LEVELS` here, so a lower one is stricter.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from molclustdb.chem.process_pool import ProcessPool
from molclustdb.config.identity import IDENTITY_LEVELS, LOOSEST_LEVEL
from molclustdb.config.validation import check_choice
from molclustdb.db.queries.libraries import Library, get_library
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.queries.skeletons import Hashes, SkeletonEntries, fetch_current_smiles
from molclustdb.db.store import Store
from molclustdb.errors import PermissionDeniedError
from molclustdb.operations.compounds.pending_changes import apply_pending_changes
from molclustdb.operations.compounds.skeleton_index import SkeletonIndex, open_skeleton_index
from molclustdb.progress import log_note, logger, track_progress

COMPUTE_IDENTITY_KEYS_TASK = "molclustdb.chem.identity:compute_identity_keys"
RDKIT_BATCH_SIZE = 100
COMPOUNDS_PER_BLOCK = 20_000
LOOSEST_LEVEL_INDEX = len(IDENTITY_LEVELS) - 1

IdentityKey = tuple[int, str]


class Match(NamedTuple):
    """The compound with `key` matches at `level`, and at no stricter one."""

    level: int
    key: int


def parse_level(level: str | None) -> int:
    """Return the index of the level named `level`, or of the loosest for None."""
    return IDENTITY_LEVELS.index(check_choice("level", LOOSEST_LEVEL if level is None else level, IDENTITY_LEVELS))


def get_updated_libraries(store: Store, names: Iterable[str], sync_links: bool) -> list[Library]:
    """Return the libraries `names`, after applying their pending changes if this connection can write."""
    libraries = []
    for name in names:
        try:
            apply_pending_changes(store, name, sync_link=sync_links, skip_if_read_only=True)
        except PermissionDeniedError:
            log_note(f"This connection cannot update {name}, so its compounds are those of its last update.")
        with store.open_autocommit_session() as session:
            libraries.append(get_library(session, name))
    return libraries


def compute_keys_by_smiles(pool: ProcessPool, smiles: Iterable[str], max_level: int) -> dict[str, list[IdentityKey]]:
    """Return the keys of each distinct SMILES, strictest first. If RDKit fails on one, its only key is its text."""
    distinct_smiles = list(dict.fromkeys(smiles))
    chunks = (
        distinct_smiles[start : start + RDKIT_BATCH_SIZE] for start in range(0, len(distinct_smiles), RDKIT_BATCH_SIZE)
    )
    keys_by_smiles: dict[str, list[IdentityKey]] = {}
    for chunk, (results, errors) in pool.map_batches(
        COMPUTE_IDENTITY_KEYS_TASK, ((chunk, chunk) for chunk in chunks), max_level
    ):
        keys_by_smiles.update((text, keys or [(0, text)]) for text, keys in zip(chunk, results, strict=True))
        for index, error in errors.items():
            logger.warning("%s", f"{chunk[index][:80]!r} matches only the same SMILES text: {error}.")
    return keys_by_smiles


def find_all_matches(
    index: SkeletonIndex, pool: ProcessPool, smiles: Sequence[str], hashes: Hashes, max_level: int
) -> Iterator[list[Match]]:
    """Yield the matches in `index` of each of `smiles`, whose skeleton hashes are `hashes`, strictest first."""
    candidates = index.read_entries(hashes)
    with index.store.open_autocommit_session() as session:
        target_smiles = fetch_current_smiles(session, candidates.keys)
    query_smiles = [smiles[row] for row in np.flatnonzero(np.isin(hashes, candidates.hashes)).tolist()]
    keys_by_smiles = compute_keys_by_smiles(pool, [*query_smiles, *target_smiles.values()], max_level)
    targets = _group_by_identity_key(target_smiles, keys_by_smiles)
    for text in smiles:
        levels_by_key = {
            key: identity_key[0]
            for identity_key in reversed(keys_by_smiles.get(text, []))
            for key in targets.get(identity_key, ())
        }
        yield sorted(Match(level, key) for key, level in levels_by_key.items())


def find_strictest_matches(
    store: Store,
    libraries: Sequence[Library],
    keys: Int64Array | None,
    target_libraries: Sequence[Library],
    threads: int | None,
) -> dict[int, Match]:
    """Return the strictest match in `target_libraries` of each current compound of `libraries` that has one, by key.

    `keys` restricts the compounds unless it is None. Of equal matches, one with the same SMILES text is preferred.
    """
    queries = open_skeleton_index(store, libraries, threads).read_entries()
    if keys is not None:
        queries = queries.select_rows(np.isin(queries.keys, keys))
    targets = open_skeleton_index(store, target_libraries, threads).read_entries(queries.hashes)
    queries = queries.select_rows(np.isin(queries.hashes, targets.hashes))
    matches: dict[int, Match] = {}
    with ProcessPool(threads) as pool, track_progress("Matching structures", len(queries.keys)) as advance_progress:
        for block in split_by_hash(queries):
            block_targets = targets.select_rows(
                (targets.hashes >= block.hashes[0]) & (targets.hashes <= block.hashes[-1])
            )
            matches |= _match_block(store, pool, block, block_targets)
            advance_progress(len(block.keys))
    return matches


def split_by_hash(entries: SkeletonEntries) -> Iterator[SkeletonEntries]:
    """Yield `entries` sorted by hash, in blocks of about `COMPOUNDS_PER_BLOCK`. Equal hashes are in one block."""
    entries = entries.select_rows(np.lexsort((entries.keys, entries.hashes)))
    start = 0
    while start < len(entries.keys):
        last_hash = entries.hashes[start : start + COMPOUNDS_PER_BLOCK][-1]
        stop = int(np.searchsorted(entries.hashes, last_hash, "right"))
        yield entries.select_rows(slice(start, stop))
        start = stop


def _match_block(
    store: Store, pool: ProcessPool, queries: SkeletonEntries, targets: SkeletonEntries
) -> dict[int, Match]:
    with store.open_autocommit_session() as session:
        query_smiles = fetch_current_smiles(session, queries.keys)
        target_smiles = fetch_current_smiles(session, targets.keys)
    # Equal text needs no RDKit, which matters when two editions of one catalogue are compared.
    first_keys_by_text = {text: key for key, text in reversed(target_smiles.items())}
    matches = {
        key: Match(0, first_keys_by_text[text]) for key, text in query_smiles.items() if text in first_keys_by_text
    }
    query_smiles = {key: text for key, text in query_smiles.items() if key not in matches}
    remaining_hashes = queries.hashes[np.isin(queries.keys, list(query_smiles))]
    remaining_keys = set(targets.keys[np.isin(targets.hashes, remaining_hashes)].tolist())
    target_smiles = {key: text for key, text in target_smiles.items() if key in remaining_keys}
    keys_by_smiles = compute_keys_by_smiles(
        pool, [*query_smiles.values(), *target_smiles.values()], LOOSEST_LEVEL_INDEX
    )
    targets_by_identity_key = _group_by_identity_key(target_smiles, keys_by_smiles)
    for key, text in query_smiles.items():
        if shared_keys := targets_by_identity_key.keys() & keys_by_smiles[text]:
            matches[key] = min(Match(shared[0], targets_by_identity_key[shared][0]) for shared in shared_keys)
    return matches


def _group_by_identity_key(
    smiles_by_key: Mapping[int, str], keys_by_smiles: Mapping[str, list[IdentityKey]]
) -> dict[IdentityKey, list[int]]:
    """Return the compound keys that have each identity key, in the order of `smiles_by_key`."""
    groups = defaultdict(list)
    for key, text in smiles_by_key.items():
        for identity_key in keys_by_smiles[text]:
            groups[identity_key].append(key)
    return groups
