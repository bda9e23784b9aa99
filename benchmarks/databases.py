"""Temporary databases. Each imported set is kept as a template database, which later runs copy instead of importing."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import psycopg
from psycopg.sql import SQL, Identifier

from inputs import CompoundSet, InputFiles
from measurement import Measurement, measure_command
from programs.timing import measure_median_seconds

DATABASE_NAME_PREFIX = "molclustdb_bench_"


def _run_molclustdb(*arguments: object, **environment: str) -> Measurement:
    return measure_command(sys.executable, "-m", "molclustdb", *arguments, environment=environment)


class Database:
    """One database, on which cases run commands and queries."""

    def __init__(self, name: str, url: str) -> None:
        self.name = name
        self.url = url

    def run_command(self, *arguments: object, **environment: str) -> Measurement:
        """Measure `molclustdb ARGUMENTS --json` from process start to exit. The result is its parsed output."""
        measurement = _run_molclustdb(*arguments, "--json", MOLCLUSTDB_URL=self.url, **environment)
        return measurement._replace(result=json.loads(measurement.result or "null"))

    def open_connection(self) -> psycopg.Connection[Any]:
        return psycopg.connect(self.url, autocommit=True, prepare_threshold=None)

    def fetch_row(self, query: str, *parameters: object) -> Any:
        """Return the first row of `query`, or None."""
        with self.open_connection() as connection:
            return connection.execute(query, parameters or None).fetchone()

    def measure_query(self, query: str, max_runs: int) -> Measurement:
        """Return the median time to execute `query` and fetch its rows."""
        with self.open_connection() as connection:
            seconds, _ = measure_median_seconds(
                lambda: connection.execute(query).fetchall(), max_runs, budget_seconds=0.5
            )
        return Measurement(seconds)

    def fetch_size_bytes(self) -> int:
        return self.fetch_row("SELECT pg_database_size(current_database())")[0]

    @cached_property
    def library(self) -> str:
        """The name of the library that the database was created with."""
        return self.fetch_row("SELECT library FROM molclust.compounds LIMIT 1")[0]

    def fetch_labels(self, clustering: str) -> np.ndarray:
        """Return the cluster id of each member of `clustering`, as int64 in the order of registration."""
        query = """SELECT string_agg(int8send(cluster_id), '' ORDER BY compound_key)
                   FROM molclust.members WHERE clustering = %s"""
        return np.frombuffer(self.fetch_row(query, clustering)[0], ">i8").astype(np.int64)

    def find_cluster_by_size(self, clustering: str, size: int) -> tuple[int, str]:
        """Return the id and the medoid of the cluster whose size is nearest to `size`."""
        query = "SELECT cluster_id, medoid FROM molclust.clusters WHERE clustering = %s ORDER BY abs(size - %s), 1"
        return self.fetch_row(query, clustering, size)


class DatabaseFactory:
    """Creates databases on the server at `url`, or else on the embedded one. `close` drops all but the templates."""

    def __init__(self, url: str | None, inputs: InputFiles) -> None:
        self._url = url or _run_molclustdb("db", "start").result.split()[-1]
        self._inputs = inputs
        self._admin_database = Database("", self._url)
        self._serials = count()
        self._temporary_names: set[str] = set()

    def fetch_server_version(self) -> str:
        return self._admin_database.fetch_row("SHOW server_version")[0].split()[0]

    def create_database(self, template: str = "template1") -> Database:
        name = f"{DATABASE_NAME_PREFIX}temporary_{os.getpid()}_{next(self._serials)}"
        self._execute_ddl("CREATE DATABASE {} TEMPLATE {} STRATEGY file_copy", name, template)
        self._temporary_names.add(name)
        return Database(name, f"{self._url}{'&' if '?' in self._url else '?'}dbname={name}")

    def copy_template(self, compounds: CompoundSet, kind: str = "ecfp4") -> Database:
        """Return a new database whose only library is `compounds`, with fingerprints of `kind`."""
        database = self.create_database(self.ensure_template(compounds, kind))
        database.run_command("db", "upgrade")
        return database

    @contextmanager
    def open_temporary(self, compounds: CompoundSet | None = None, kind: str = "ecfp4") -> Iterator[Database]:
        """Yield a database with the library `compounds`, or an empty one, and drop it afterwards."""
        database = self.copy_template(compounds, kind) if compounds else self.create_database()
        try:
            yield database
        finally:
            self._drop_database(database.name)

    def ensure_template(self, compounds: CompoundSet, kind: str = "ecfp4") -> str:
        """Import `compounds` into a template database unless that exists, and return its name."""
        name = f"{DATABASE_NAME_PREFIX}set_{compounds.name}_{compounds.count}_{kind}"
        if name not in self._list_templates():
            print(f"Importing {compounds} with {kind}", file=sys.stderr)
            database = self.create_database()
            options = "--library", compounds.name, "--fingerprint", kind
            measurement = database.run_command("import", self._inputs.get_smiles_file(compounds), *options)
            with database.open_connection() as connection:
                comment = json.dumps([measurement.seconds, measurement.peak_bytes])
                connection.execute(SQL("COMMENT ON DATABASE {} IS {}").format(Identifier(database.name), comment))
                connection.execute("VACUUM ANALYZE")  # otherwise autovacuum would run in each copy during measurements
            self._execute_ddl("ALTER DATABASE {} RENAME TO {}", database.name, name)
        return name

    def fetch_import_measurement(self, compounds: CompoundSet) -> Measurement:
        """Return the measurement of the import that created the template of `compounds`."""
        query = "SELECT shobj_description(oid, 'pg_database')::json FROM pg_database WHERE datname = %s"
        return Measurement(*self._admin_database.fetch_row(query, self.ensure_template(compounds))[0])

    def drop_templates(self) -> None:
        for name in self._list_templates():
            self._drop_database(name)

    def close(self) -> None:
        for name in list(self._temporary_names):
            self._drop_database(name)

    def _list_templates(self) -> list[str]:
        query = "SELECT array(SELECT datname FROM pg_database WHERE starts_with(datname, %s))"
        return self._admin_database.fetch_row(query, f"{DATABASE_NAME_PREFIX}set_")[0]

    def _drop_database(self, name: str) -> None:
        self._execute_ddl("DROP DATABASE IF EXISTS {} WITH (FORCE)", name)
        self._temporary_names.discard(name)

    def _execute_ddl(self, statement: str, *identifiers: str) -> None:
        with self._admin_database.open_connection() as connection:
            connection.execute(SQL(statement).format(*map(Identifier, identifiers)))
