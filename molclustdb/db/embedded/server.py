"""Create, start and stop the embedded server."""

import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from molclustdb.config.environment import get_home_directory
from molclustdb.db.connection_setup import open_connection
from molclustdb.db.embedded.account import Account
from molclustdb.db.embedded.configuration import LISTEN_FILE_NAME, render_listen_settings, render_tuning_settings
from molclustdb.db.embedded.postmaster import SUPERUSER_NAME, Postmaster
from molclustdb.db.embedded.programs import find_compatible_bin_directory
from molclustdb.errors import DatabaseError
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import log_note, track_progress

LOG_FILE_NAME = "server.log"
MAX_SOCKET_DIRECTORY_BYTES = 103 - len("/.s.PGSQL.65535.lock")  # macOS allows 103 bytes in a socket's path
TEMPORARY_SOCKET_PREFIX = "/tmp/molclustdb-socket-"
RECOVERY_TIMEOUT_SECONDS = 600
STALE_PROCESS_TIMEOUT_SECONDS = 10
POLL_INTERVAL_SECONDS = 0.2
INITDB_OPTIONS = (
    f"--username={SUPERUSER_NAME}",
    "--encoding=UTF8",
    "--locale=C",
    "--auth-local=trust",
    "--auth-host=scram-sha-256",
)
PG_CTL_OPTIONS = ("--wait", f"--timeout={RECOVERY_TIMEOUT_SECONDS}")


class EmbeddedServer:
    """The server in `home`, which defaults to MOLCLUSTDB_HOME.

    Once the database exists, this class writes only files outside `data_directory`. So root never writes to a path
    that the server's account controls.
    """

    def __init__(self, home: Path | None = None) -> None:
        self.home = home or get_home_directory()
        self.data_directory = self.home / "data"

    def get_socket_url(self, create: bool = False, start: bool = True) -> str:
        """Return the URL of the private socket, once the server accepts connections on it.

        `create` allows creating a database that does not exist, and `start` allows starting a stopped server.
        """
        with self._translate_os_errors():
            if postmaster := self._find_ready_postmaster():
                return postmaster.url
            if not create:
                self._check_database_exists()
            if not start:
                raise DatabaseError("The embedded server is stopped. Start it with `molclustdb db start`.")
        return self.start()

    def get_public_url(self) -> str:
        """Return the URL for other programs: loopback with the password if a TCP port is open, else the socket."""
        socket_url = self.get_socket_url()
        with self._translate_os_errors():
            if port := self._read_saved_port():
                password = (self.home / "password").read_text()
                return f"postgresql://{SUPERUSER_NAME}:{password}@127.0.0.1:{port}/postgres"
        return socket_url

    def start(self, port: int | None = None) -> str:
        """Create and start the server as needed, and return its socket URL.

        `port` opens a loopback TCP port and is saved for later starts. 0 closes it, and None keeps the saved port.
        """
        with self._translate_os_errors():
            self._get_account().prepare_home(self.home)
            with self._lock_home():
                if not self.has_database():
                    self._create_database()
                saved_port = self._read_saved_port()
                if port is None or (port or None) == saved_port:
                    return self._ensure_running(saved_port).url
                was_running = self._stop_postmaster("fast")
                try:
                    postmaster = self._ensure_running(port or None)
                except DatabaseError:
                    if was_running:
                        self._ensure_running(saved_port)
                    raise
                if port:
                    self._set_password(postmaster)
                self._write_home_file("port", str(port), 0o644)
                return postmaster.url

    def stop(self, mode: str = "fast") -> bool:
        """Stop the server with a shutdown `mode` of `pg_ctl stop`, and return whether it was running."""
        with self._translate_os_errors():
            self._check_database_exists()
            with self._lock_home():
                return self._stop_postmaster(mode)

    def find_bin_directory(self) -> Path:
        """Return the directory of the PostgreSQL executables that are compatible with this server."""
        major_version = int((self.data_directory / "PG_VERSION").read_text()) if self.has_database() else None
        return find_compatible_bin_directory(self.home, self._get_account(), major_version)

    def _get_account(self) -> Account:
        return Account.for_data_directory(self.data_directory)

    def has_database(self) -> bool:
        return (self.data_directory / "PG_VERSION").exists()

    def _check_database_exists(self) -> None:
        if not self.has_database():
            raise DatabaseError(
                f"There is no database in {self.home} yet. Create one with `molclustdb import FILE` or "
                f"`molclustdb db start`, or specify a server with {format_parameter('target')} or MOLCLUSTDB_URL."
            )

    def _find_ready_postmaster(self) -> Postmaster | None:
        postmaster = Postmaster.read_pid_file(self.data_directory)
        if not (postmaster and postmaster.is_accepting_connections()):
            return None
        # A socket in `home` can only belong to this server, so the common case needs no process inspection.
        if postmaster.socket_directory.parent == self.home or postmaster.is_running_in(self.data_directory):
            return postmaster
        return None

    def _create_database(self) -> None:
        if self.data_directory.exists():
            raise DatabaseError(
                f"{self.data_directory} is not a PostgreSQL data directory. Set MOLCLUSTDB_HOME to another directory."
            )
        account = self._get_account()
        initdb = self.find_bin_directory() / "initdb"
        # Renamed when complete, so that an interruption leaves no partial database.
        staging_directory = self.home / "partial-data"
        shutil.rmtree(staging_directory, ignore_errors=True)
        account.create_private_directory(staging_directory)
        with track_progress("Creating the embedded database"):
            process = account.run_command(initdb, *INITDB_OPTIONS, data_directory=staging_directory)
        if process.returncode:
            shutil.rmtree(staging_directory, ignore_errors=True)
            raise DatabaseError(f"Cannot create a database in {self.home}: {_extract_error_message(process.stderr)}.")
        descriptor = os.open(staging_directory / "postgresql.conf", os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW)
        with os.fdopen(descriptor, "w") as file:
            file.write(render_tuning_settings())
            file.flush()
            os.fsync(file.fileno())
        staging_directory.rename(self.data_directory)

    def _ensure_running(self, port: int | None) -> Postmaster:
        """Start the server unless it is running, and wait until it accepts connections."""
        start_time = time.monotonic()
        while not (ready_postmaster := self._find_ready_postmaster()):
            postmaster = Postmaster.read_pid_file(self.data_directory)
            elapsed_seconds = time.monotonic() - start_time
            if postmaster and postmaster.is_running_in(self.data_directory):
                timeout = STALE_PROCESS_TIMEOUT_SECONDS if postmaster.status == "ready" else RECOVERY_TIMEOUT_SECONDS
                if elapsed_seconds > timeout:
                    raise DatabaseError("The embedded server is running but not responding. Run `molclustdb db stop`.")
            elif error_message := self._try_start_postmaster(port):
                # The backends of a killed server keep its shared memory until they exit.
                is_transient = re.search("pre-existing shared memory|already exists", error_message)
                if not is_transient or elapsed_seconds > STALE_PROCESS_TIMEOUT_SECONDS:
                    log_path = self.data_directory / LOG_FILE_NAME
                    raise DatabaseError(f"The embedded server did not start: {error_message}. See {log_path}.")
            else:
                log_note(f"Started PostgreSQL in {self.home}. It stays up until `molclustdb db stop`.")
                continue
            time.sleep(POLL_INTERVAL_SECONDS)
        return ready_postmaster

    def _try_start_postmaster(self, port: int | None) -> str | None:
        """Run `pg_ctl start` once. Return the error message, or None on success."""
        account = self._get_account()
        pg_ctl = self.find_bin_directory() / "pg_ctl"
        socket_directory = self._choose_socket_directory()
        account.create_private_directory(socket_directory)
        self._write_home_file(LISTEN_FILE_NAME, render_listen_settings(socket_directory, port), 0o644)
        log_path = self.data_directory / LOG_FILE_NAME
        with suppress(FileNotFoundError):
            log_path.replace(log_path.with_suffix(".old.log"))
        process = account.run_command(
            pg_ctl, "start", *PG_CTL_OPTIONS, f"--log={LOG_FILE_NAME}", data_directory=self.data_directory
        )
        if process.returncode == 0:
            return None
        _remove_if_temporary(socket_directory)
        return _extract_error_message(log_path.read_text(errors="replace") if log_path.exists() else process.stderr)

    def _choose_socket_directory(self) -> Path:
        """Return `home/socket` if a socket can have that path, else a new temporary directory."""
        directory = self.home / "socket"
        # Commas and quotes are special to libpq or in postgresql.conf.
        has_safe_characters = re.fullmatch(r"[\w ./+@~-]+", str(directory), re.ASCII)
        if has_safe_characters and len(bytes(directory)) <= MAX_SOCKET_DIRECTORY_BYTES:
            return directory
        return Path(tempfile.mkdtemp(prefix=TEMPORARY_SOCKET_PREFIX))

    def _stop_postmaster(self, mode: str) -> bool:
        postmaster = Postmaster.read_pid_file(self.data_directory)
        if not (postmaster and postmaster.is_running_in(self.data_directory)):
            return False
        pg_ctl = self.find_bin_directory() / "pg_ctl"
        process = self._get_account().run_command(
            pg_ctl, "stop", *PG_CTL_OPTIONS, f"--mode={mode}", data_directory=self.data_directory
        )
        if process.returncode:
            raise DatabaseError(f"The embedded server did not stop: {_extract_error_message(process.stderr)}.")
        _remove_if_temporary(postmaster.socket_directory)
        return True

    def _read_saved_port(self) -> int | None:
        path = self.home / "port"
        return (int(path.read_text()) or None) if path.exists() else None

    def _set_password(self, postmaster: Postmaster) -> None:
        """Set the superuser's password to the one in `home/password`, which is generated if it is missing."""
        path = self.home / "password"
        if not path.exists():
            self._write_home_file(path.name, secrets.token_hex(24), 0o600)
        with open_connection(postmaster.url) as connection:
            # Hashed by the client, so that the password cannot appear in the server's log.
            verifier = connection.pgconn.encrypt_password(path.read_bytes(), SUPERUSER_NAME.encode(), b"scram-sha-256")
            connection.execute(f"ALTER ROLE {SUPERUSER_NAME} PASSWORD '{verifier.decode()}'")

    def _write_home_file(self, name: str, text: str, mode: int) -> None:
        """Atomically replace the file `name` in `home` by one with `text` and the permissions `mode`."""
        with tempfile.NamedTemporaryFile("w", dir=self.home, delete=False) as file:
            file.write(text)
        Path(file.name).chmod(mode)
        Path(file.name).replace(self.home / name)

    @contextmanager
    def _lock_home(self) -> Iterator[None]:
        from filelock import FileLock

        with FileLock(self.home / "start.lock", mode=0o600):
            yield

    @contextmanager
    def _translate_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DatabaseError(
                f"Cannot use {error.filename or self.home} for the embedded database: {error.strerror or error}. "
                "Set MOLCLUSTDB_HOME to a directory that you own."
            ) from error


def _remove_if_temporary(socket_directory: Path) -> None:
    if str(socket_directory).startswith(TEMPORARY_SOCKET_PREFIX):
        with suppress(OSError):
            socket_directory.rmdir()


def _extract_error_message(output: str) -> str:
    """Return the first error in the `output` of a PostgreSQL program, or else all of it, on one line."""
    match = re.search(r"(?:FATAL:|PANIC:|error:|LOG:(?=\s+could not bind))\s+(.*)", output)
    return " ".join((match[1] if match else output).split()).rstrip(".")
