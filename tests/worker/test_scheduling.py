"""Schedules, run requests, and single iterations of the worker."""

import json
from datetime import UTC, datetime

import pytest

from molclustdb.db.queries import run_requests
from molclustdb.errors import ConflictError, DatabaseError, MolclustError, NotFoundError, UsageError
from molclustdb.operations.admin.schedule import compute_next_cron_time, configure_schedule
from molclustdb.operations.admin.user_sql import execute_sql
from molclustdb.operations.clustering.cluster import run_clustering
from molclustdb.operations.compounds.link import link_library
from molclustdb.operations.compounds.register import register_compounds
from molclustdb.worker.scheduler import Scheduler
from molclustdb.worker.service import run_worker

COMPOUNDS = {"a": "CCCCCCO", "b": "CCCCCCCO", "c": "c1ccc2ccccc2c1"}


@pytest.fixture
def stock(store):
    register_compounds(store, COMPOUNDS, library="stock")
    run_clustering(store, "stock")
    return store


def queue_compound(store, name):
    execute_sql(store, "SELECT molclust.register('stock', %s, 'CCCCN')", [name])


def get_run_kinds(store):
    return execute_sql(store, "SELECT kind FROM molclust.runs WHERE status = 'done' ORDER BY run_id").column("kind")


@pytest.mark.parametrize(
    ("cron", "start_time", "expected"),
    [
        ("0 2 * * *", "2026-01-10T12:00", "2026-01-11T01:00"),
        ("@daily", "2026-07-10T12:00", "2026-07-10T22:00"),
        ("30 2 * * *", "2026-03-28T12:00", "2026-03-29T01:00"),  # 02:30 is skipped that night
        ("30 2 * * *", "2026-10-25T00:30", "2026-10-26T01:30"),  # 02:30 occurs twice that night
        ("30 2 * * *", "2026-10-25T01:10", "2026-10-26T01:30"),
        ("15 30 2 * * *", "2026-03-28T12:00", "2026-03-29T01:00:15"),
        ("15 30 2 * * *", "2026-03-29T01:00:05", "2026-03-29T01:00:15"),
        ("15 30 2 * * *", "2026-10-25T00:30:15", "2026-10-26T01:30:15"),
        ("*/20 30 2 * * *", "2026-01-10T01:30:20", "2026-01-10T01:30:40"),
        ("15 * * * * *", "2026-10-25T00:59:15", "2026-10-25T01:00:15"),  # no fixed time, so both hours count
    ],
)
def test_cron_uses_the_local_time_of_its_zone(cron, start_time, expected):
    next_time = compute_next_cron_time(cron, "Europe/Zurich", datetime.fromisoformat(start_time).replace(tzinfo=UTC))
    assert next_time.astimezone(UTC) == datetime.fromisoformat(expected).replace(tzinfo=UTC)


def test_invalid_schedule_is_rejected_and_changes_nothing(stock):
    original_schedule = configure_schedule(stock, "stock", cron="0 2 * * *")
    for options in [
        {"cron": "61 * * * *"},
        {"cron": ""},
        {"cron": "nightly", "after": 5},
        {"refresh_cron": "0 0 30 2 *"},
        {"timezone": "../Mars"},
        {"after": -1},
        {"after": 5, "off": True},
    ]:
        with pytest.raises(UsageError):
            configure_schedule(stock, "stock", **options)
    with pytest.raises(NotFoundError):
        configure_schedule(stock, "stokc", after=5)
    assert configure_schedule(stock, "stock") == original_schedule


def test_omitted_options_keep_their_values(stock, cli):
    assert "No worker" in cli("schedule", "stock", "--cron", "0 2 * * *", "--timezone", "asia/tokyo").stderr
    output = json.loads(cli("schedule", "stock", "--after", 10, "--json").stdout)
    assert (output["cron"], output["after"], output["timezone"]) == ("0 2 * * *", 10, "Asia/Tokyo")
    assert "02:00:00 JST" in str(configure_schedule(stock, "stock"))
    changed = configure_schedule(stock, "stock", cron="off")
    assert (changed.cron, changed.next_update_at, changed.after) == (None, None, 10)
    execute_sql(stock, "SELECT molclust.request_run('stock')")
    configure_schedule(stock, "stock", off=True)
    assert execute_sql(stock, "TABLE molclust.schedules") == execute_sql(stock, "TABLE molclust.requests") == []


def test_missed_cron_times_cause_one_run(stock):
    configure_schedule(stock, "stock", cron="@yearly", refresh_cron="@yearly")
    queue_compound(stock, "d")
    assert run_worker(stock, once=True).runs == []
    assert execute_sql(stock, "TABLE molclust.backlog") == []
    for column, kind in (("next_update_at", "update"), ("next_refresh_at", "refresh")):
        queue_compound(stock, kind)
        execute_sql(stock, f"UPDATE molclust.schedule SET {column} = now() - interval '5 years'")
        configure_schedule(stock, "stock", cron="@yearly")
        assert len(run_worker(stock, once=True).runs) == 1
    queue_compound(stock, "e")
    assert run_worker(stock, once=True).runs == []
    assert get_run_kinds(stock) == ["build", "update", "refresh"]


def test_after_trigger_waits_for_the_change_count(stock):
    configure_schedule(stock, "stock", after=2)
    queue_compound(stock, "d")
    assert run_worker(stock, once=True).runs == []
    execute_sql(stock, "SELECT molclust.withdraw('stock', 'a')")
    assert len(run_worker(stock, once=True).runs) == 1
    assert sorted(execute_sql(stock, "TABLE molclust.members").column("compound")) == ["b", "c", "d"]


def test_queued_requests_share_one_run_of_the_highest_kind(stock):
    queue_compound(stock, "d")
    execute_sql(
        stock, "SELECT molclust.request_run('stock', kind) FROM unnest('{update,rebuild,refresh}'::text[]) kind"
    )
    run_worker(stock, once=True)
    assert get_run_kinds(stock) == ["build", "build"]
    assert execute_sql(stock, "TABLE molclust.requests") == []
    for arguments, message in (("'stokc'", "no clustering named"), ("'stock', 'redo'", "Choose from")):
        with pytest.raises(DatabaseError, match=message):
            execute_sql(stock, f"SELECT molclust.request_run({arguments})")


def test_published_run_is_not_repeated_if_its_request_remains(stock):
    execute_sql(stock, "SELECT molclust.request_run('stock', 'rebuild')")
    with stock.open_autocommit_session() as session:
        run_requests.start_job(
            session, session.fetch_value("SELECT clustering_id FROM molclust.request"), ignore_backoff=False
        )
    run_clustering(stock, "stock", rebuild=True)
    assert run_worker(stock, once=True).runs == []
    assert execute_sql(stock, "TABLE molclust.requests") == []


def test_conflict_error_counts_as_a_failure(stock, monkeypatch):
    def raise_conflict(*arguments, **options):
        raise ConflictError("The library was dropped meanwhile.")

    monkeypatch.setattr("molclustdb.worker.scheduler.run_clustering", raise_conflict)
    execute_sql(stock, "SELECT molclust.request_run('stock', 'rebuild')")
    scheduler = Scheduler(stock, poll_seconds=60, is_single_iteration=False, run_options={})
    with stock.open_autocommit_session() as session:
        assert scheduler.run_iteration(session).failures == ["rebuild of stock"]
    assert execute_sql(stock, "SELECT attempts FROM molclust.requests WHERE error IS NOT NULL") == [{"attempts": 1}]


def test_failures_back_off_and_block_no_other_task(stock):
    execute_sql(stock, "CREATE TABLE public.source_table AS SELECT 'x' AS id, 'CCO' AS smiles")
    link_library(stock, "linked", query="TABLE public.source_table")
    register_compounds(stock, COMPOUNDS, library="broken")
    run_clustering(stock, "broken", where="compound NOT IN (SELECT id FROM public.source_table)")
    execute_sql(
        stock, "ALTER TABLE public.source_table RENAME TO renamed_table; SELECT molclust.register('broken', 'd', 'CCN')"
    )
    queue_compound(stock, "d")
    backoff_query = (
        "SELECT attempts, floor(date_part('epoch', not_before - started_at) / 5) AS steps FROM molclust.requests"
    )
    for attempt in (1, 2, 3):
        execute_sql(stock, "SELECT molclust.request_run('broken'), molclust.request_run('stock')")
        with pytest.raises(MolclustError, match="library linked, update of broken"):
            run_worker(stock, once=True)
        [request] = execute_sql(stock, backoff_query)
        assert request["attempts"] == attempt and request["steps"] >= 2 ** (attempt - 1)
    with stock.open_autocommit_session() as session:
        assert run_requests.fetch_requested_clusterings(session, ignore_backoff=False) == []
    assert get_run_kinds(stock) == ["build", "build", "update"]
    errors = execute_sql(stock, "SELECT error FROM molclust.runs WHERE status = 'failed'").column("error")
    assert len(errors) == 3 and all("source_table" in error for error in errors)

    execute_sql(stock, "ALTER TABLE public.renamed_table RENAME TO source_table")
    assert len(run_worker(stock, once=True).runs) == 1
    assert execute_sql(stock, "TABLE molclust.requests") == []
