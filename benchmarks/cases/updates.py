"""A growing library: the cost of an update, and the stability of cluster ids and of quality."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

import molclustdb
from case_registry import Subject, register_case
from context import BITBIRCH_THRESHOLD, BenchmarkContext
from quality import compute_retention
from results import Row, make_fraction_row, make_time_ratio_row

NEW_COMPOUND_COUNT = 1000
UPDATE_COUNT = 20
MAX_WRITTEN_ROWS_PER_COMPOUND = 10
# The `past_` tables are empty after a first build, so the update wrote all of their rows.
WRITTEN_ROW_COUNT_QUERY = """
    SELECT (SELECT count(*) FROM molclust.member WHERE since_run = %s)
         + (SELECT count(*) FROM molclust.cluster WHERE since_run = %s)
         + (SELECT count(*) FROM molclust.past_member) + (SELECT count(*) FROM molclust.past_cluster)
         + (SELECT count(*) FROM molclust.flow WHERE run_id = %s)"""


@register_case("update", Subject.UPDATES)
def measure_update(context: BenchmarkContext) -> Iterator[Row]:
    """Compare an update that adds 1,000 compounds to a million with the build of that million."""
    compounds = context.sets["moses_1m"]
    database, build = context.pop_clustered_database(compounds)
    old_labels = database.fetch_labels("main")
    analogue_path = context.inputs.get_analogue_file(compounds, "new", NEW_COMPOUND_COUNT)
    database.run_command("import", analogue_path, "--library", database.library)
    update = database.run_command("cluster", "main")
    added_count = update.result["added"]
    written_count = database.fetch_row(WRITTEN_ROW_COUNT_QUERY, *[update.result["run_id"]] * 3)[0]

    description = f"with {added_count:,} close analogues, {compounds}"
    row = make_time_ratio_row(f"Update {description}", update, "the build", build, 0.25)
    yield row.add_target("none moved", np.array_equal(database.fetch_labels("main")[: len(old_labels)], old_labels))
    ratio = f"{written_count / added_count:.1f} per compound"
    row = Row(f"Rows written by an update {description}", f"{written_count:,}", ratio=ratio)
    max_written_count = MAX_WRITTEN_ROWS_PER_COMPOUND * added_count
    yield row.add_target(f"≤ {MAX_WRITTEN_ROWS_PER_COMPOUND}", written_count <= max_written_count)


@register_case("stability", Subject.UPDATES)
def measure_stability(context: BenchmarkContext) -> Iterator[Row]:
    """Measure how cluster ids and analogue retention change as a library grows."""
    compounds = context.sets["diverse_200k"]
    fingerprint_path = context.inputs.get_fingerprint_file(compounds)
    fingerprints = np.load(fingerprint_path)
    initial_count = round(compounds.count / 1.05)

    def import_rows(db: molclustdb.Connection, start: int, stop: int) -> None:
        """Import `fingerprints[start:stop]` as an FPS file, which avoids computing them again."""
        path = context.make_temporary_path(".fps")
        lines = (f"{fingerprints[index].tobytes().hex()}\t{index}\n" for index in range(start, stop))
        path.write_text("#FPS1\n#num_bits=2048\n#type=RDKit-Morgan radius=2\n" + "".join(lines))
        db.import_files(path, library="growing")

    with context.databases.open_temporary() as database, molclustdb.connect(database.url) as db:
        import_rows(db, 0, initial_count)
        for run_kind in ("refresh", "rebuild"):  # each kind of run gets a clustering with its name
            db.cluster(run_kind, library="growing", similarity=BITBIRCH_THRESHOLD)
        import_rows(db, initial_count, compounds.count)
        for run_kind, min_fraction in (("refresh", 0.9), ("rebuild", 0.6)):
            old_labels = database.fetch_labels(run_kind)
            db.cluster(run_kind, **{run_kind: True})
            unchanged_fraction = float(np.mean(database.fetch_labels(run_kind)[:initial_count] == old_labels))
            job = f"Compounds that keep their cluster id in a {run_kind} after 5% growth, {compounds}"
            yield make_fraction_row(job, unchanged_fraction, min_fraction)
        rebuilt_retention = compute_retention(database.fetch_labels("rebuild"), fingerprint_path)

    with context.databases.open_temporary() as database, molclustdb.connect(database.url) as db:
        library_sizes = np.linspace(compounds.count // 2, compounds.count, UPDATE_COUNT + 1, dtype=int)
        for start, stop in pairwise([0, *library_sizes]):
            import_rows(db, start, stop)
            db.cluster("growing", similarity=BITBIRCH_THRESHOLD)
        db.cluster("growing", refresh=True)
        retention = compute_retention(database.fetch_labels("growing"), fingerprint_path)
    job = f"Analogue retention after doubling in {UPDATE_COUNT} updates and a refresh, {compounds}"
    row = Row(job, f"{retention:.1%}", peer="a rebuild", peer_value=f"{rebuilt_retention:.1%}")
    yield row.add_target("within 3 points", retention >= rebuilt_retention - 0.03)
