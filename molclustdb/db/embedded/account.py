"""The OS account that runs the server: the user's own or, for root, an existing unprivileged account."""

import os
import pwd
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from molclustdb.config.environment import ROOT_HOME_DIRECTORY, is_root
from molclustdb.errors import DatabaseError

UNPRIVILEGED_ACCOUNT_NAMES = ("postgres", "nobody")
# PGPORT and similar variables would override postgresql.conf, and the server must not inherit the user's secrets.
INHERITED_VARIABLES = ("PATH", "TZ", "LD_LIBRARY_PATH")


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int

    @classmethod
    def for_data_directory(cls, data_directory: Path) -> "Account":
        """Return the account that must run the server in `data_directory`, which need not exist yet."""
        if not is_root():
            return cls(os.geteuid(), os.getegid())
        if data_directory.exists():
            return cls(data_directory.stat().st_uid, data_directory.stat().st_gid)
        for name in UNPRIVILEGED_ACCOUNT_NAMES:
            try:
                entry = pwd.getpwnam(name)
            except KeyError:
                continue
            return cls(entry.pw_uid, entry.pw_gid)
        raise DatabaseError(
            f"PostgreSQL cannot run as root, and there is no account {' or '.join(UNPRIVILEGED_ACCOUNT_NAMES)}. "
            "Run molclustdb as an unprivileged user."
        )

    def run_command(self, *command: str | Path, data_directory: Path | None = None) -> subprocess.CompletedProcess[str]:
        """Run `command` as this account with a minimal environment, and capture its output."""
        environment = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
        environment["LC_ALL"] = "C"
        if data_directory:
            # pg_ctl would pass the argument of -D through a shell.
            environment["PGDATA"] = str(data_directory)
        user_options: dict[str, Any] = {"user": self.uid, "group": self.gid, "extra_groups": []} if is_root() else {}
        return subprocess.run(
            command,
            cwd=data_directory or "/",
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            **user_options,
        )

    def has_execute_permission(self, path: Path) -> bool:
        """Return whether this account can execute the file, or enter the directory, at `path`."""
        return self.run_command("/bin/sh", "-c", 'test -x "$0"', path).returncode == 0

    def create_private_directory(self, directory: Path) -> None:
        """Create `directory` if it is missing, and restrict it to this account."""
        directory.mkdir(mode=0o700, exist_ok=True)
        if is_root():
            os.chown(directory, self.uid, self.gid, follow_symlinks=False)
        directory.chmod(0o700)

    def prepare_home(self, home: Path) -> None:
        """Create `home` and let this account enter it, without changing any existing parent directory."""
        if not is_root():
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            return
        existing_parent = next(parent for parent in home.parents if parent.exists())
        if not self.has_execute_permission(existing_parent):
            raise DatabaseError(
                f"PostgreSQL cannot run as root, and other accounts cannot enter {existing_parent}. "
                f"Set MOLCLUSTDB_HOME to a directory that they can enter, or unset it to use {ROOT_HOME_DIRECTORY}."
            )
        for directory in [*reversed(home.parents), home]:
            if not directory.is_dir():
                directory.mkdir(exist_ok=True)
                directory.chmod(0o711)
        if not self.has_execute_permission(home):
            home.chmod(home.stat().st_mode | 0o011)
