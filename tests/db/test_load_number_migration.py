"""The upgrade orders the records that release 0.1.0 stored."""

import json
import lzma
from pathlib import Path

import pytest

import molclustdb

RELEASED_DUMP_PATH = Path(__file__).parents[1] / "data" / "released_database.sql.xz"

pytestmark = pytest.mark.empty_database


def test_released_records_get_load_numbers_in_which_the_current_values_are_latest(url, sql):
    # For each compound: its current value, and its rows as (source, record number, value, expected load number).
    cases = [
        (9, [("a.csv", 1, 5, 1), ("a.csv", 2, 6, 1), ("b.csv", 3, 9, 2)]),
        (7, [("sql", 1, 5, 1), ("sql", 2, 7, 2)]),
        (5, [("a.csv", 1, 5, 3), ("a.csv", 1, 7, 2)]),  # the file was edited, and then edited back
    ]
    sql(lzma.decompress(RELEASED_DUMP_PATH.read_bytes()).decode())
    sql("DELETE FROM molclust.record")
    keys = [key for (key,) in sql("SELECT compound_key FROM molclust.compound ORDER BY 1 LIMIT 3")]
    for key, (current_value, rows) in zip(keys, cases, strict=True):
        properties = json.dumps({"value": current_value})
        sql("UPDATE molclust.compound SET source_id = NULL, properties = %s WHERE compound_key = %s", properties, key)
        for name, record_number, value, _ in rows:
            sql(
                """WITH stored_source AS (
                       INSERT INTO molclust.source (library_id, name) VALUES (%s::bigint >> 40, %s)
                       ON CONFLICT (library_id, name) DO UPDATE SET name = excluded.name RETURNING source_id)
                   INSERT INTO molclust.record (compound_key, record, source_id, properties)
                   SELECT %s, %s, source_id, %s FROM stored_source""",
                *(key, name, key, record_number, json.dumps({"value": value})),
            )
    with molclustdb.connect(url) as db:
        db.upgrade()
    expected_numbers = [(row[3],) for _, rows in cases for row in rows]
    assert sql("SELECT load_number FROM molclust.record ORDER BY record_id") == expected_numbers
