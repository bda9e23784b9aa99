"""The thread limit, and the number of usable cores."""

import os
import subprocess
import sys

import pytest

import molclustdb
from molclustdb.chem.process_pool import ProcessPool
from molclustdb.config import threads


@pytest.mark.skipif(sys.platform != "linux", reason="needs cgroups")
@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/pod/job", {"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "max 100000"}, 3),
        ("3:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ("3:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_cpu_quota_limits_the_usable_cores(tmp_path, monkeypatch, membership, files, expected):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(threads, "CGROUP_DIRECTORY", tmp_path)
    monkeypatch.setattr(threads, "CGROUP_MEMBERSHIP_PATH", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16))
    assert threads.get_usable_core_count.__wrapped__() == expected


@pytest.mark.parametrize(
    "operation",
    [
        lambda db: db.worker(once=True, threads=1),
        lambda db: db.cluster("stock", threads=1),
        lambda db: db.search("CCO", library="stock", threads=1),
        lambda db: db.register(["CCN"], library="stock", threads=1),
    ],
    ids=["worker", "cluster", "search", "register"],
)
def test_threads_limits_queue_intake(url, sql, monkeypatch, operation):
    process_counts = set()
    monkeypatch.setattr(threads, "get_usable_core_count", lambda: 16)
    map_batches = ProcessPool.map_batches

    def record_process_count(pool, *arguments):
        process_counts.add(pool.process_count)
        return map_batches(pool, *arguments)

    monkeypatch.setattr(ProcessPool, "map_batches", record_process_count)
    sql("SELECT molclust.register('stock', 'a', 'CCO')")
    with molclustdb.connect(url) as db:
        operation(db)
    assert process_counts == {1}
    assert threads.get_thread_count() == 16


def test_threads_flag_limits_the_command_and_its_libraries():
    program = """
from molclustdb.cli.app import main
from molclustdb.config.threads import get_thread_count
from molclustdb.worker import service

def print_thread_counts(*arguments, **options):
    import pyarrow
    print(get_thread_count(), pyarrow.cpu_count())

service.run_worker = print_thread_counts
main()
"""
    output = subprocess.check_output([sys.executable, "-c", program, "worker", "--threads", "1"], text=True)
    assert output.split()[:2] == ["1", "1"]
