"""Pausing an operation at its steps: the start of a phase, a write statement, an unfinished COPY, or a commit."""

import logging
import multiprocessing
import re
import signal
import warnings
from contextlib import contextmanager

import psycopg

from molclustdb.db.store import Store
from molclustdb.errors import MolclustError
from molclustdb.progress import logger

TIMEOUT_SECONDS = 90
WRITE_PATTERN = re.compile(r"(INSERT INTO|UPDATE|DELETE FROM|ANALYZE \(\w+\)|COPY) molclust\.\w+")


def install_step_hooks(on_step):
    """Patch psycopg and the logger in this process to call `on_step(name)` at each step. Statements are unchanged."""
    original_execute = psycopg.Cursor.execute
    original_copy = psycopg.Cursor.copy
    original_exit = psycopg.Transaction.__exit__
    uncommitted_steps = []

    def report_writes(statement):
        if writes := [match[0] for match in WRITE_PATTERN.finditer(str(statement))]:
            uncommitted_steps.append(", ".join(writes))
            on_step(uncommitted_steps[-1])

    def execute_and_report(cursor, statement, *arguments, **options):
        original_execute(cursor, statement, *arguments, **options)
        report_writes(statement)
        return cursor

    @contextmanager
    def copy_and_report(cursor, statement, *arguments, **options):
        with original_copy(cursor, statement, *arguments, **options) as stream:
            yield stream
            report_writes(statement)

    def exit_and_report(transaction, error, *exception_details):
        is_suppressed = original_exit(transaction, error, *exception_details)
        if uncommitted_steps and not (error or transaction.force_rollback):
            last_step = uncommitted_steps[-1]
            uncommitted_steps.clear()
            on_step(f"COMMIT after {last_step}")
        return is_suppressed

    def report_phase(record):
        if record.levelno == logging.DEBUG and not record.getMessage().startswith("Compiling"):
            on_step(record.getMessage())

    psycopg.Cursor.execute = execute_and_report
    psycopg.Cursor.copy = copy_and_report
    psycopg.Transaction.__exit__ = exit_and_report
    logger.setLevel(logging.DEBUG)
    logger.addFilter(report_phase)


class PausedProcess:
    """A child process that runs `operation(store)`, and pauses at the first step for which `should_pause` is true.

    `step` is None if the operation finished instead. The child is forked, because loading kernels is slower than a run.
    """

    def __init__(self, url, operation, should_pause):
        context = multiprocessing.get_context("fork")
        self._connection, child_connection = context.Pipe()
        self._process = context.Process(
            target=self._run_child, args=(child_connection, url, operation, should_pause), daemon=True
        )
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._process.start()
        child_connection.close()
        self.step, self.error = self._receive_message()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.join()

    def kill_child(self):
        self.__exit__()
        assert self._process.exitcode == -signal.SIGKILL

    def resume_operation(self):
        """Run the operation to completion, and return its `MolclustError` or None."""
        self._connection.send(None)
        return self._receive_message()[1]

    def _receive_message(self):
        assert self._connection.poll(TIMEOUT_SECONDS), f"no message from the child within {TIMEOUT_SECONDS} s"
        return self._connection.recv()

    @staticmethod
    def _run_child(connection, url, operation, should_pause):
        has_paused = False

        def pause_if_selected(step):
            nonlocal has_paused
            if not has_paused and should_pause(step):
                has_paused = True
                connection.send((step, None))
                connection.recv()

        install_step_hooks(pause_if_selected)
        try:
            operation(Store(url))
        except MolclustError as error:
            connection.send((None, error))
        else:
            connection.send((None, None))


def pause_at_each_step(store, operation):
    """Restart `operation` until it finishes, yielding it paused at a step that no earlier attempt paused at."""
    visited_steps = set()
    while True:
        with PausedProcess(store.url, operation, lambda step: step not in visited_steps) as process:
            assert process.error is None
            if process.step is None:
                return
            visited_steps.add(process.step)
            yield process
