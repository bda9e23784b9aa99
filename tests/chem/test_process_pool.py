import os
import signal
import subprocess
import sys
import time
from itertools import combinations

import psutil
import pytest
from rdkit import Chem

from molclustdb.chem import process_pool
from molclustdb.chem.fingerprints import fingerprint_structure
from molclustdb.chem.record_processing import fingerprint_records
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.db.queries.libraries import get_library
from molclustdb.errors import InputError
from molclustdb.formats.records import Record, RecordSource
from molclustdb.operations.compounds.fingerprint_backfill import ensure_fingerprints
from molclustdb.operations.compounds.register import register_compounds


def create_source(*smiles):
    return RecordSource("test", "smiles", (Record(number, None, text, {}) for number, text in enumerate(smiles, 1)))


def create_complete_graph_smiles():
    """Return a complete graph of 14 atoms, whose paths the RDKit fingerprint cannot enumerate in time."""
    molecule = Chem.RWMol(Chem.MolFromSmiles(".".join(["[Fe]"] * 14)))
    for pair in combinations(range(14), 2):
        molecule.AddBond(*pair, Chem.BondType.SINGLE)
    return Chem.MolToSmiles(molecule, canonical=False)


def test_chunks_are_returned_in_input_order():
    smiles = ["C" * (number % 30) + "O" if number % 700 else "C1C" for number in range(3500)]
    chunks = list(fingerprint_records(create_source(*smiles), Fingerprint(), threads=2))
    rows = [row for chunk in chunks for row in zip(*chunk, strict=True)]
    assert len(chunks) > 2
    assert [record.structure for record, _, _ in rows] == smiles
    for record, packed, reason in rows:
        assert (reason is None) == (record.structure != "C1C")
        expected = bytes(256) if reason else fingerprint_structure(record.structure, "smiles", Fingerprint())
        assert packed.tobytes() == expected


def test_structures_are_refused_for_an_fps_fingerprint():
    with pytest.raises(InputError, match="FPS"):
        next(fingerprint_records(create_source("C"), Fingerprint("fps:x", 8)))


def test_timeout_rejects_only_the_hanging_record(monkeypatch):
    monkeypatch.setattr(process_pool, "ITEM_TIMEOUT_SECONDS", 1.0)
    ((_, packed, reasons),) = fingerprint_records(
        create_source("CCO", create_complete_graph_smiles(), "CCN"), Fingerprint("rdkit")
    )
    assert reasons[0] is reasons[2] is None
    assert "more than" in reasons[1]
    assert packed.any(axis=1).tolist() == [True, False, True]


def test_backfill_timeout_stores_an_empty_fingerprint(store, sql, monkeypatch, caplog):
    register_compounds(store, {"a": "CCO", "cage": create_complete_graph_smiles()}, library="x")
    with store.open_transaction() as session:
        library = get_library(session, "x")
    monkeypatch.setattr(process_pool, "ITEM_TIMEOUT_SECONDS", 0.5)
    caplog.set_level("INFO", "molclustdb")
    recipe_id = ensure_fingerprints(store, [library], Fingerprint("rdkit"))
    query = "SELECT popcount > 0 FROM molclust.fingerprint WHERE recipe_id = %s ORDER BY compound_key"
    assert sql(query, recipe_id) == [(True,), (False,)]
    assert "'cage' in x has an empty" in caplog.text


def test_timeout_does_not_count_time_without_cpu(monkeypatch):
    monkeypatch.setattr(process_pool, "ITEM_TIMEOUT_SECONDS", 0.2)
    with process_pool.ProcessPool(1) as pool:
        assert pool.map_items("time:sleep", [0.6]) == ([None], {})


def test_blocked_call_ends_at_the_wall_clock_limit(monkeypatch):
    with process_pool.ProcessPool(1) as pool:
        monkeypatch.setattr(process_pool, "ITEM_TIMEOUT_SECONDS", 0.02)
        _, errors = pool.map_items("time:sleep", [600])
    assert "more than" in errors[0]


def test_crash_fails_only_the_crashing_item():
    with process_pool.ProcessPool(1) as pool:
        _, errors = pool.map_items("signal:raise_signal", [signal.SIGCONT, signal.SIGSEGV, signal.SIGCONT])
        assert errors == {1: "RDKit crashed on the structure"}
        assert pool.map_items("builtins:abs", [-1]) == ([1], {})


@pytest.mark.parametrize(
    ("task", "item", "cause"),
    [
        ("molclustdb.chem.no_such_module:run", "CCO", "no_such_module"),
        ("molclustdb.chem.parsing:no_such_function", "CCO", "no_such_function"),
        ("importlib:import_module", "no_such_dependency", "No module named 'no_such_dependency'"),
        ("builtins:divmod", 1, "TypeError"),
        ("signal:raise_signal", signal.SIGKILL, "killed by SIGKILL"),
        ("signal:raise_signal", signal.SIGTERM, "killed by SIGTERM"),
        ("os:_exit", 1, "exit status 1"),
    ],
)
def test_process_failure_raises_with_its_cause(task, item, cause):
    with process_pool.ProcessPool(1) as pool:
        with pytest.raises(process_pool.ProcessError, match=cause):
            pool.map_items(task, [item])
        assert pool.map_items("builtins:abs", [-1]) == ([1], {})


def test_broken_rdkit_installation_raises_with_its_cause(tmp_path, monkeypatch):
    (tmp_path / "rdkit.py").write_text("raise ImportError('libXrender.so.1 is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    process_pool._terminate_spare_processes()
    with process_pool.ProcessPool(1) as pool, pytest.raises(process_pool.ProcessError, match="libXrender"):
        pool.map_items("builtins:abs", [-1])


def test_open_pools_share_an_idle_process():
    with process_pool.ProcessPool(1) as outer_pool, process_pool.ProcessPool(1) as inner_pool:
        outer_result = outer_pool.map_items("operator:call", [os.getpid])
        assert inner_pool.map_items("operator:call", [os.getpid]) == outer_result


def test_spare_process_has_imported_the_preloaded_module():
    process_pool._terminate_spare_processes()
    process_pool.start_spare_process("colorsys")
    with process_pool.ProcessPool(1) as pool:
        assert pool.map_items("sys:modules.__contains__", ["colorsys", "this"]) == ([True, False], {})


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_killed_import_leaves_no_child_process_and_no_library(url, sql):
    script = f"""
import itertools
from molclustdb.db.store import Store
from molclustdb.operations.compounds.register import register_compounds
pairs = ((number, "CCO") for number in itertools.count())
register_compounds(Store({url!r}), pairs, library="endless", fingerprint="fcfp4", threads=2)
"""
    with subprocess.Popen([sys.executable, "-"], stdin=subprocess.PIPE, text=True) as parent:
        try:
            parent.stdin.write(script)
            parent.stdin.close()
            wait_until(lambda: sql("SELECT pg_relation_size('molclust.fingerprint')") != [(0,)])
            children = psutil.Process(parent.pid).children()
            assert len(children) == 2
            assert not any(child.net_connections("all") for child in children)
        finally:
            os.kill(parent.pid, signal.SIGKILL)
    wait_until(lambda: all(map(has_exited, children)))
    assert sql("SELECT (SELECT count(*) FROM molclust.library), count(*) FROM molclust.compound") == [(0, 0)]
