"""The commands that run SQL, and manage stored objects, schedules, the worker, roles and the server."""

import logging
import sys
from typing import Annotated

import typer
from typer import Argument, Option, confirm

from molclustdb.cli.options import (
    ClusteringArgument,
    DaskOption,
    DatabaseOption,
    JsonOption,
    MemoryOption,
    OverwriteOption,
    ThreadsOption,
    open_store,
)
from molclustdb.cli.output import print_result
from molclustdb.errors import UsageError
from molclustdb.progress import logger

commands = typer.Typer()
db_commands = typer.Typer(no_args_is_help=True, help="Manage the database: its server, schema and roles.")
commands.add_typer(db_commands, name="db")

RoleArgument = Annotated[str, Argument(metavar="ROLE", help="An existing PostgreSQL role.")]


@commands.command("demo")
def handle_demo_command(
    out: Annotated[str, Option(metavar="FILE.html", help="The HTML file for the report.")] = "nci_report.html",
    overwrite: OverwriteOption = False,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Import, cluster, pick and report on the NCI set that RDKit installs."""
    from molclustdb.operations.admin.demo import run_demo

    print_result(run_demo(open_store(target, create=True), out=out, overwrite=overwrite), as_json)


@commands.command("examples")
def handle_examples_command(
    output_directory: Annotated[str, Argument(metavar="[DIRECTORY]", help="Where to write them.")] = ".",
    as_json: JsonOption = False,
) -> None:
    """Write the example structures and assay results that the documentation uses."""
    from molclustdb.operations.admin.examples import copy_example_files

    print_result(copy_example_files(output_directory), as_json)


@commands.command("status")
def handle_status_command(target: DatabaseOption = None, as_json: JsonOption = False) -> None:
    """List the libraries, clusterings, picks and splits, and the pending changes."""
    from molclustdb.operations.admin.status import get_status

    print_result(get_status(open_store(target)), as_json)


@commands.command("sql")
def handle_sql_command(
    query: Annotated[str, Argument(metavar="QUERY", help="One or more statements.")],
    as_csv: Annotated[bool, Option("--csv", help="Print a header row, then the values exactly as stored.")] = False,
    as_json: JsonOption = False,
    target: DatabaseOption = None,
) -> None:
    """Run SQL and print its rows. The views are in the schema molclust."""
    from molclustdb.operations.admin.user_sql import execute_sql, write_sql_as_csv

    if as_csv and as_json:
        raise UsageError("--csv and --json are two formats. Choose one.")
    if as_csv:
        write_sql_as_csv(open_store(target), query, sys.stdout)
        return
    table = execute_sql(open_store(target), query)
    if table.columns or as_json:
        print_result(table, as_json)


@commands.command("drop")
def handle_drop_command(
    kind: Annotated[str, Argument(metavar="KIND", help="library, clustering, pick, split, search or triage.")],
    name: Annotated[str, Argument(metavar="NAME")],
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation at a terminal.")] = False,
    target: DatabaseOption = None,
    as_json: JsonOption = False,
) -> None:
    """Permanently delete a library, clustering, pick, split, saved search or triage (named CLUSTERING/NAME)."""
    from molclustdb.operations.admin.drop import drop_object

    if not yes and sys.stdin and sys.stdin.isatty():
        confirm(f"Permanently delete the {kind} {name!r}?", abort=True, err=True)
    print_result(drop_object(open_store(target), kind, name), as_json)


@commands.command("schedule")
def handle_schedule_command(
    clustering: ClusteringArgument,
    cron: Annotated[str | None, Option(metavar="EXPR", help="When to update, such as '0 2 * * *', or off.")] = None,
    after: Annotated[
        int | None, Option(metavar="N", help="Update after N compounds are added or withdrawn. 0 disables this.")
    ] = None,
    refresh_cron: Annotated[str | None, Option(metavar="EXPR", help="When to refresh, or off.")] = None,
    timezone: Annotated[
        str | None,
        Option(metavar="TZ", help="The time zone of the cron expressions, such as Europe/Zurich. Default: UTC."),
    ] = None,
    off: Annotated[bool, Option("--off", help="Remove the schedule, and cancel the runs that are waiting.")] = False,
    as_json: JsonOption = False,
    target: DatabaseOption = None,
) -> None:
    """Set or show when the worker runs a clustering."""
    from molclustdb.operations.admin.schedule import configure_schedule

    result = configure_schedule(
        open_store(target), clustering, cron=cron, after=after, refresh_cron=refresh_cron, timezone=timezone, off=off
    )
    print_result(result, as_json)


@commands.command("worker")
def handle_worker_command(
    once: Annotated[bool, Option("--once", help="Do all due and pending work, then exit.")] = False,
    check: Annotated[bool, Option("--check", help="Only test that a worker on this machine is connected.")] = False,
    poll: Annotated[float, Option(metavar="SECONDS", help="The interval between synchronisations of links.")] = 60,
    threads: ThreadsOption = None,
    memory: MemoryOption = None,
    dask: DaskOption = None,
    as_json: JsonOption = False,
    target: DatabaseOption = None,
) -> None:
    """Run the background worker.

    It applies registrations, synchronises links, and executes scheduled and requested runs.
    """
    from molclustdb.worker.service import check_worker_connected, run_worker

    if check:
        check_worker_connected(open_store(target))
        return
    for handler in logger.handlers:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    result = run_worker(open_store(target), once=once, poll=poll, threads=threads, memory=memory, dask=dask)
    if result is not None:
        print_result(result, as_json)


@db_commands.command("url")
def handle_db_url_command(as_json: JsonOption = False, target: DatabaseOption = None) -> None:
    """Print the URL for psql, notebooks and other programs."""
    from molclustdb.operations.admin.database import get_url

    print_result(get_url(open_store(target)), as_json)


@db_commands.command("start")
def handle_db_start_command(
    port: Annotated[
        int | None, Option(help="Also listen on this loopback port, with a generated password. 0 closes it again.")
    ] = None,
    as_json: JsonOption = False,
    target: DatabaseOption = None,
) -> None:
    """Start the embedded server, creating it if necessary, and print its URL."""
    from molclustdb.operations.admin.database import start_server

    print_result(start_server(open_store(target), port=port), as_json)


@db_commands.command("stop")
def handle_db_stop_command(as_json: JsonOption = False, target: DatabaseOption = None) -> None:
    """Stop the embedded server. Its data remains."""
    from molclustdb.operations.admin.database import stop_server

    print_result(stop_server(open_store(target)), as_json)


@db_commands.command("upgrade")
def handle_db_upgrade_command(as_json: JsonOption = False, target: DatabaseOption = None) -> None:
    """Migrate the schema to this release."""
    from molclustdb.operations.admin.database import upgrade_database

    print_result(upgrade_database(open_store(target)), as_json)


@db_commands.command("grant")
def handle_db_grant_command(
    role: RoleArgument,
    level: Annotated[str, Argument(metavar="LEVEL", help="reader, analyst, registrar or admin.")],
    as_json: JsonOption = False,
    target: DatabaseOption = None,
) -> None:
    """Grant an access level to a role."""
    from molclustdb.operations.admin.database import grant_level

    print_result(grant_level(open_store(target), role, level), as_json)


@db_commands.command("revoke")
def handle_db_revoke_command(role: RoleArgument, as_json: JsonOption = False, target: DatabaseOption = None) -> None:
    """Revoke all privileges of a role in the schema."""
    from molclustdb.operations.admin.database import revoke_level

    print_result(revoke_level(open_store(target), role), as_json)
