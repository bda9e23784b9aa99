"""Shared fixtures, on a real PostgreSQL server.

The server is MOLCLUSTDB_TEST_URL if that is set, a container if MOLCLUSTDB_TEST_IMAGE names an image such as
`postgres:18`, and otherwise an embedded server that runs for the duration of the test session.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlencode

import hypothesis
import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from molclustdb.db.embedded.server import EmbeddedServer
from molclustdb.db.store import Store
from molclustdb.formats.detection import open_record_source
from molclustdb.operations.admin.database import upgrade_database

SHARED_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"

hypothesis.settings.register_profile(
    "repeatable", derandomize=True, deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
)
hypothesis.settings.load_profile("repeatable")
# For a long randomised run: pytest --hypothesis-profile=thorough
hypothesis.settings.register_profile("thorough", hypothesis.settings(), derandomize=False, max_examples=1000)


def pytest_configure(config):
    config.addinivalue_line("markers", "database: uses PostgreSQL; set automatically from the test's fixtures")
    config.addinivalue_line("markers", "empty_database: the `url` fixture gives a database without the schema")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"server_url", "own_server", "home"} & set(getattr(item, "fixturenames", ())):
            item.add_marker("database")


def replace_url_parameters(url, **parameters):
    """Return `url` with other libpq `parameters`, such as `dbname`, `user` or `password`."""
    merged = {**conninfo_to_dict(url), **parameters}
    database_name = merged.pop("dbname", "")
    return f"postgresql:///{quote(database_name)}?{urlencode(merged, quote_via=quote)}"


@contextmanager
def create_server_directory():
    """Yield a short path that the server's account can enter, unlike `tmp_path` under root.

    On exit, stop every server in the directory and delete it.
    """
    directory = Path(tempfile.mkdtemp(prefix="molclustdb-test-", dir="/tmp")).resolve()
    directory.chmod(0o711)
    try:
        yield directory
    finally:
        for pid_file in list(directory.rglob("data/postmaster.pid")):
            EmbeddedServer(pid_file.parents[1]).stop("immediate")
        shutil.rmtree(directory)


@contextmanager
def create_temporary_database(server_url, template="DEFAULT"):
    """Yield a superuser's URL of a new database, which is a copy of the database named `template`, or empty."""
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as superuser:
        superuser.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        yield replace_url_parameters(server_url, dbname=name)
        superuser.execute(f"DROP DATABASE {name} WITH (FORCE)")


class Credentials(NamedTuple):
    user: str
    password: str


def create_login_role(superuser):
    """Create a role that has no privilege but LOGIN, and return its credentials."""
    credentials = Credentials(f"role_{uuid.uuid4().hex}", uuid.uuid4().hex)
    superuser.execute(f"CREATE ROLE {credentials.user} LOGIN PASSWORD '{credentials.password}'")
    return credentials


def create_empty_schema(url, owner_name):
    with psycopg.connect(url) as superuser:
        superuser.execute(f"CREATE SCHEMA molclust AUTHORIZATION {owner_name}")


def forbid_temporary_tables(url):
    with psycopg.connect(url) as superuser:
        superuser.execute(f"REVOKE TEMPORARY ON DATABASE {superuser.info.dbname} FROM PUBLIC")


class RestartableServer:
    """An embedded server that tests may stop or crash."""

    def __init__(self, home):
        self.server = EmbeddedServer(home)
        self._server_url = self.server.start()
        with psycopg.connect(self._server_url, autocommit=True) as superuser:
            superuser.execute("CREATE ROLE owner LOGIN")

    def create_database(self):
        """Create a database. Set `url` to a superuser's URL, and `owner_url` to that of the schema owner."""
        name = f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.server.start(), autocommit=True) as superuser:
            superuser.execute(f"CREATE DATABASE {name}")
        self.url = replace_url_parameters(self._server_url, dbname=name)
        self.owner_url = replace_url_parameters(self.url, user="owner")
        create_empty_schema(self.url, "owner")
        forbid_temporary_tables(self.url)

    def stop(self, mode="fast"):
        self.server.stop(mode)

    def start(self):
        self.server.start()

    def restart(self, mode="fast"):
        """Stop and start the server. The mode `immediate` is a crash, which forces recovery from the WAL."""
        self.stop(mode)
        self.start()


@pytest.fixture(scope="session", autouse=True)
def isolated_environment():
    """Keep all tests away from the developer's own databases."""
    with create_server_directory() as directory, pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOLCLUSTDB_HOME", str(directory / "home"))
        patch.delenv("MOLCLUSTDB_URL", raising=False)
        yield


@pytest.fixture(scope="session")
def server_url():
    """A superuser's URL of the test server."""
    if configured_url := os.environ.get("MOLCLUSTDB_TEST_URL"):
        yield configured_url
    elif image := os.environ.get("MOLCLUSTDB_TEST_IMAGE"):
        from testcontainers.postgres import PostgresContainer

        with PostgresContainer(image, driver=None) as container:
            yield container.get_connection_url()
    else:
        with create_server_directory() as directory:
            embedded_url = EmbeddedServer(directory).start()
            with psycopg.connect(embedded_url, autocommit=True) as superuser:
                # This data needs no durability. Tests that crash a server use `own_server`.
                superuser.execute("ALTER SYSTEM SET fsync = off")
                superuser.execute("SELECT pg_reload_conf()")
            yield embedded_url


@pytest.fixture(scope="session")
def owner_credentials(server_url):
    """The credentials of the unprivileged role that owns the schema in the test databases."""
    with psycopg.connect(server_url, autocommit=True) as superuser:
        credentials = create_login_role(superuser)
        yield credentials
        superuser.execute(f"DROP ROLE {credentials.user}")


@pytest.fixture(scope="session")
def template_database(server_url, owner_credentials):
    """The name of a database with the schema installed. Copying it is faster than installing the schema again."""
    with create_temporary_database(server_url) as template_url:
        create_empty_schema(template_url, owner_credentials.user)
        upgrade_database(Store(template_url))
        yield conninfo_to_dict(template_url)["dbname"]


@pytest.fixture
def url(server_url, template_database, request):
    """A superuser's URL of a new database. It has the schema, unless the test is marked `empty_database`."""
    template = "DEFAULT" if request.node.get_closest_marker("empty_database") else template_database
    with create_temporary_database(server_url, template) as database_url:
        yield database_url


@pytest.fixture
def store(url):
    superuser_store = Store(url)
    yield superuser_store
    superuser_store.close()


@pytest.fixture
def new_role(url):
    """A function that creates a login role, and returns its name and its URL of the test's database."""
    role_names = []

    def create_role():
        credentials = create_login_role(superuser)
        role_names.append(credentials.user)
        return credentials.user, replace_url_parameters(url, **credentials._asdict())

    with psycopg.connect(url, autocommit=True) as superuser:
        yield create_role
        for name in role_names:
            superuser.execute(f"DROP OWNED BY {name} CASCADE; DROP ROLE {name}")


@pytest.fixture
def owner(url, owner_credentials, request):
    """A store for a role that owns the schema and nothing else. It cannot even create a temporary table."""
    if request.node.get_closest_marker("empty_database"):
        create_empty_schema(url, owner_credentials.user)
    forbid_temporary_tables(url)
    owner_store = Store(replace_url_parameters(url, **owner_credentials._asdict()))
    yield owner_store
    owner_store.close()


@pytest.fixture
def home(monkeypatch):
    """A MOLCLUSTDB_HOME for this test alone. The directory does not exist yet."""
    with create_server_directory() as directory:
        monkeypatch.setenv("MOLCLUSTDB_HOME", str(directory / "home"))
        yield directory / "home"


@pytest.fixture(scope="session")
def restartable_server():
    with create_server_directory() as directory:
        yield RestartableServer(directory)


@pytest.fixture
def own_server(restartable_server):
    """A server that the test may stop or crash, with a new database at `.url` whose schema is empty."""
    restartable_server.create_database()
    return restartable_server


def run_command(*arguments, url=None, status=0, **options):
    """Run the CLI in a subprocess, and assert that it exits with `status` and prints no traceback."""
    command = [sys.executable, "-m", "molclustdb", *map(str, arguments)]
    environment = {**os.environ, "MOLCLUSTDB_URL": url or ""}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
    assert "Traceback" not in process.stderr, process.stderr
    assert process.returncode == status, process.stderr
    return process


@pytest.fixture
def cli(url):
    """`run_command` on the test's database, unless the call passes `url`."""
    return lambda *arguments, url=url, **options: run_command(*arguments, url=url, **options)


@pytest.fixture
def embedded_cli(home):
    """`run_command` on the embedded server in `home`."""
    return run_command


@pytest.fixture(scope="session")
def shared():
    """The directory of public compound sets beside the checkout."""
    if not SHARED_DATA_DIRECTORY.is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"{SHARED_DATA_DIRECTORY} is missing")
        pytest.skip("needs the compound sets in ../shared/data")
    return SHARED_DATA_DIRECTORY


@pytest.fixture
def sql(url):
    """A function that executes a statement as an ordinary SQL client, and returns its rows."""
    with psycopg.connect(url, autocommit=True) as connection:

        def execute_statement(statement, *parameters):
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else None

        yield execute_statement


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """A function that writes text or bytes to a file, and returns its record source and all its records."""
    directory = tmp_path_factory.mktemp("formats")

    def read_content(content, name="sample", **options):
        path = directory / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with open_record_source(path, **options) as source:
            return source, list(source.records)

    return read_content


@pytest.fixture(autouse=True)
def kernel_stays_enabled():
    """Fail a test in which a kernel differed from RDKit, because the fallback to RDKit would hide that."""
    yield
    if (module := sys.modules.get("molclustdb.chem.batch_fingerprints")) and module.kernel_disabled.is_set():
        module.kernel_disabled.clear()
        pytest.fail("A kernel differed from RDKit, and was disabled.")
