"""Tests of reading result tables and pyarrow tables as records."""

from dataclasses import dataclass

import pandas as pd
import pyarrow as pa
import pytest

from molclustdb.chem.python_source import create_python_source
from molclustdb.errors import UsageError
from molclustdb.operations.admin.read_views import get_compounds
from molclustdb.operations.compounds.register import register_compounds
from molclustdb.results.table import Result, Table

MEMBERS = Table(
    ["cluster_id", "compound", "properties", "smiles", "parent_smiles"],
    [
        (1, "007", {"ID": "x1", "pIC50": 6.9, "cluster_id": "mine", "smiles": "CCCC"}, "CCO.Cl", "CCO"),
        (2, "'=b", {"ID": "x2", "batch": "12", "pIC50": ">10"}, "CCN", "CCN"),
        (2, "c", None, "CCS", "CCS"),
    ],
)


@dataclass(frozen=True)
class MembersResult(Result):
    name: str
    members: Table


def read_records(compounds, id_column=None, smiles_column=None):
    """Return the (id, structure, properties) of each record, and assert that none is rejected."""
    records = list(create_python_source(compounds, id_column, smiles_column).records)
    assert not any(record.rejection_reason for record in records)
    return [(record.compound_id, record.structure, record.properties) for record in records]


@pytest.mark.parametrize("compounds", [MEMBERS, MembersResult("hits", MEMBERS)], ids=["table", "result"])
def test_result_table_keeps_ids_and_property_types(compounds):
    conflicting_properties = {"property:cluster_id": "mine", "smiles": "CCCC"}
    assert read_records(compounds) == [
        (
            "007",
            "CCO.Cl",
            {"cluster_id": 1, "parent_smiles": "CCO", "ID": "x1", "pIC50": 6.9, **conflicting_properties},
        ),
        ("'=b", "CCN", {"cluster_id": 2, "parent_smiles": "CCN", "ID": "x2", "batch": "12", "pIC50": ">10"}),
        ("c", "CCS", {"cluster_id": 2, "parent_smiles": "CCS"}),
    ]


def test_result_table_columns_can_be_specified():
    records = read_records(MEMBERS, id_column="ID", smiles_column="parent_smiles")
    assert [record[:2] for record in records] == [("x1", "CCO"), ("x2", "CCN"), (None, "CCS")]
    with pytest.raises(UsageError, match="`id_column`"):
        read_records(MEMBERS, id_column="absent")


def test_cluster_table_is_read_as_its_medoids():
    clusters = Table(["cluster_id", "medoid", "medoid_smiles"], [(1, "ethanol", "CCO")])
    assert read_records(clusters) == [("ethanol", "CCO", {"cluster_id": 1})]


@pytest.mark.parametrize("create_table", [pa.table, pa.record_batch])
def test_arrow_table_gives_the_same_records_as_a_dataframe(create_table):
    row_count = 10_001  # more than one batch
    columns = {"ID": list(range(row_count)), "SMILES": ["CCO"] * row_count, "properties": ["text"] * row_count}
    assert read_records(create_table(columns)) == read_records(pd.DataFrame(columns))


def test_arrow_struct_of_properties_is_spread():
    table = pa.table({"compound": ["a", "b"], "smiles": ["CCO", "CCN"], "properties": [{"pIC50": 6.9}, {"count": 2}]})
    assert read_records(table) == [("a", "CCO", {"pIC50": 6.9}), ("b", "CCN", {"count": 2})]


def test_empty_tables_have_no_records():
    assert read_records(MEMBERS[:0]) == []
    assert read_records(pa.table({"smiles": pa.array([], pa.string())})) == []


def test_compounds_of_one_library_can_be_registered_in_another(store):
    frame = pd.DataFrame({"id": ["007", "b"], "smiles": ["CCO", "CCN"], "IC50": [2.5, ">10"], "batch": ["12", None]})
    register_compounds(store, compounds=frame, library="original")
    register_compounds(store, compounds=get_compounds(store, "original"), library="copy")
    assert [
        (row["compound"], row["smiles"], row["properties"]["IC50"], row["properties"].get("batch"))
        for row in get_compounds(store, "copy")
    ] == [("007", "CCO", 2.5, "12"), ("b", "CCN", ">10", None)]
