"""A first build that reads over two connections, and writes its members while it computes."""

import pytest

from molclustdb.errors import DatabaseError
from molclustdb.operations.clustering import fingerprint_loader, publish, run_plan


@pytest.fixture
def written_counts(db, nci_compounds, monkeypatch):
    """The row count of each background write. `db` has the library `lib`, which is large enough to be pipelined."""
    db.register([*nci_compounds[:500], ("salt", nci_compounds[0][1] + ".Cl")], library="lib", threads=1)
    monkeypatch.setattr(run_plan, "MIN_PIPELINED_COMPOUND_COUNT", 100)
    monkeypatch.setattr(fingerprint_loader, "MIN_PARALLEL_ROW_COUNT", 100)
    row_counts = []
    insert_rows = publish.insert_rows

    def count_and_insert_rows(*arguments):
        row_counts.append(len(arguments[-1]))
        insert_rows(*arguments)

    monkeypatch.setattr(publish, "insert_rows", count_and_insert_rows)
    return row_counts


@pytest.mark.parametrize(
    "options", [{}, {"classic": True, "refine": "off"}, {"method": "jarvis-patrick"}, {"method": "butina"}]
)
def test_pipelined_build_equals_sequential_build(db, written_counts, options):
    def read_rows(name):
        return [row | {"clustering": None, "run_id": None} for row in (*db.members(name), *db.clusters(name))]

    db.cluster("sequential", library="lib", threads=1, **options)
    assert not written_counts
    db.cluster("pipelined", library="lib", threads=2, **options)
    assert sum(written_counts) == 501 and (len(written_counts) > 1 or options.get("method") == "butina")
    assert read_rows("pipelined") == read_rows("sequential")
    db.verify("pipelined")


def test_failed_background_write_publishes_nothing(db, sql, written_counts):
    sql("ALTER TABLE molclust.member ADD CONSTRAINT few_clusters CHECK (cluster_id < 20)")
    with pytest.raises(DatabaseError, match="few_clusters"):
        db.cluster("lib", threads=2)
    assert written_counts and sql("SELECT count(*) FROM molclust.member") == [(0,)] and not db.status().clusterings
