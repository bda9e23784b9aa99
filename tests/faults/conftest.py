import os
import subprocess
import sys

import pytest

from molclustdb.operations.clustering.cluster import run_clustering
from molclustdb.operations.compounds.register import register_compounds
from tests.support.registry import make_analogues


@pytest.fixture
def stock_store(owner):
    """A store with a library and a clustering called `stock`, connected as a role that owns only the schema."""
    register_compounds(owner, make_analogues(0, 40), library="stock")
    run_clustering(owner, "stock")
    return owner


@pytest.fixture
def start_worker(tmp_path):
    processes = []

    def start_process(store, *options):
        log_path = tmp_path / f"worker{len(processes)}.log"
        command = [sys.executable, "-m", "molclustdb", "worker", "--threads=1", *options]
        environment = {**os.environ, "MOLCLUSTDB_URL": store.url}
        with log_path.open("w") as file:
            process = subprocess.Popen(command, env=environment, stdout=file, stderr=file)
        process.log_path = log_path
        processes.append(process)
        return process

    yield start_process
    for process in processes:
        process.kill()
        process.wait()
        print(process.log_path.read_text())
        assert "Traceback" not in process.log_path.read_text()
