"""Conditions that name properties and computed columns directly."""

import logging

import pytest

import molclustdb
from molclustdb.db.queries.compound_keys import fetch_compound_labels, read_keys_by_outcome
from molclustdb.db.queries.libraries import get_library
from molclustdb.errors import InputError
from molclustdb.operations.compounds.conditions import prepare_condition, read_matching_keys
from tests.conftest import create_temporary_database

ASSAY_CSV = """id,smiles,pIC50,IC50 (nM),outcome,in stock,flag,sold,batch,Ki,KI,% effect,heavy_atoms,µM,bound
a,CC(=O)Oc1ccccc1C(=O)O,7.5,<4,active,true,1,yes,7,1,9,80,0,1,<1
b,Cn1c(=O)c2c(ncn2C)n(C)c1=O,6,900,inactive,false,0,no,B12,2,8,10,0,2,>10
c,O=C1C=CC(=O)C=C1,9,n.d.,pIC50 > 7,,,,007,3,7,,0,3,
d,CCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCO,8,5,,TRUE,1,Yes,,4,6,,0,4,
d,CCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCO,8,6,,,,,,,,,,,
d,CCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCCO,2,9000,,,,,,,,,,,
e,Cc1ccccc1,,,,,,,,,,,,,
"""


@pytest.fixture(scope="module")
def db(server_url, tmp_path_factory):
    path = tmp_path_factory.mktemp("conditions") / "assay.csv"
    path.write_text(ASSAY_CSV, encoding="utf-8")
    with create_temporary_database(server_url) as url, molclustdb.connect(url) as connection:
        connection.import_files(path, id_column="id", threads=1)
        connection.sql("CREATE TABLE own AS SELECT 'b' AS id, 1 AS qed, 99 AS pic50")
        yield connection


def select_ids(db, where, library_names=("assay",)):
    with db.store.open_autocommit_session() as session:
        libraries = [get_library(session, name) for name in library_names]
        return "".join(fetch_compound_labels(session, read_matching_keys(db.store, libraries, where)))


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("pIC50 > 7", "acd"),
        ('PIC50 > 7 and "pic50" < 9', "ad"),
        ("NOT pIC50 > 7", "b"),
        ("pIC50 IS NULL", "e"),
        ("compounds.pIC50 BETWEEN 6 AND 7.5", "ab"),
        ("abs(pIC50 - Ki) = 4", "bd"),
        ('"IC50 (nM)" <= 6', "ad"),
        ("\"ic50 (nm)\" = '<4'", "a"),
        ("bound < 5", "a"),
        ('"% effect" > 50', "a"),
        ("µM = 2 AND 'µ' <> '' AND µM > 1", "b"),
        ("outcome = 'active'", "a"),
        ("upper(Outcome) LIKE '%ACTIVE'", "ab"),
        ("outcome = 'pIC50 > 7' -- unknown_name", "c"),
        ("outcome IN ($$pIC50 > 7$$, E'it\\'s mw') /* mw */", "c"),
        ('"in stock"', "ad"),
        ('NOT "in stock"', "b"),
        ('"in stock" = 1', "ad"),
        ("flag AND sold", "ad"),
        ("flag = 0 AND flag = false AND sold = 'no'", "b"),
        ("batch = '007'", "c"),
        ("'B12' = batch", "b"),
        ("Ki < 2 OR KI < 7", "ad"),
        ("\"SMILES\" = 'Cc1ccccc1'", "e"),
        # The released forms. A column of the view, or of a subquery, takes precedence.
        ("heavy_atoms > 30 AND NOT is_peptide", "d"),
        ("(properties ->> 'pIC50')::float > 7", "ac"),
        ("properties ? 'outcome' AND compounds.compound LIKE 'a%'", "a"),
        ("compound IN (SELECT id FROM own WHERE qed = 1 AND pIC50 = 99)", "b"),
        ("molclust.to_number(properties -> 'IC50 (nM)') = 4", "a"),
    ],
)
def test_condition_selects_the_expected_compounds(db, where, expected):
    assert select_ids(db, where) == expected


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("pIC5 > 7", r"named 'pIC5'. Properties: .*\"IC50 \(nM\)\".*pIC50.* Columns: .*is_peptide.* Computed .*mw"),
        ("outcome = active", "named 'active'.*single quotes"),
        ("descriptors.pIC50 > 7", "named 'descriptors.pIC50'"),
        ("ki > 1", "any of the properties KI, Ki"),
        ("in stock", "syntax error.*double quotes"),
        ("outcome > 5", "operator does not exist: text > integer"),
        ("NOT pIC50", "not true or false as a condition"),
        ("pIC50", "not true or false as a condition. Compare the value"),
        ("flag AND unknown_function(1)", "unknown_function"),
        ("other.pIC50 > 7", "missing FROM-clause"),
        ("true); SELECT (1", "multiple commands"),
        ("1 / 0 = 1", "failed: division by zero"),
        ("(properties ->> 'IC50 (nM)')::float < 10", "on the compound 'a' of assay: .*\"<4\".*to_number"),
        ("compound > 'b' AND (properties -> 'IC50 (nM)')::float < 10", "on the compound 'c' of assay: .*to_number"),
        ("1 / (Ki - 4) < 0", "on the compound 'd' of assay: division by zero"),
    ],
)
def test_error_names_the_cause(db, where, message):
    with pytest.raises(InputError, match=message):
        select_ids(db, where)


def test_number_of_references_is_limited(db, monkeypatch):
    monkeypatch.setattr("molclustdb.db.queries.conditions.MAX_NAME_REFERENCES", 2)
    with pytest.raises(InputError, match="over 2 times"):
        select_ids(db, "Ki = 1 OR Ki = 2 OR Ki = 3")


def test_compiled_condition_is_true_false_or_null(db):
    with db.store.open_autocommit_session() as session:
        libraries = [get_library(session, "assay")]
    condition = prepare_condition(db.store, libraries, '"IC50 (nM)" < 10')
    with db.store.open_user_sql_transaction() as session:
        keys = read_keys_by_outcome(session, libraries, condition)
        assert [fetch_compound_labels(session, part) for part in keys] == [["a", "d"], ["b"]]


def test_every_command_accepts_direct_names(db):
    assert db.cluster("potent", library="assay", where="pIC50 > 7").compounds == 3
    assert db.pick("stock", clustering="potent", count=9, where='"in stock"')["compound"] in (["a", "d"], ["d", "a"])
    db.split("parts", clustering="potent", fractions="0.5,0.5", where="Ki < 4")
    assert sorted(db.splits("parts")["compound"]) == ["a", "c"]


def test_condition_computes_only_the_sets_that_it_names(db):
    def list_sets():
        return db.sql("SELECT name FROM molclust.computed_properties WHERE library = 'assay' ORDER BY 1")["name"]

    assert select_ids(db, "outcome <> 'mw' AND compound IN (SELECT id FROM own WHERE qed = 1)") == "b"
    assert list_sets() == []
    assert select_ids(db, "MW < 450 AND pIC50 > 5 AND NOT has_alert") == "b"
    assert list_sets() == ["alerts", "descriptors"]
    assert select_ids(db, "is_pains OR scaffold = ''") == "cd"
    assert select_ids(db, "compound IN (SELECT compound FROM molclust.identifiers WHERE inchikey ~ '^BSYNRY')") == "a"


def test_property_with_the_name_of_a_computed_column(db, caplog):
    db.register([{"id": "x", "smiles": "CCO", "mw": 999, "logP": 5}], library="vendor", threads=1)
    with caplog.at_level(logging.INFO, "molclustdb"):
        assert select_ids(db, "mw = 999 AND logP = 5 AND logp < 0 AND descriptors.mw < 47", ["vendor"]) == "x"
    assert "mw means the property" in caplog.text
    assert "logp means the computed column" in caplog.text
    with pytest.raises(InputError, match=r'mw is ambiguous.*Write "mw" for the property, or descriptors\.mw'):
        select_ids(db, "mw > 0", ["assay", "vendor"])
    assert select_ids(db, '"mw" > 0 AND "logp" = 5', ["assay", "vendor"]) == "x"


def test_stored_condition_on_a_computed_column_applies_to_later_compounds(db):
    db.register({"a": "CCO", "b": "C" * 40}, library="growing", threads=1)
    assert db.cluster("growing", where="mw < 450").compounds == 1
    db.sql("SELECT molclust.register('growing', 'c', 'CCCO'), molclust.register('growing', 'd', repeat('C', 41))")
    db.cluster("growing")
    assert sorted(db.members("growing")["compound"]) == ["a", "c"]
