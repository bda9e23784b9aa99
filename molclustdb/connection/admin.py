"""The `Connection` methods for `operations.admin` and the worker."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from molclustdb.config.argument_types import check_argument_types
from molclustdb.connection.base import ConnectionBase
from molclustdb.results.table import Table

if TYPE_CHECKING:
    from molclustdb.operations.admin.database import DatabaseAddress, StopResult, UpgradeResult
    from molclustdb.operations.admin.demo import DemoResult
    from molclustdb.operations.admin.drop import DropResult
    from molclustdb.operations.admin.schedule import Schedule
    from molclustdb.operations.admin.status import DatabaseStatus
    from molclustdb.worker.scheduler import WorkerResult


class AdminMethods(ConnectionBase):
    """Methods that read the views, run SQL, and manage schedules, roles and the server."""

    @check_argument_types
    def status(self) -> "DatabaseStatus":
        """Return the libraries, clusterings, picks, splits and schedules, with pending changes and warnings."""
        from molclustdb.operations.admin.status import get_status

        return get_status(self.store)

    @check_argument_types
    def compounds(self, library: str) -> Table:
        """Return a library's rows of `molclust.compounds`, in order of registration.

        Args:
            library: The name of the library.
        """
        from molclustdb.operations.admin.read_views import get_compounds

        return get_compounds(self.store, library)

    @check_argument_types
    def rejects(self, library: str) -> Table:
        """Return a library's rejected records, each with the reason.

        Args:
            library: The name of the library.
        """
        from molclustdb.operations.admin.read_views import get_rejects

        return get_rejects(self.store, library)

    @check_argument_types
    def clusters(self, clustering: str) -> Table:
        """Return a clustering's rows of `molclust.clusters`, largest first.

        Args:
            clustering: The name of the clustering.
        """
        from molclustdb.operations.admin.read_views import get_clusters

        return get_clusters(self.store, clustering)

    @check_argument_types
    def members(self, clustering: str, cluster: int | None = None, *, run: int | None = None) -> Table:
        """Return a clustering's rows of `molclust.members`, ordered by cluster with the medoid first.

        Args:
            clustering: The name of the clustering.
            cluster: The id of the only cluster to return. Default: all clusters.
            run: The id of the run to read. Default: the current run.
        """
        from molclustdb.operations.admin.read_views import get_members

        return get_members(self.store, clustering, cluster, run=run)

    @check_argument_types
    def lineage(self, clustering: str, run: int | None = None) -> Table:
        """Return a clustering's rows of `molclust.lineage`, which record where the compounds of each cluster went.

        Args:
            clustering: The name of the clustering.
            run: The id of the only run to return. Default: all runs.
        """
        from molclustdb.operations.admin.read_views import get_lineage

        return get_lineage(self.store, clustering, run)

    @check_argument_types
    def sql(self, query: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None) -> Table:
        """Execute and commit SQL, and return the rows of the last statement that returns any.

        Args:
            query: One or more statements, which run as one transaction.
            parameters: The values for the `%s` or `%(name)s` placeholders in `query`.
        """
        from molclustdb.operations.admin.user_sql import execute_sql

        return execute_sql(self.store, query, parameters)

    @check_argument_types
    def drop(self, kind: str, name: str) -> "DropResult":
        """Permanently delete a stored object. A library that a clustering, a pick or a split uses is refused.

        Args:
            kind: "library", "clustering", "pick", "split", "search" or "triage".
            name: The name of the object to delete. That of a triage is "CLUSTERING/NAME".
        """
        from molclustdb.operations.admin.drop import drop_object

        return drop_object(self.store, kind, name)

    @check_argument_types
    def demo(self, *, out: str | Path = "nci_report.html", overwrite: bool = False) -> "DemoResult":
        """Create the library and clustering `nci` and the pick `nci_plate`, and write a report. It can be repeated.

        Args:
            out: The HTML file to write the report to.
            overwrite: Whether `out` may replace an imported or read-only file.
        """
        from molclustdb.operations.admin.demo import run_demo

        return run_demo(self.store, out=out, overwrite=overwrite)

    @check_argument_types
    def schedule(
        self,
        clustering: str,
        *,
        cron: str | None = None,
        after: int | None = None,
        refresh_cron: str | None = None,
        timezone: str | None = None,
        off: bool = False,
    ) -> "Schedule":
        """Set when the worker runs a clustering, and return the schedule. Omitted settings keep their values.

        Args:
            clustering: The name of the clustering.
            cron: A cron expression for updates, such as "0 2 * * *", or "off".
            after: The number of added or withdrawn compounds that triggers an update, or 0 for no such trigger.
            refresh_cron: A cron expression for refreshes, or "off".
            timezone: The time zone of both cron expressions, such as "Europe/Zurich". Default: UTC.
            off: Whether to remove the schedule and cancel the requested runs that have not started.
        """
        from molclustdb.operations.admin.schedule import configure_schedule

        return configure_schedule(
            self.store, clustering, cron=cron, after=after, refresh_cron=refresh_cron, timezone=timezone, off=off
        )

    @check_argument_types
    def worker(
        self,
        *,
        once: bool = False,
        poll: float = 60,
        threads: int | None = None,
        memory: str | int | None = None,
        dask: str | None = None,
    ) -> "WorkerResult | None":
        """Apply queued registrations, synchronise links, and execute scheduled and requested runs.

        It returns only on SIGTERM or Ctrl-C, unless `once` is set.

        Args:
            once: Whether to return after all due work is done, and raise an error if any of it failed.
            poll: The interval between synchronisations of linked libraries, in seconds.
            threads: The number of cores to use. Default: all.
            memory: The memory limit, in bytes or as text such as "4GB". Default: 3/4 of the machine's memory.
            dask: The address of a Dask scheduler that shares the work.
        """
        from molclustdb.worker.service import run_worker

        return run_worker(self.store, once=once, poll=poll, threads=threads, memory=memory, dask=dask)

    @check_argument_types
    def url(self) -> "DatabaseAddress":
        """Return the database URL for other programs. It includes a password only if molclustdb generated it."""
        from molclustdb.operations.admin.database import get_url

        return get_url(self.store)

    @check_argument_types
    def start(self, *, port: int | None = None) -> "DatabaseAddress":
        """Start the embedded server, creating it if necessary, and return its URL.

        Args:
            port: A loopback port to listen on as well, with a generated password. 0 closes the port.
        """
        from molclustdb.operations.admin.database import start_server

        return start_server(self.store, port=port)

    @check_argument_types
    def stop(self) -> "StopResult":
        """Stop the embedded server. Its data remains, and the next call starts it again."""
        from molclustdb.operations.admin.database import stop_server

        return stop_server(self.store)

    @check_argument_types
    def upgrade(self) -> "UpgradeResult":
        """Migrate the schema to this release, in one transaction. Grants and user-defined views are preserved."""
        from molclustdb.operations.admin.database import upgrade_database

        return upgrade_database(self.store)

    @check_argument_types
    def grant(self, role: str, level: str) -> Table:
        """Grant an access level to a role, and return all roles that have a level.

        Args:
            role: The name of an existing PostgreSQL role.
            level: "reader", "analyst", "registrar" or "admin".
        """
        from molclustdb.operations.admin.database import grant_level

        return grant_level(self.store, role, level)

    @check_argument_types
    def revoke(self, role: str) -> Table:
        """Revoke all privileges of a role in the schema, and return the roles that still have a level.

        Args:
            role: The name of an existing PostgreSQL role.
        """
        from molclustdb.operations.admin.database import revoke_level

        return revoke_level(self.store, role)
