"""The entry point of the `molclustdb` command: its subcommands, logging and exit status."""

import gc
import io
import logging
import os
import sys
from functools import cache, partial
from typing import Annotated, Any

import typer

from molclustdb.cli import admin, analysis, clustering, compounds, identity, search, selection, series
from molclustdb.cli.flags import format_flag
from molclustdb.cli.repeated_options import RepeatCheckingGroup
from molclustdb.config.threads import get_usable_core_count
from molclustdb.errors import MolclustError, UsageError
from molclustdb.parameter_names import use_parameter_formatter
from molclustdb.progress import logger

# The allocations between garbage collections. Importing modules creates many objects and little garbage.
GC_THRESHOLD = 50_000

COMMAND_MODULES = (compounds, clustering, search, identity, selection, analysis, series, admin)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from molclustdb import __version__

        print(f"molclustdb {__version__}")
        raise typer.Exit


def prepare_command(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Chemical clustering and structure search that lives in PostgreSQL."""
    context.with_resource(use_parameter_formatter(partial(_format_parameter, context.invoked_subcommand)))


def create_app(command_name: str | None = None) -> typer.Typer:
    """Return the application with all commands, or with only `command_name` if there is such a command.

    typer inspects the parameters of every registered command at start-up, which slows small commands.
    """
    commands = [command for module in COMMAND_MODULES for command in module.commands.registered_commands]
    groups = [group for module in COMMAND_MODULES for group in module.commands.registered_groups]
    if any(entry.name == command_name for entry in (*commands, *groups)):
        commands = [command for command in commands if command.name == command_name]
        groups = [group for group in groups if group.name == command_name]
    application = typer.Typer(
        cls=RepeatCheckingGroup,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    application.callback()(prepare_command)
    application.registered_commands += commands
    application.registered_groups += groups
    return application


app = create_app()


@cache
def _get_root_command() -> Any:
    return typer.main.get_command(app)


def _format_parameter(command_name: str | None, name: str, value: object) -> str:
    return format_flag(_get_root_command(), command_name, name, value)


def main() -> None:
    """Run the command in `sys.argv`. The exit status is 0 on success, 1 on failure and 2 on a usage error."""
    gc.set_threshold(GC_THRESHOLD)
    os.environ.setdefault("OMP_NUM_THREADS", str(get_usable_core_count()))  # pyarrow and BLAS ignore a CPU quota
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale's encoding may lack characters of an id
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # it logs a warning for each interrupted rollback
    try:
        _run_app()
    except MolclustError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except MemoryError:
        sys.exit("Error: The machine ran out of memory. Free memory, or select fewer compounds.")
    except UnicodeEncodeError as error:
        sys.exit(f"Error: Cannot write {error.object[error.start]!a} as {error.encoding}. Use UTF-8 throughout.")
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # otherwise the flush at exit would fail with a second error
        sys.exit(1 if isinstance(error, BrokenPipeError) else f"Error: {error}. Fix the cause, then try again.")


def _run_app() -> None:
    try:
        create_app(sys.argv[1] if len(sys.argv) > 1 else None)(prog_name="molclustdb")
    finally:
        gc.freeze()  # otherwise the collection at exit would traverse every object of every module
        if sys.stdout:
            sys.stdout.flush()
