"""Search and assignment on connections that cannot write: a reader role, and a read-only database."""

import logging

import psycopg
import pytest
from psycopg import sql

import molclustdb
from molclustdb.errors import DatabaseError


@pytest.fixture
def owner(url):
    with molclustdb.connect(url) as connection:
        connection.register({"a": "CCCCCCO", "b": "c1ccccc1"}, library="lib")
        connection.cluster("lib")
        yield connection


@pytest.fixture
def reader(owner, new_role):
    role, role_url = new_role()
    owner.grant(role, "reader")
    with molclustdb.connect(role_url) as connection:
        yield connection


@pytest.fixture
def read_only_admin(url, owner, new_role):
    """A connection that has all privileges, but whose transactions are all read-only, as on a standby server."""
    role, role_url = new_role()
    owner.grant(role, "admin")
    with psycopg.connect(url, autocommit=True) as client:
        client.execute(sql.SQL("ALTER ROLE {} SET default_transaction_read_only = on").format(sql.Identifier(role)))
    with molclustdb.connect(role_url) as connection:
        yield connection


@pytest.fixture(params=["reader", "read_only_admin"])
def read_only_db(request):
    return request.getfixturevalue(request.param)


def test_results_equal_those_of_the_owner(owner, read_only_db, tmp_path):
    query_file = tmp_path / "queries.smi"
    query_file.write_text("CCO ethanol\nCc1ccccc1 toluene\n")
    for warm in (False, True):
        assert read_only_db.search("CCO", library="lib", warm=warm)["compound"] == ["a"]
        for queries in ({"smiles": "CCO"}, {"compound": ["a", "b"]}, {"file": query_file}):
            assert read_only_db.search(library="lib", warm=warm, **queries) == owner.search(library="lib", **queries)
        assert read_only_db.assign("lib", "CCCCCCCO", warm=warm)["outcome"] == ["joins"]


def test_queued_changes_are_skipped_until_a_writer_applies_them(owner, read_only_db, caplog):
    caplog.set_level(logging.INFO, "molclustdb")
    assert read_only_db.search("CCO", library="lib")["compound"] == ["a"]
    owner.sql("SELECT molclust.register('lib', 'c', 'CCO')")
    for _ in range(2):
        assert read_only_db.search("CCO", library="lib")["compound"] == ["a"]
    assert caplog.text.count("queued in SQL") == 1
    owner.cluster("lib")
    assert read_only_db.search("CCO", library="lib")["compound"] == ["c", "a"]


def test_missing_fingerprints_raise_until_a_writer_stores_them(owner, read_only_db):
    with pytest.raises(DatabaseError, match=r"lib \(maccs, 167 bits\) are not all stored.*read-only"):
        read_only_db.search("CCO", library="lib", fingerprint="maccs")
    expected = owner.search("CCO", library="lib", fingerprint="maccs")
    assert read_only_db.search("CCO", library="lib", fingerprint="maccs") == expected != []


def test_reader_can_read_but_not_create_picks_and_splits(owner, reader):
    owner.pick("plate", clustering="lib", count=2)
    owner.split("folds", clustering="lib", folds=2)
    assert (reader.picks("plate"), reader.splits("folds")) == (owner.picks("plate"), owner.splits("folds"))
    assert len(reader.sql("SELECT * FROM molclust.similar_to('lib', 'a'), molclust.cluster_mates('lib', 'a')")) == 1
    with pytest.raises(DatabaseError, match="db grant"):
        reader.pick("other", clustering="lib", count=1)
    with pytest.raises(DatabaseError, match="db grant"):
        reader.split("other", clustering="lib", folds=2)
