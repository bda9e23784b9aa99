import subprocess
import sys
from contextlib import closing

import pandas as pd
import polars as pl
import psycopg
import pytest
from psycopg import errors
from rdkit import Chem

from molclustdb.db.store import Store
from molclustdb.errors import DatabaseError, NotFoundError, UsageError
from molclustdb.operations.compounds.pending_changes import apply_pending_changes
from molclustdb.operations.compounds.register import register_compounds
from molclustdb.operations.compounds.withdraw import withdraw_compounds

SELECT_COMPOUNDS = "SELECT compound, smiles, properties FROM molclust.compounds ORDER BY compound_key"
COLUMNS = {"id": ["007", "b"], "smiles": ["CCO", "CCN"], "value": [1.5, None]}


def create_molecule(smiles, **properties):
    molecule = Chem.AddHs(Chem.MolFromSmiles(smiles))
    for name, value in properties.items():
        molecule.SetProp(name, value)
    return molecule


@pytest.mark.parametrize(
    "compounds",
    [
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS).set_index("id"),
        pd.DataFrame(COLUMNS).set_index("id").rename_axis(None),
        pd.DataFrame(
            {"id": COLUMNS["id"], "ROMol": [create_molecule("CCO"), create_molecule("CCN")], "value": COLUMNS["value"]}
        ),
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS).to_dicts(),
        [create_molecule("CCO", _Name="007", value="1.5"), create_molecule("CCN", _Name="b")],
    ],
)
def test_dataframes_dicts_and_molecules_are_registered(store, sql, compounds):
    register_compounds(store, compounds, library="x")
    assert sql(SELECT_COMPOUNDS) == [("007", "CCO", {"value": 1.5}), ("b", "CCN", {})]


def test_unstorable_values_do_not_abort_registration(store, sql):
    pairs = [(1, "CCO"), ("a\0b", "CCO"), ("x" * 5000, "CCO"), ("\ud800", "C"), ("e", None), ("f", "C\0"), ("g", 3)]
    summary = register_compounds(store, pairs, library="x")
    assert (summary.added, summary.rejected) == (1, 6)
    row = {"id": "h", "smiles": "C", "a\0": "b\0", "nan": float("nan"), "long": 10**30, "large": 1.2345678901234567e18}
    assert register_compounds(store, [row], library="x").added == 1
    assert register_compounds(store, [row], library="x").updated == 0
    assert sql(SELECT_COMPOUNDS)[1][2].keys() == {"a\ufffd", "long", "large"}
    assert register_compounds(store, ["CCO", "OCC"], library="x").derived_ids == 2
    assert register_compounds(store, [], library="empty").records == 0
    with pytest.raises(UsageError):
        register_compounds(store, 3, library="x")


def test_withdraw_is_atomic(store, sql):
    register_compounds(store, {"a": "CCO", "b": "CCN"}, library="x")
    with pytest.raises(NotFoundError, match="'z'"):
        withdraw_compounds(store, "x", ["a", "z"])
    assert withdraw_compounds(store, "x", "a").withdrawn == 1
    assert register_compounds(store, {"a": "CCC"}, library="x").added == 1
    assert sql("SELECT name, withdrawn_revision FROM molclust.compound ORDER BY compound_key") == [
        ("a", 2), ("b", None), ("a", None)
    ]  # fmt: skip


def test_queue_is_applied_in_order(store, sql):
    sql(
        """SELECT molclust.register('x', 'a', 'CCO', '{"v": 1}'); SELECT molclust.register('x', 'bad', 'C1C');
           SELECT molclust.register('x', 'b', 'CCN'); SELECT molclust.withdraw('x', 'b');
           SELECT molclust.register('x', 'b', 'CCC'); SELECT molclust.register('x', 'b', 'CCS', replace => true);
           SELECT molclust.register('x', 'a', 'CCF'); SELECT molclust.register('x', 'a', 'OCC', '{"v": 2, "w": 3}');
           SELECT molclust.register('x', 'none', NULL); SELECT molclust.register('x', 'huge', 'C', '{"v": 1e999}');
           SELECT molclust.register('other', 'a', 'C')"""
    )
    apply_pending_changes(store, "x")
    assert sql(SELECT_COMPOUNDS) == [("a", "CCO", {"v": 2, "w": 3}), ("b", "CCS", {})]
    assert sql("SELECT compound FROM molclust.rejects ORDER BY record") == [("bad",), ("a",), ("none",), ("huge",)]
    assert sql("SELECT library FROM molclust.queued") == [("other",)]
    assert sql("SELECT revision, last_serial FROM molclust.library") == [(1, 4)]
    sql("""SELECT molclust.register('x', 'a', 'CCO', '{"v": 1}')""")
    apply_pending_changes(store, "x")
    assert sql(SELECT_COMPOUNDS)[0][2] == {"v": 1, "w": 3}


def test_read_only_session_skips_the_queue_only_on_request(store, sql, url, caplog):
    sql("SELECT molclust.register('x', 'a', 'CCO')")
    caplog.set_level("INFO", "molclustdb")
    ((database_name,),) = sql("SELECT current_database()")
    sql(f"ALTER DATABASE {database_name} SET default_transaction_read_only = on")
    with closing(Store(url)) as read_only_store:
        assert not apply_pending_changes(read_only_store, "x", skip_if_read_only=True)
        assert "x has changes queued in SQL (1)" in caplog.text
        with pytest.raises(DatabaseError, match="read-only"):
            apply_pending_changes(read_only_store, "x")
    sql(f"ALTER DATABASE {database_name} RESET default_transaction_read_only")
    assert apply_pending_changes(store, "x", skip_if_read_only=True)
    assert sql(SELECT_COMPOUNDS) == [("a", "CCO", {})]


def test_import_applies_queued_changes_first(store, sql):
    register_compounds(store, {"a": "CCO"}, library="stock")
    sql("SELECT molclust.withdraw('stock', 'a'), molclust.register('stock', 'b', 'CCN', replace => true)")
    register_compounds(store, {"a": "CCO", "b": "CCC"}, library="stock", replace=True)
    apply_pending_changes(store, "stock")
    assert sql("SELECT compound, smiles FROM molclust.compounds ORDER BY 1") == [("a", "CCO"), ("b", "CCC")]


def test_late_commit_is_applied_and_rolled_back_registration_is_not(store, sql, url):
    with psycopg.connect(url) as slow_client:
        slow_client.execute("SELECT molclust.register('x', 'never', 'C')")
        slow_client.rollback()
        slow_client.execute("SELECT molclust.register('x', 'slow', 'CCO')")
        sql("SELECT molclust.register('x', 'quick', 'CCN')")
        apply_pending_changes(store, "x")
    apply_pending_changes(store, "x")
    assert [row[0] for row in sql(SELECT_COMPOUNDS)] == ["quick", "slow"]


def test_sql_functions_raise_specific_sqlstates(store, sql):
    register_compounds(store, {"a": "CCO"}, library="x")
    sql("SELECT molclust.withdraw('x', 'a')")
    for call, error in {
        "withdraw('y', 'a')": errors.UndefinedObject,
        "withdraw('x', 'z')": errors.NoDataFound,
        "withdraw('x', 'a')": errors.NoDataFound,
        "register('x', NULL, 'C')": errors.NullValueNotAllowed,
        "register('', 'a', 'C')": errors.InvalidParameterValue,
        "register('x', repeat('a', 501), 'C')": errors.InvalidParameterValue,
        "register('x', 'a', 'C', '[1]')": errors.InvalidParameterValue,
        """register('x', 'a', 'C', '{"a": [1]}')""": errors.InvalidParameterValue,
    }.items():
        with pytest.raises(error):
            sql(f"SELECT molclust.{call}")


def test_changes_send_notifications(store, sql, url):
    with psycopg.connect(url, autocommit=True) as listener:
        listener.execute("LISTEN molclust")
        sql("SELECT molclust.register('x', 'a', 'C')")
        register_compounds(store, ["C"], library="y")
        assert [notification.payload for notification in listener.notifies(timeout=30, stop_after=2)] == ["x", "y"]


def test_up_to_date_library_needs_no_lock_write_or_rdkit(store, url, row_versions):
    register_compounds(store, ["CCO"], library="x")
    script = f"""
import sys, psutil
from molclustdb.db.queries.libraries import get_library
from molclustdb.db.store import Store
from molclustdb.operations.compounds.pending_changes import apply_pending_changes
store = Store({url!r})
apply_pending_changes(store, "x")
apply_pending_changes(store, "unknown")
assert "numpy" not in sys.modules
from molclustdb.operations.compounds.fingerprint_backfill import ensure_fingerprints
with store.open_transaction() as session:
    library = get_library(session, "x")
assert ensure_fingerprints(store, [library], library.fingerprint) == library.recipe_id
assert "rdkit" not in sys.modules and not psutil.Process().children()
"""
    initial_row_versions = row_versions()
    with psycopg.connect(url) as importer:
        importer.execute("SELECT FROM molclust.library, molclust.coverage FOR UPDATE")
        subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
    assert row_versions() == initial_row_versions
