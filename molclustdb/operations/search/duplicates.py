"""The `duplicates` operation: group the compounds of some libraries that are the same at a level of identity."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from molclustdb.chem.process_pool import ProcessPool
from molclustdb.config.identity import DEFAULT_DUPLICATE_LEVEL, IDENTITY_LEVELS
from molclustdb.config.validation import check_thread_count
from molclustdb.db.queries.search import get_compound_identities
from molclustdb.db.queries.skeletons import SkeletonEntries, fetch_current_smiles
from molclustdb.db.store import Store
from molclustdb.errors import ConflictError
from molclustdb.operations.clustering.definition_resolver import normalise_library_names
from molclustdb.operations.compounds.skeleton_index import open_skeleton_index
from molclustdb.operations.search.identity import (
    IdentityKey,
    compute_keys_by_smiles,
    get_updated_libraries,
    parse_level,
    split_by_hash,
)
from molclustdb.operations.table_output import resolve_table_output, write_result_table
from molclustdb.progress import track_progress
from molclustdb.results.formatting import format_count
from molclustdb.results.table import Result, Table

RESULT_COLUMNS = ("group_id", "size", "match", "library", "compound", "smiles")

Group = dict[int, int]  # by compound key, the strictest level at which it matches another member


@dataclass(frozen=True)
class DuplicateSummary(Result):
    """The number of `groups` at `level`, the `compounds` in them, and the file `out` that lists them, if any."""

    libraries: list[str]
    level: str
    groups: int
    compounds: int
    out: str | None

    def __str__(self) -> str:
        names = ", ".join(self.libraries)
        counts = f"{format_count(self.groups, 'group')} of duplicates, with {format_count(self.compounds, 'compound')}"
        text = f"{names}: {counts if self.groups else 'no duplicates'} at the level {self.level} or a stricter one."
        return f"{text} Wrote {self.out}." if self.out else text


class Duplicates(Table):
    """One row for each compound that has a duplicate, by group. `summary` has the counts."""

    summary: DuplicateSummary

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.summary}" if self else str(self.summary)


def find_duplicates(
    store: Store,
    library: str | Iterable[str],
    *,
    level: str = DEFAULT_DUPLICATE_LEVEL,
    out: str | Path | None = None,
    overwrite: bool = False,
    threads: int | None = None,
) -> Duplicates:
    """Return the groups of compounds in `library` that match at `level` or a stricter one, largest group first.

    The column `match` is the strictest level at which a compound matches another. `out` also writes the rows.
    """
    library_names = normalise_library_names(library)
    max_level = parse_level(level)
    threads = check_thread_count(threads)
    output_file = None if out is None else resolve_table_output(store, out, overwrite, has_structures=True)
    libraries = get_updated_libraries(store, library_names, sync_links=True)
    entries = open_skeleton_index(store, libraries, threads).read_entries()
    hashes, counts = np.unique(entries.hashes, return_counts=True)
    candidates = entries.select_rows(np.isin(entries.hashes, hashes[counts > 1]))
    groups: list[Group] = []
    with ProcessPool(threads) as pool, track_progress("Matching structures", len(candidates.keys)) as advance_progress:
        for block in split_by_hash(candidates):
            groups += _group_block(store, pool, block, max_level)
            advance_progress(len(block.keys))
    groups.sort(key=lambda group: (-len(group), min(group)))

    keys = np.array([key for group in groups for key in group], np.int64)
    with store.open_autocommit_session() as session:
        identities = get_compound_identities(session, keys)
    if len(identities) < len(keys):
        raise ConflictError("A library was dropped meanwhile. Import it again.")
    rows = (
        (group_id, len(group), IDENTITY_LEVELS[match_level], *identities[key])
        for group_id, group in enumerate(groups, 1)
        for key, match_level in sorted(group.items())
    )
    result = Duplicates(RESULT_COLUMNS, rows)
    result.summary = DuplicateSummary(
        library_names, level, len(groups), len(keys), str(output_file.path) if output_file else None
    )
    if output_file:
        write_result_table(output_file, result)
    return result


def _group_block(store: Store, pool: ProcessPool, block: SkeletonEntries, max_level: int) -> Iterator[Group]:
    """Yield the groups among the compounds of `block`."""
    with store.open_autocommit_session() as session:
        smiles_by_key = fetch_current_smiles(session, block.keys)
    smiles_by_hash = defaultdict(set)
    for key, skeleton_hash in zip(block.keys.tolist(), block.hashes.tolist(), strict=True):
        if key in smiles_by_key:
            smiles_by_hash[skeleton_hash].add(smiles_by_key[key])
    # If all compounds with a hash have the same text, they need no RDKit.
    differing_smiles = (text for texts in smiles_by_hash.values() if len(texts) > 1 for text in texts)
    keys_by_smiles = compute_keys_by_smiles(pool, differing_smiles, max_level)
    yield from _find_components({key: keys_by_smiles.get(text, [(0, text)]) for key, text in smiles_by_key.items()})


def _find_components(identity_keys: dict[int, list[IdentityKey]]) -> Iterator[Group]:
    """Yield the connected components of two or more compounds, where a shared identity key is an edge.

    Matching is not transitive, because a pair of tautomers may share only the InChI or only the tautomer hash.
    """
    members_by_identity_key = defaultdict(list)
    for key, own_identity_keys in identity_keys.items():
        for identity_key in own_identity_keys:
            members_by_identity_key[identity_key].append(key)
    member_counts = {identity_key: len(keys) for identity_key, keys in members_by_identity_key.items()}
    for first_key in identity_keys:
        group: Group = {}
        pending_keys = [first_key]
        while pending_keys:
            key = pending_keys.pop()
            shared_keys = [identity_key for identity_key in identity_keys[key] if member_counts[identity_key] > 1]
            if shared_keys and key not in group:
                group[key] = shared_keys[0][0]
                for identity_key in shared_keys:
                    pending_keys += members_by_identity_key.pop(identity_key, ())
        if len(group) > 1:  # a member of an earlier group reaches nothing, since its edges were removed
            yield group
