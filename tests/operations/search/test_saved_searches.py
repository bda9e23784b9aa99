"""Saved searches, evaluated in this process. `tests/faults/test_saved_searches.py` uses a worker process."""

import json
import random

import psycopg
import pytest

from molclustdb.connection import Connection
from molclustdb.errors import InputError, NotFoundError, UsageError
from molclustdb.operations.search import saved_evaluation
from molclustdb.parameter_names import use_parameter_formatter
from molclustdb.worker.service import run_worker

COMPOUNDS = {"acid": "OC(=O)c1ccccc1", "salt": "[Na+].[O-]C(=O)c1ccccc1", "pyridine": "Cc1ccncc1", "hexanol": "CCCCCCO"}
CORES = ["OC(=O)c1ccccc1", "c1ccncc1", "OC(=O)C1CCCCC1", "[Na+].[O-]C(=O)c1ccccc1"]
SUBSTITUENTS = ["", "C", "CC", "Cl", "N", "CCO"]


@pytest.fixture
def db(owner):
    connection = Connection(owner)
    connection.register(COMPOUNDS, library="stock", threads=1)
    return connection


def run_iteration(db):
    run_worker(db.store, once=True, threads=1)


def fetch_hits(db, name, column="compound"):
    query = f"SELECT compound, {column} AS value FROM molclust.search_hits WHERE search = %s"
    return {row["compound"]: row["value"] for row in db.sql(query, [name])}


def fetch_statuses(db):
    return {row["search"]: row["status"] for row in db.status().searches}


def test_hits_equal_those_of_a_new_search_after_each_change(db):
    libraries = ["stock", "vendor"]
    db.register({"offer": "OC(=O)c1ccccc1F"}, library="vendor", threads=1)
    query = COMPOUNDS["acid"]
    limits_by_name = {"top": {"top": 3}, "threshold": {"similarity": 0.3}, "both": {"top": 2, "similarity": 0.2}}
    for name, limits in limits_by_name.items():
        db.save_search(name, query, library=libraries, **limits)
    db.save_search("same", query, library=libraries, exact=True)
    db.save_search("acids", smarts="C(=O)[OH]", library=libraries)
    generator = random.Random(1)
    for step in range(3):
        library = libraries[step % 2]
        withdrawn_id, replaced_id = ("salt", "acid") if step == 0 else (f"{step - 1}-0", f"{step - 1}-1")
        changed_library = libraries[max(step - 1, 0) % 2]
        if step != 1:  # one step only adds compounds, so that `top` merges them with its stored hits
            db.withdraw(changed_library, withdrawn_id)
            db.register({replaced_id: "OC(=O)c1ccccc1I"}, library=changed_library, replace=True, threads=1)
        for index in range(6):
            smiles = generator.choice(CORES) + generator.choice(SUBSTITUENTS)
            db.sql("SELECT molclust.register(%s, %s, %s)", [library, f"{step}-{index}", smiles])
        assert set(fetch_statuses(db).values()) == {"outdated"}
        run_iteration(db)
        assert set(fetch_statuses(db).values()) == {"current"}
        for name, limits in limits_by_name.items():
            hits = db.search(query, library=libraries, warm=False, **limits)
            assert fetch_hits(db, name, "similarity") == {hit["compound"]: hit["similarity"] for hit in hits} != {}
        matches = db.search_exact(query, library=libraries)
        assert fetch_hits(db, "same", "match") == {hit["compound"]: hit["match"] for hit in matches}
        acids = db.search_substructure(smarts="C(=O)[OH]", library=libraries, warm=False)
        assert set(fetch_hits(db, "acids")) == set(acids["compound"])
        assert db.sql("SELECT hits FROM molclust.searches WHERE search = 'acids'") == [{"hits": len(acids)}]


@pytest.mark.parametrize("query", [{"smarts": "C(=O)[OH]"}, {"smiles": COMPOUNDS["acid"], "similarity": 0.4}])
def test_only_new_compounds_are_tested_until_the_installation_changes(db, monkeypatch, query):
    db.save_search("acids", library="stock", **query)
    db.sql("DELETE FROM molclust.search_hit")  # only an evaluation of all compounds restores these rows
    db.register({"new": "OC(=O)c1ccccc1"}, library="stock", threads=1)
    run_iteration(db)
    assert set(fetch_hits(db, "acids")) == {"new"}
    db.sql("UPDATE molclust.search SET version = 'an earlier RDKit'")
    run_iteration(db)
    assert set(fetch_hits(db, "acids")) == {"acid", "salt", "new"}
    monkeypatch.setattr(saved_evaluation.SearchEvaluation, "compute_changes", None)
    run_iteration(db)
    assert fetch_statuses(db) == {"acids": "current"}


def test_search_of_a_dropped_library_fails_until_it_is_imported_again(db):
    db.register({"offer": "OC(=O)CC"}, library="vendor", threads=1)
    db.save_search("acids", substructure="C(=O)O", library=["stock", "vendor"])
    db.drop("library", "vendor")
    assert db.sql("SELECT status, hits FROM molclust.searches") == [{"status": "outdated", "hits": 2}]
    run_iteration(db)
    assert (fetch_statuses(db), fetch_hits(db, "acids")) == ({"acids": "failed"}, {})
    assert "no library named 'vendor'" in db.status().warnings[0]
    db.register({"later": "OC(=O)CCC"}, library="vendor", threads=1)
    run_iteration(db)
    assert set(fetch_hits(db, "acids")) == {"acid", "salt", "later"}


def test_only_a_valid_search_replaces_one_of_the_same_name(db):
    assert db.save_search("query", substructure="C(=O)O", library="stock").hits == 2
    with pytest.raises(InputError, match=r"C1CC"):
        db.save_search("query", "C1CC", library="stock")
    with pytest.raises(UsageError, match="`top` does not apply"):
        db.save_search("query", smarts="n", library="stock", top=3)
    with pytest.raises(UsageError, match="exactly one"):
        db.save_search("query", "CCO", smarts="n", library="stock")
    assert set(fetch_hits(db, "query")) == {"acid", "salt"}
    db.save_search("query", compound="pyridine", library="stock", top=1)
    assert fetch_hits(db, "query", "similarity") == {"pyridine": 1}
    db.drop("search", "query")
    assert db.sql("SELECT search_id FROM molclust.search UNION ALL SELECT search_id FROM molclust.search_hit") == []
    with pytest.raises(NotFoundError, match="no search named 'query'"):
        db.drop("search", "query")


def test_invalid_searches_fail_alone_and_are_never_executed_as_sql(db):
    db.sql(
        """SELECT molclust.request_search('invalid', 'stock', 'C''); DROP TABLE molclust.search; --'),
                  molclust.request_search('unstored', 'stock', 'CCO', fingerprint => 'maccs'),
                  molclust.request_search('valid', ARRAY['stock'], smarts => 'n')"""
    )
    assert set(fetch_statuses(db).values()) == {"pending"}
    run_iteration(db)
    assert fetch_statuses(db) == {"invalid": "failed", "unstored": "failed", "valid": "current"}
    assert db.sql("SELECT kind FROM molclust.recipe") == [{"kind": "ecfp4"}]
    db.search("CCO", library="stock", fingerprint="maccs", warm=False)
    db.sql("SELECT molclust.request_search('unstored', 'stock', 'CCO', fingerprint => 'maccs')")
    run_iteration(db)
    assert fetch_statuses(db)["unstored"] == "current"


def test_errors_of_the_worker_name_the_sql_parameters(db):
    db.sql(
        """SELECT molclust.request_search('a', 'stock', substructure => '[#6;R]'),
                  molclust.request_search('b', 'stock', smiles => '[#6;R]'),
                  molclust.request_search('c', 'stock', smiles => '[#6;R]', exact => true),
                  molclust.request_search('d', 'stock', smarts => 'n', timeout => 0.001)"""
    )
    with use_parameter_formatter(lambda name, value: f"--{name}"):
        run_iteration(db)
    errors = db.sql("SELECT error FROM molclust.searches ORDER BY search")["error"]
    assert all("`smarts`" in error and "--" not in error for error in errors), errors
    assert "raise `timeout`" in errors[-1]


@pytest.mark.parametrize("search_method", [Connection.search, Connection.search_exact])
def test_smarts_is_suggested_only_where_it_would_read_the_query(db, search_method):
    with pytest.raises(InputError, match=r"Cannot use '\[#6;R\]'.* takes as `smarts`"):
        search_method(db, "[#6;R]", library="stock")
    with pytest.raises(InputError, match="Cannot use 'C1CC'") as raised:
        search_method(db, "C1CC", library="stock")
    assert "SMARTS" not in str(raised.value)


def test_procedure_names_the_cause_of_each_refusal(db, sql, url):
    for arguments, expected_message in {
        "'q', 'stock', 'CCO'": "No worker is connected",
        "'q', 'unknown', 'CCO'": "no library named 'unknown'",
        "'q', NULL, 'CCO'": "no library named NULL",
        "' ', 'stock', 'CCO'": "needs a name",
        "'q', 'stock'": "exactly one",
        "'q', 'stock', 'CCO', smarts => 'n'": "exactly one",
        "'q', 'stock', 'CCO', min_similarity => 70": "from 0 to 1, got 70",
        "'q', 'stock', 'CCO', timeout => 'NaN'": "timeout must be",
        "'q', 'stock', smarts => 'n', top => 3": "top does not apply",
    }.items():
        with pytest.raises(psycopg.Error, match=expected_message):
            sql(f"CALL molclust.save_search({arguments})")
    with psycopg.connect(url) as connection, pytest.raises(psycopg.errors.ActiveSqlTransaction, match="autocommit"):
        connection.execute("CALL molclust.save_search('q', 'stock', 'CCO')")
    assert sql("TABLE molclust.searches") == []


def test_command_saves_the_search_that_it_prints(db, cli):
    arguments = "search", "--substructure", "C(=O)O", "--library", "stock", "--save", "acids"
    assert "cannot be saved" in cli(*arguments, "--where", "heavy_atoms > 1", status=2).stderr
    hits = json.loads(cli(*arguments, "--json").stdout)
    assert {hit["compound"] for hit in hits} == set(fetch_hits(db, "acids")) == {"acid", "salt"}
