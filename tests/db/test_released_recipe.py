"""The clusterings of release 0.1.0 move to the recipe of the installed standardisation and keep their ids."""

import lzma
from pathlib import Path

import psycopg
import pytest

import molclustdb

DUMP_PATH = Path(__file__).parents[1] / "data" / "released_database.sql.xz"
MEMBERS_QUERY = "SELECT library || compound, cluster_id FROM molclust.members WHERE clustering = %s"


@pytest.mark.empty_database
def test_released_clusterings_keep_their_ids_with_the_new_recipe(url, sql):
    with psycopg.connect(url) as connection:
        connection.execute(lzma.decompress(DUMP_PATH.read_bytes()).decode())
    sql("UPDATE molclust.recipe SET probes = 'released'")  # so that the recipe differs with any RDKit
    with molclustdb.connect(url) as db:
        db.upgrade()
        assert db.assign("stock", "OC(=O)c1ccccc1").column("similarity") == [1]
        for name in "stock", "classic", "butina":
            before = dict(sql(MEMBERS_QUERY, name))
            assert db.cluster(name).kind == "update"
            after = dict(sql(MEMBERS_QUERY, name))
            kept_count, common_count = len(before.items() & after.items()), len(before.keys() & after.keys())
            assert kept_count >= 0.99 * common_count
            db.verify(name)
        used_probes = sql("SELECT probes FROM molclust.library JOIN molclust.recipe USING (recipe_id)")
        assert ("released",) not in used_probes
