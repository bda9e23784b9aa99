"""Indexing, comparison and conversion of tables, in both of their representations."""

import json
import pickle
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from molclustdb.connection import Connection
from molclustdb.errors import NotFoundError, UsageError
from molclustdb.results import storage
from molclustdb.results.table import Table

COLUMNS = ["compound", "size", "properties"]
ROWS = [("a", 1, {"IC50": 3, "size": 0.5}), ("b", None, {"IC50": ">10000"}), ("c", 3, {}), ("d", 4, None)]
RECORDS = [dict(zip(COLUMNS, row, strict=True)) for row in ROWS]


@pytest.fixture(params=["rows", "arrow"])
def table(request, monkeypatch):
    if request.param == "rows":
        return Table(COLUMNS, iter(ROWS))
    monkeypatch.setattr(storage, "BATCH_ROW_COUNT", 3)
    compounds, sizes, properties = zip(*ROWS, strict=True)
    texts = [None if value is None else json.dumps(value) for value in properties]
    return Table.from_arrow(pa.table([compounds, sizes, texts], names=COLUMNS), json_columns=["properties"])


def test_rows_are_dicts(table):
    assert list(table) == RECORDS
    assert (table[0], table[-1], table[np.int64(1)]) == (RECORDS[0], RECORDS[-1], RECORDS[1])
    assert [tuple(row) for row in table.iter_rows()] == ROWS
    with pytest.raises(IndexError, match="4 rows"):
        table[4]
    with pytest.raises(UsageError, match="column name"):
        table[["compound", "size"]]


def test_columns_are_lists(table):
    assert table["size"] == table.column("size") == [1, None, 3, 4]
    with pytest.raises(NotFoundError, match="Choose from: compound, properties, size"):
        table["smiles"]


@pytest.mark.parametrize(
    "row_slice", [np.s_[:2], np.s_[1:], np.s_[-2:], np.s_[::2], np.s_[::-1], np.s_[9:], np.s_[3:1]]
)
def test_slices_are_tables(table, row_slice):
    selected = table[row_slice]
    assert isinstance(selected, Table)
    assert (selected.columns, list(selected)) == (COLUMNS, RECORDS[row_slice])
    assert selected.to_arrow().num_rows == len(selected.to_pandas()) == len(RECORDS[row_slice])


def test_equality_compares_rows(table):
    assert table == RECORDS == table
    assert table == Table(COLUMNS, ROWS) == pickle.loads(pickle.dumps(table))
    assert table != RECORDS[::-1]
    assert table.head(0) == []


def test_spread_prefixes_a_property_that_collides_with_a_column(table):
    spread = table.spread()
    assert spread.columns == ["compound", "size", "IC50", "properties.size"]
    assert (spread["IC50"], spread["properties.size"]) == ([3, ">10000", None, None], [0.5, None, None, None])


def test_pandas_keeps_python_values(table):
    pd.testing.assert_frame_equal(table.to_pandas(), pd.DataFrame(RECORDS))
    pd.testing.assert_frame_equal(pd.DataFrame(table), pd.DataFrame(RECORDS))
    assert table.spread().to_pandas()["IC50"].tolist() == [3, ">10000", None, None]


def test_arrow_and_polars_get_a_struct_with_mixed_values_as_text(table):
    expected = [{"IC50": "3", "size": 0.5}, {"IC50": ">10000", "size": None}, {"IC50": None, "size": None}, None]
    assert table.to_arrow().equals(pa.table(table))
    assert table.to_arrow()["properties"].to_pylist() == expected
    for frame in table.to_polars(), pl.DataFrame(table):
        assert frame.columns == COLUMNS
        assert (frame["size"].to_list(), frame["properties"].to_list()) == ([1, None, 3, 4], expected)
    assert table.spread().to_polars()["IC50"].to_list() == ["3", ">10000", None, None]


def test_polars_reads_a_property_that_first_occurs_in_a_late_row():
    table = Table(["properties"], [[{}]] * 500 + [[{"late": 1}]])
    assert pl.DataFrame(table).unnest("properties")["late"][-1] == 1
    assert pl.DataFrame(table[:2])["properties"].to_list() == [{}, {}]


def test_from_arrow_does_not_copy():
    arrow_table = pa.table({"size": np.arange(1000)})
    converted = Table.from_arrow(arrow_table)[10:].to_arrow()
    assert converted["size"].chunk(0).buffers()[1].address == arrow_table["size"].chunk(0).buffers()[1].address


def test_rows_need_no_pyarrow():
    program = (
        "import sys; from molclustdb import Table; table = Table(['properties'], [[{'a': 1}]]);"
        "str(table.spread()[:1]), list(table), table[0]; assert not {'pyarrow', 'numpy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


# A SQL expression, and its value in Arrow.
POSTGRES_VALUES = {
    "true": True,
    "1.5::numeric": 1.5,
    "10::numeric ^ 30": 1e30,
    "1000000000000000000000000000001::numeric": "1000000000000000000000000000001",
    "'Infinity'::float8": float("inf"),
    "'\\x00ff'::bytea": b"\x00\xff",
    "'2020-02-03'::date": date(2020, 2, 3),
    "'2020-02-03 04:05+00'::timestamptz": datetime(2020, 2, 3, 4, 5, tzinfo=UTC),
    "'0001-02-03 04:05'::timestamp": datetime(1, 2, 3, 4, 5),
    "'04:05'::time": time(4, 5),
    "'04:05+02'::timetz": "04:05:00+02:00",
    "'3 days'::interval": timedelta(days=3),
    "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
    "'192.0.2.0/24'::cidr": "192.0.2.0/24",
    "int4range(1, 5)": "[1, 5)",
    "'{[1,2), [4,5)}'::int4multirange": "{[1, 2), [4, 5)}",
    "B'101'": "101",
    "point(1, 2)": "(1,2)",
    "ROW(1, 'a')": ["1", "a"],
    "ARRAY[[1, NULL], [3, 4]]": [[1, None], [3, 4]],
    "'{}'::int[]": [],
    "ARRAY[int4range(1, 5)]": ["[1, 5)"],
    """'[1, "a", true, {"b": 2}]'::jsonb""": ["1", "a", "True", '{"b": 2}'],
    """'{"a": {"b": [1, 2.5]}, "c": null}'::json""": {"a": {"b": [1, 2.5]}, "c": None},
}


def test_every_postgres_type_converts(store):
    columns = ", ".join(f"CASE WHEN n = 1 THEN {sql} END AS c{index}" for index, sql in enumerate(POSTGRES_VALUES))
    table = Connection(store).sql(f"SELECT {columns} FROM generate_series(1, 2) n ORDER BY n")
    expected = [dict(zip(table.columns, POSTGRES_VALUES.values(), strict=True)), dict.fromkeys(table.columns)]
    assert table.to_arrow().to_pylist() == expected
    assert table.to_polars().to_dicts() == pl.DataFrame(table).to_dicts() == expected
    assert table.to_pandas().iloc[0].to_dict() == table[0]
