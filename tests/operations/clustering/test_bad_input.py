import os
import subprocess
import sys

import numpy as np
import pytest

from molclustdb.errors import ConflictError, NotFoundError, UsageError
from molclustdb.operations.selection import pick


def test_invalid_names_are_rejected_by_every_operation(clustered_db, tmp_path):
    calls = [
        clustered_db.cluster,
        clustered_db.verify,
        clustered_db.runs,
        clustered_db.clusters,
        clustered_db.members,
        clustered_db.lineage,
        clustered_db.schedule,
        clustered_db.compounds,
        clustered_db.rejects,
        clustered_db.picks,
        clustered_db.splits,
        clustered_db.chemotypes,
        clustered_db.tune,
        *(lambda name, kind=kind: clustered_db.drop(kind, name) for kind in ("library", "clustering", "pick", "split")),
        lambda name: clustered_db.cluster("other", library=[name]),
        lambda name: clustered_db.withdraw(name, "N1"),
        lambda name: clustered_db.diff(name, 1, 1),
        lambda name: clustered_db.rollback(name, 1),
        lambda name: clustered_db.prune(name, keep=1),
        lambda name: clustered_db.split("parts", clustering=name),
        lambda name: clustered_db.report(name, out=tmp_path / "report.html"),
        lambda name: clustered_db.export(tmp_path / "out.csv", clustering=name),
        lambda name: clustered_db.export(tmp_path / "out.csv", library=name),
    ]
    for call in calls:
        for name in ("a\0b", "\udcff", "", 7, b"lib"):
            with pytest.raises((UsageError, NotFoundError)):
                call(name)


def test_options_of_wrong_type_or_range_are_rejected(clustered_db):
    for options in (
        {"bits": "512"},
        {"bits": 512.5},
        {"fingerprint": 4},
        {"as_drawn": "false"},
        {"where": True},
        {"classic": "no"},
        {"rebuild": "no"},
        {"similarity": 10**400},
        {"recluster": 10**30},
        {"library": 7},
        {"threads": 10**30},
        {"dask": ""},
        {"memory": True},
    ):
        with pytest.raises(UsageError):
            clustered_db.cluster("other", **{"library": "lib", **options})
    for options in ({"run": "last"}, {"threads": "2"}):
        with pytest.raises(UsageError):
            clustered_db.verify("lib", **options)
    with pytest.raises(UsageError, match="replace"):
        clustered_db.pick("plate", clustering="lib", count=1, replace="no")
    with pytest.raises(UsageError, match="`memory`"):
        clustered_db.worker(once=True, memory="lots")


def test_numpy_scalars_are_accepted_as_options(clustered_db):
    settings = clustered_db.cluster(
        "lib", bits=np.int64(2048), as_drawn=np.False_, classic=np.True_, rebuild=True
    ).settings
    assert (settings["bits"], settings["as_drawn"], settings["classic"]) == (2048, False, True)


def test_unknown_library_is_not_recorded_as_failed_run(clustered_db):
    with pytest.raises(NotFoundError):
        clustered_db.cluster("lib", library="lbi", rebuild=True)
    assert len(clustered_db.runs("lib")) == 1 and not clustered_db.status().warnings


def test_sigmas_beyond_threshold_bounds_log_a_note(clustered_db, caplog):
    with caplog.at_level("INFO", "molclustdb"):
        assert clustered_db.cluster("lib", sigmas=20, rebuild=True).similarity == 0.6
    assert "stops at 0.6" in caplog.text


def test_maxmin_logs_a_note_when_picks_repeat_avoided_fingerprints(clustered_db, caplog):
    clustered_db.register([("owned", "C" * 20)], library="lib")
    clustered_db.register([("C21", "C" * 21), ("C22", "C" * 22), ("new", "F[Te](F)(F)(F)(F)F")], library="vendor")
    with caplog.at_level("INFO", "molclustdb"):
        picks = clustered_db.pick("order", library="vendor", avoid="lib", count=3)
    assert picks[0]["compound"] == "new" and "The last 2 picks repeat" in caplog.text


def test_pick_is_not_stored_if_library_is_dropped_concurrently(db, nci_compounds, monkeypatch):
    db.register(nci_compounds[:20], library="lib")
    select_compounds = pick._select_compounds
    monkeypatch.setattr(
        pick, "_select_compounds", lambda *arguments: (select_compounds(*arguments), db.drop("library", "lib"))[0]
    )
    with pytest.raises(ConflictError, match="dropped meanwhile"):
        db.pick("plate", library="lib", count=5)
    assert not db.status().picks


def test_output_file_cannot_overwrite_query_file(clustered_db, tmp_path):
    file = tmp_path / "vendor.csv"
    file.write_text("id,smiles\nV1,CCO\n")
    with pytest.raises(UsageError, match="overwrite"):
        clustered_db.assign("lib", file=file, out=file)
    assert file.read_text() == "id,smiles\nV1,CCO\n"


def test_unwritable_stdout_gives_no_traceback():
    def run_with_stdout(descriptor):
        command = [sys.executable, "-m", "molclustdb", "--version"]
        environment = {**os.environ, "PYTHONUNBUFFERED": ""}
        process = subprocess.run(command, stdout=descriptor, stderr=subprocess.PIPE, text=True, env=environment)
        os.close(descriptor)
        assert process.returncode == 1
        return process.stderr.splitlines()

    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    assert run_with_stdout(write_descriptor) == []
    (line,) = run_with_stdout(os.open(os.devnull, os.O_RDONLY))
    assert line.startswith("Error:")
