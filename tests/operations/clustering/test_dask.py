"""Runs on a real Dask scheduler and worker processes, on the loopback interface."""

import json
import logging
import os
import socket
import subprocess
import sys
import time
from unittest import mock

import pytest
from distributed import Client

import molclustdb
from molclustdb.errors import ResourceError
from molclustdb.operations.clustering import dask_backend


class DaskCluster:
    """A scheduler process and its worker processes, which all write to `log_path`."""

    def __init__(self, directory):
        self.directory = directory
        self.processes = []
        self.log_path = directory / "dask.log"
        scheduler_file = directory / "scheduler.json"
        self.scheduler = self._start_process("scheduler", "--port", 0, "--scheduler-file", scheduler_file)
        while not (scheduler_file.exists() and scheduler_file.read_text().endswith("}")):
            assert self.scheduler.poll() is None, self.log_path.read_text()
            time.sleep(0.05)
        self.address = json.loads(scheduler_file.read_text())["address"]

    def _start_process(self, program, *arguments, **environment):
        loopback_arguments = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *loopback_arguments, *map(str, arguments)]
        with self.log_path.open("a") as log:
            self.processes.append(
                subprocess.Popen(command, stderr=log, cwd=self.directory, env=os.environ | environment)
            )
        return self.processes[-1]

    def add_worker(self, **environment):
        worker = self._start_process("worker", self.address, "--no-nanny", "--nthreads", 1, **environment)
        with Client(self.address) as client:
            client.wait_for_workers(sum(process.poll() is None for process in self.processes) - 1, timeout=120)
        return worker


@pytest.fixture
def dask(tmp_path):
    cluster = DaskCluster(tmp_path)
    yield cluster
    for process in cluster.processes:
        process.kill()
        process.wait()


def run_on_phase(caplog, label, action):
    """Call `action` once, when a run logs the phase `label`. The returned list is empty after that."""
    pending_actions = [action]
    caplog.set_level(logging.DEBUG, "molclustdb")

    def check_record(record):
        if pending_actions and record.getMessage().startswith(label):
            pending_actions.pop()()
        return True

    caplog.handler.addFilter(check_record)
    return pending_actions


def test_result_equals_local_run_for_any_worker_count(clustered_db, dask, read_assignments, caplog, monkeypatch):
    first_worker = dask.add_worker()
    clustered_db.cluster("one", library="lib", dask=dask.address)
    dask.add_worker()
    clustered_db.cluster("two", library="lib", dask=dask.address)
    with monkeypatch.context() as patch:
        patch.setattr(dask_backend, "MAX_REPLICA_COUNT", 1)
        clustered_db.cluster("unreplicated", library="lib", dask=dask.address)
    assert read_assignments("unreplicated") == read_assignments("lib")
    assert read_assignments("one") == read_assignments("two") == read_assignments("lib")

    clustered_db.cluster("leiden", library="lib", method="leiden", dask=dask.address)
    clustered_db.cluster("local_leiden", library="lib", method="leiden")
    assert read_assignments("leiden") == read_assignments("local_leiden")

    options = {"library": "lib", "method": "butina", "fingerprint": "fcfp4"}
    pending_actions = run_on_phase(caplog, "Counting neighbours", first_worker.kill)
    clustered_db.cluster("survivor", **options, dask=dask.address)
    clustered_db.cluster("local", **options)
    assert not pending_actions and read_assignments("survivor") == read_assignments("local")

    run_on_phase(caplog, "Finding subclusters", dask.scheduler.kill)
    with pytest.raises(ResourceError, match="The Dask cluster failed"):
        clustered_db.cluster("lib", similarity=0.5, rebuild=True, dask=dask.address)
    assert read_assignments("lib") == read_assignments("one")


def test_worker_failure_hides_password_and_version_mismatch_is_rejected(clustered_db, dask, new_role, tmp_path):
    role, url = new_role()
    password = url.split("password=")[1].split("&")[0]
    clustered_db.grant(role, "admin")
    dask.add_worker()
    create_replicas = dask_backend.DaskWorkers.create_replicas

    def forbid_login_and_create_replicas(*arguments):
        clustered_db.sql(f"ALTER ROLE {role} NOLOGIN")
        return create_replicas(*arguments)

    with (
        mock.patch.object(dask_backend.DaskWorkers, "create_replicas", forbid_login_and_create_replicas),
        molclustdb.connect(url) as admin,
        pytest.raises(ResourceError, match="A Dask worker failed") as failure,
    ):
        admin.cluster("lib", rebuild=True, dask=dask.address)
    log = dask.log_path.read_text()
    assert "Compute Failed" in log and password not in log + str(failure.value)

    metadata = tmp_path / "old" / "molclustdb-0.0.1.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text("Name: molclustdb\nVersion: 0.0.1\n")
    dask.add_worker(PYTHONPATH=str(tmp_path / "old"))
    with pytest.raises(ResourceError, match=r"molclustdb 0\.0\.1.*same versions"):
        clustered_db.cluster("lib", rebuild=True, dask=dask.address)
    clustered_db.verify("lib")


def test_unreachable_scheduler_is_reported(clustered_db, monkeypatch):
    monkeypatch.setattr(dask_backend, "CONNECT_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as unused_socket, pytest.raises(ResourceError, match="Cannot reach a Dask scheduler"):
        unused_socket.bind(("127.0.0.1", 0))
        clustered_db.cluster("lib", rebuild=True, dask=f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}")
