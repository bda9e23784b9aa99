"""A database that release 0.1.0 wrote keeps its data after `db upgrade`, and stays usable.

tests/data/write_released_database.py wrote the dump and the expected rows.
"""

import json
import lzma
from pathlib import Path

import psycopg
import pytest

import molclustdb

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
CLUSTERING_NAMES = ["stock", "classic", "butina", "jarvis_patrick"]

pytestmark = pytest.mark.empty_database


def read_data_file(name):
    return lzma.decompress((DATA_DIRECTORY / name).read_bytes()).decode()


def sort_rows(rows, columns):
    return sorted(json.dumps([row[column] for column in columns]) for row in rows)


@pytest.fixture
def db(url):
    with psycopg.connect(url) as connection:
        connection.execute(read_data_file("released_database.sql.xz"))
    with molclustdb.connect(url) as db:
        db.upgrade()
        yield db


def test_each_view_has_the_released_rows_and_columns(db, sql):
    expected_rows_by_relation = json.loads(read_data_file("released_views.json.xz"))
    assert {"compounds", "members", "picks", "members_at('stock', 1)"} <= set(expected_rows_by_relation)
    sql("SET timezone = UTC")
    for relation, expected_rows in expected_rows_by_relation.items():
        actual_rows = [row for (row,) in sql(f"SELECT to_json(r) FROM molclust.{relation} r")]
        released_columns = list(expected_rows[0])
        assert sort_rows(actual_rows, released_columns) == sort_rows(expected_rows, released_columns), relation
        assert list(actual_rows[0])[: len(released_columns)] == released_columns, relation


def test_each_clustering_passes_verification_before_and_after_an_update(db, sql):
    def fetch_cluster_ids(name):
        return dict(sql("SELECT compound, cluster_id FROM molclust.members WHERE clustering = %s", name))

    for name in CLUSTERING_NAMES:
        assert db.verify(name).compounds == len(fetch_cluster_ids(name))
    released_cluster_ids = fetch_cluster_ids("stock")
    sql("INSERT INTO public.vendor VALUES ('linked', 'CC(C)Cc1ccc(C(C)C(=O)O)cc1', 1)")

    runs = {name: db.cluster(name) for name in CLUSTERING_NAMES}

    for name in CLUSTERING_NAMES:
        cluster_ids = fetch_cluster_ids(name)
        assert "queued" in cluster_ids and "choline_chloride" not in cluster_ids
        assert db.verify(name).compounds == len(cluster_ids)
    assert "linked" in fetch_cluster_ids("butina")
    assert runs["stock"].kind == "update"
    del released_cluster_ids["choline_chloride"]
    assert released_cluster_ids.items() <= fetch_cluster_ids("stock").items()


def test_upgrade_converts_linked_numbers_beyond_a_float_to_text(url, sql):
    with psycopg.connect(url) as connection:
        connection.execute(read_data_file("released_database.sql.xz"))
    ((key,),) = sql(
        """UPDATE molclust.compound SET properties = '{"large": 1e400, "zero": 0, "usual": 1.5}' WHERE compound_key = (
               SELECT min(compound_key) FROM molclust.compounds JOIN molclust.links USING (library))
           RETURNING compound_key"""
    )
    with molclustdb.connect(url) as db:
        db.upgrade()
    expected = {"large": str(10**400), "zero": 0, "usual": 1.5}
    assert sql("SELECT properties FROM molclust.compound WHERE compound_key = %s", key) == [(expected,)]


def test_upgrade_indexes_the_released_compounds_for_exact_search(db, sql):
    unindexed_names = sql(
        """SELECT name FROM molclust.library JOIN molclust.recipe USING (recipe_id)
           LEFT JOIN molclust.skeleton_index USING (library_id)
           WHERE kind NOT LIKE 'fps:%' AND last_serial <> coalesce(through_serial, 0)"""
    )
    assert unindexed_names == []
    ((library, compound, smiles),) = sql(
        "SELECT library, compound, smiles FROM molclust.compounds WHERE smiles <> '' ORDER BY compound_key LIMIT 1"
    )
    assert compound in db.search_exact(smiles, library=library, level="structure")["compound"]
