"""The latest value wins, a repeated import adds no records, and a replaced structure keeps its records."""

import random
import shutil
from collections import Counter, defaultdict

import pytest

from molclustdb.formats import record_batches
from molclustdb.operations.compounds import pending_changes
from molclustdb.operations.compounds.import_files import import_files
from molclustdb.operations.compounds.pending_changes import apply_pending_changes
from molclustdb.operations.compounds.register import register_compounds

SELECT_VALUE = "SELECT properties->'value' FROM molclust.compounds"
SELECT_RECORDS = "SELECT source, properties->'value' FROM molclust.records ORDER BY load_number, record"
SELECT_LATEST_LOADS = """
    SELECT compound, array_agg(properties->'value' ORDER BY properties->'value')
    FROM (SELECT *, rank() OVER (PARTITION BY compound ORDER BY load_number DESC) FROM molclust.records) ranked
    WHERE rank = 1 GROUP BY compound"""


@pytest.fixture
def import_rows(store, write_file, tmp_path):
    def write_and_import(name, *rows, **options):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        return import_files(store, write_file(name, "id,smiles,value", *rows), library="x", **options)

    return write_and_import


def test_identical_file_restores_its_values_without_new_records(import_rows, sql):
    import_rows("may/stock.csv", "a,CCO,5")
    import_rows("fix.csv", "a,CCO,7")
    assert import_rows("july/stock.csv", "a,CCO,5").updated == 1
    assert sql(SELECT_VALUE) == [(5,)]
    assert sql(SELECT_RECORDS) == [("fix.csv", 7), ("stock.csv", 5)]


def test_different_files_with_the_same_name_keep_all_records(import_rows, sql):
    import_rows("may/stock.csv", "a,CCO,5")
    import_rows("fix.csv", "a,CCO,7")
    import_rows("july/stock.csv", "a,OCC,5")
    assert sql(SELECT_VALUE) == [(5,)]
    assert sql(SELECT_RECORDS) == [("stock.csv", 5), ("fix.csv", 7), ("stock.csv", 5)]


def test_renamed_copy_adds_no_records_or_rejects(import_rows, store, sql, tmp_path):
    import_rows("stock.csv", "a,CCO,5", "a,CCO,5", "b,C1C,1")
    import_files(store, shutil.copy(tmp_path / "stock.csv", tmp_path / "copy.csv"), library="x")
    assert sql(SELECT_RECORDS) == [("stock.csv", 5)] * 2
    assert sql("SELECT source FROM molclust.rejects") == [("stock.csv",)]


def test_file_continues_a_source_that_has_only_a_name(import_rows, sql):
    import_rows("may/stock.csv", "a,CCO,5")
    sql("DELETE FROM molclust.source_file")  # as release 0.1.0 stored it
    import_rows("moved/stock.csv", "a,CCO,5", "a,CCO,6")
    assert sql(SELECT_RECORDS) == [("stock.csv", 5), ("stock.csv", 6)]


def test_latest_register_call_wins(store, sql):
    for value in 5, 7, 5, 7:
        register_compounds(store, [{"id": "a", "smiles": "CCO", "value": value}], library="x")
        assert sql(SELECT_VALUE) == [(value,)]
        assert sql(SELECT_LATEST_LOADS) == [("a", [value])]


@pytest.mark.parametrize("page_rows", [2, 100])
def test_each_sql_transaction_is_one_load(store, sql, monkeypatch, page_rows):
    monkeypatch.setattr(pending_changes, "QUEUE_PAGE_ROWS", page_rows)
    for compound_id, values in ("a", [5]), ("b", [1]), ("a", [7]), ("b", [5, 9000, 6]), ("a", [5]):
        sql(
            "SELECT molclust.register('x', %s, 'CCO', jsonb_build_object('value', v)) FROM unnest(%s::int[]) v",
            compound_id,
            values,
        )
    apply_pending_changes(store, "x")
    assert sql(f"{SELECT_VALUE} ORDER BY compound") == [(5,), (6,)]
    assert dict(sql(SELECT_LATEST_LOADS)) == {"a": [5], "b": [5, 6, 9000]}


@pytest.mark.parametrize("values", [[5], [5, 6]])
def test_replace_keeps_properties_and_records(import_rows, store, sql, values):
    import_rows("assay.csv", *(f"a,CCO,{value}" for value in values))
    register_compounds(store, [{"id": "a", "smiles": "CCN", "note": "fixed"}], library="x", replace=True)
    assert sql("SELECT smiles, properties FROM molclust.compounds") == [("CCN", {"value": values[-1], "note": "fixed"})]
    assert sql(SELECT_RECORDS) == [*(("assay.csv", value) for value in values), ("python", None)]
    assert sql("SELECT properties FROM molclust.compound WHERE smiles = 'CCO'") == [({"value": values[-1]},)]


@pytest.mark.parametrize("seed", range(6))
def test_random_imports_with_replace_match_reference_model(import_rows, sql, row_versions, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(record_batches, "MAX_CHUNK_RECORDS", (1, 3, 1000)[seed % 3])
    expected_compounds = {}
    expected_loads = {}
    expected_records = Counter()
    for _ in range(7):
        name = rng.choice(["one.csv", "two.csv"])
        rows = [(rng.choice("abc"), rng.choice(["CCO", "CCO", "CCN"]), rng.randrange(3)) for _ in range(7)]
        lines = [",".join(map(str, row)) for row in rows]
        values_by_id = defaultdict(list)
        for compound_id, smiles, value in rows:
            expected_compounds[compound_id] = (compound_id, smiles, value)
            values_by_id[compound_id].append(value)
        expected_loads |= {compound_id: sorted(values) for compound_id, values in values_by_id.items()}
        expected_records |= Counter((compound_id, name, value) for compound_id, _, value in rows)

        summary = import_rows(name, *lines, replace=True)

        assert summary.added + summary.unchanged + summary.replaced == len(rows)
        actual_compounds = sql("SELECT compound, smiles, properties->'value' FROM molclust.compounds")
        assert sorted(actual_compounds) == sorted(expected_compounds.values())
        assert dict(sql(SELECT_LATEST_LOADS)) == expected_loads
        assert Counter(sql("SELECT compound, source, properties->'value' FROM molclust.records")) == expected_records
        initial_row_versions = row_versions()
        import_rows(name, *lines, replace=True)
        assert row_versions() == initial_row_versions
