"""The `compare` operation: give each compound of a library its match and its nearest neighbour in other libraries."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from molclustdb.algorithms.bits import compute_pair_similarities, to_fingerprint_rows
from molclustdb.algorithms.fingerprint_source import split_into_blocks
from molclustdb.chem.process_pool import ProcessPool
from molclustdb.config.definition import get_kind_defaults
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.config.identity import IDENTITY_LEVELS
from molclustdb.config.threads import limit_threads
from molclustdb.config.validation import check_integer, check_number, check_sql_condition, check_thread_count
from molclustdb.db.queries.comparisons import NO_KEY, read_compound_columns
from molclustdb.db.queries.compound_keys import read_current_keys
from molclustdb.db.queries.fingerprints import read_fingerprints
from molclustdb.db.queries.libraries import check_library_name
from molclustdb.db.queries.members import Int64Array
from molclustdb.db.queries.selections import Float64Array
from molclustdb.db.store import Store
from molclustdb.errors import InputError, UsageError
from molclustdb.formats.output_files import write_atomically
from molclustdb.operations.clustering.definition_resolver import normalise_library_names
from molclustdb.operations.compounds.conditions import read_matching_keys
from molclustdb.operations.compounds.fingerprint_backfill import ensure_fingerprints
from molclustdb.operations.output_protection import resolve_output
from molclustdb.operations.search.fingerprint_index import StreamedFingerprintIndex
from molclustdb.operations.search.identity import find_strictest_matches, get_updated_libraries
from molclustdb.operations.selection.leakage import QUERY_BLOCK_BYTES
from molclustdb.operations.table_output import resolve_table_output, write_result_table
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import log_note, track_progress
from molclustdb.report.comparison import CATEGORIES, ComparisonSummary, render_comparison_page
from molclustdb.results.table import Table

MAX_PRINTED_ROWS = 10
PRINTED_COLUMNS = ("compound", "match", "nearest", "similarity", "is_novel")


class Comparison(Table):
    """One row for each compared compound, in the order of registration. `summary` has the counts."""

    summary: ComparisonSummary

    def __init__(self, table: Table) -> None:
        super().__init__(table.columns)
        self._storage = table._storage

    def __str__(self) -> str:
        preview = Table(PRINTED_COLUMNS, zip(*map(self.head(MAX_PRINTED_ROWS).column, PRINTED_COLUMNS), strict=True))
        lines = [str(self.summary), str(preview)]
        if len(self) > MAX_PRINTED_ROWS:
            lines.append(f"... and {len(self) - MAX_PRINTED_ROWS:,} more. {format_parameter('out')} writes all rows.")
        return "\n".join(lines)

    __repr__ = __str__


@dataclass(frozen=True)
class _NeighbourSearch:
    """Finds nearest neighbours among the ascending `target_keys`, reading fingerprints in blocks."""

    store: Store
    recipe_id: int
    fingerprint: Fingerprint
    target_keys: Int64Array

    def find_nearest(self, keys: Int64Array, match_keys: Int64Array) -> tuple[Int64Array, Float64Array]:
        """Return the nearest target of each of `keys`, or `NO_KEY` if none shares a bit, and its similarity.

        Of equally near targets, the one in `match_keys` is preferred. All arrays have the shape of `keys`.
        """
        index = StreamedFingerprintIndex(self.recipe_id, self.fingerprint, self.target_keys)
        nearest_keys, similarities = np.full(len(keys), NO_KEY, np.int64), np.zeros(len(keys))
        block_size = QUERY_BLOCK_BYTES // self.fingerprint.padded_byte_count
        with track_progress("Finding nearest neighbours", len(keys)) as advance_progress:
            for block in split_into_blocks(np.arange(len(keys)), block_size):
                queries = self._read_fingerprints(keys[block])
                match_similarities = self._compute_match_similarities(queries, match_keys[block])
                nearest_keys[block], similarities[block] = match_keys[block], match_similarities
                searched = np.flatnonzero(match_similarities < 1)
                hits = index.find_hits(self.store, queries[searched], min_similarity=0.0, top=1)
                rows = block[searched[hits.query_indices]]
                is_nearer = hits.similarities > similarities[rows]
                nearest_keys[rows[is_nearer]] = hits.target_keys[is_nearer]
                similarities[rows[is_nearer]] = hits.similarities[is_nearer]
                advance_progress(len(block))
        return nearest_keys, similarities

    def _compute_match_similarities(self, queries: NDArray[np.uint8], match_keys: Int64Array) -> Float64Array:
        similarities = np.zeros(len(queries))
        if len(rows := np.flatnonzero(match_keys != NO_KEY)):
            match_rows = to_fingerprint_rows(self._read_fingerprints(match_keys[rows]))
            indices = np.arange(len(rows))
            similarities[rows] = compute_pair_similarities(
                to_fingerprint_rows(queries[rows]), indices, match_rows, indices
            )
        return similarities

    def _read_fingerprints(self, keys: Int64Array) -> NDArray[np.uint8]:
        with self.store.open_autocommit_session() as session:
            return read_fingerprints(session, self.recipe_id, self.fingerprint.byte_count, keys)


def compare_libraries(
    store: Store,
    library: str,
    *,
    against: str | Iterable[str],
    similarity: float | None = None,
    where: str | None = None,
    fingerprint: str | None = None,
    bits: int | None = None,
    as_drawn: bool | None = None,
    out: str | Path | None = None,
    report: str | Path | None = None,
    overwrite: bool = False,
    threads: int | None = None,
) -> Comparison:
    """Compare the compounds of `library` that satisfy `where` with all those of the libraries `against`.

    A compound is novel if it has no match, and the similarity of its nearest neighbour is below `similarity`, by
    default Butina's threshold for the fingerprint. `out` writes the rows, and `report` an HTML page.
    """
    check_library_name(library)
    reference_names = normalise_library_names(against)
    if library in reference_names:
        raise UsageError(
            f"{format_parameter('against')} names {library} itself, so every compound would match. "
            "`molclustdb duplicates` finds the matches within a library."
        )
    threshold = None if similarity is None else check_number("similarity", similarity, 0, 1)
    where = check_sql_condition(where)
    bits = None if bits is None else check_integer("bits", bits, 1)
    threads = check_thread_count(threads)
    output_file = None if out is None else resolve_table_output(store, out, overwrite, has_structures=True)
    report_file = None if report is None else resolve_output(store, report, overwrite, ("html", "htm"))

    compared, *references = get_updated_libraries(store, [library, *reference_names], sync_links=True)
    selected_fingerprint = compared.fingerprint.with_options(fingerprint, bits, as_drawn)
    if threshold is None:
        threshold = get_kind_defaults(selected_fingerprint).butina_threshold
    recipe_id = ensure_fingerprints(store, [compared, *references], selected_fingerprint, threads=threads)
    keys = read_matching_keys(store, [compared], where)
    if not len(keys):
        cause = f"satisfies {format_parameter('where')}. Check the condition" if where else "is current. Import some"
        raise InputError(f"No compound of {library} {cause}.")
    with store.open_autocommit_session() as session:
        target_keys = read_current_keys(session, references)

    # The index of each compound's category in CATEGORIES, which starts with the levels of identity.
    categories, match_keys = np.zeros(len(keys), np.int64), np.full(len(keys), NO_KEY, np.int64)
    if selected_fingerprint.is_imported:
        log_note(f"{library} came from an FPS file, so it has no structures to match. Only similarities are compared.")
    elif matches := find_strictest_matches(store, [compared], keys, references, threads):
        rows = np.searchsorted(keys, list(matches))
        categories[rows], match_keys[rows] = np.array(list(matches.values())).T
    with limit_threads(threads):
        search = _NeighbourSearch(store, recipe_id, selected_fingerprint, target_keys)
        nearest_keys, similarities = search.find_nearest(keys, match_keys)
    has_match = match_keys != NO_KEY
    is_novel = ~has_match & (similarities < threshold)
    categories[~has_match] = CATEGORIES.index("similar")
    categories[is_novel] = CATEGORIES.index("novel")

    with store.open_autocommit_session() as session:
        compounds = read_compound_columns(session, keys, with_properties=True)
        matched = read_compound_columns(session, match_keys)
        nearest = read_compound_columns(session, nearest_keys)
    columns = {
        "compound": compounds["compound"],
        "smiles": compounds["smiles"],
        "match": pa.array(IDENTITY_LEVELS).take(pa.array(categories, mask=~has_match)),
        **{f"match_{name}": matched[name] for name in ("compound", "library", "smiles")},
        "nearest": nearest["compound"],
        **{f"nearest_{name}": nearest[name] for name in ("library", "smiles")},
        "similarity": similarities,
        "is_novel": is_novel,
        "properties": compounds["properties"],
    }
    result = Comparison(Table.from_arrow(pa.table(columns), json_columns=["properties"]))
    result.summary = ComparisonSummary(
        library=library,
        against=reference_names,
        where=where,
        fingerprint=str(selected_fingerprint),
        similarity=threshold,
        compounds=len(keys),
        against_compounds=len(target_keys),
        counts=dict(zip(CATEGORIES, np.bincount(categories, minlength=len(CATEGORIES)).tolist(), strict=True)),
        out=str(output_file.path) if output_file else None,
        report=str(report_file.path) if report_file else None,
    )
    if output_file:
        write_result_table(output_file, result)
    if report_file:
        with ProcessPool(threads) as pool:
            page = render_comparison_page(result.summary, result, categories, similarities, pool)
        with write_atomically(report_file) as file:
            file.write(page.encode())
    return result
