"""Read `postmaster.pid`, and check whether the server that it describes is running."""

import socket
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

# Not `molclust`: the default search_path would put that role's own tables in our schema.
SUPERUSER_NAME = "postgres"


@dataclass(frozen=True)
class Postmaster:
    """The main server process, as its pid file describes it."""

    pid: int
    port: int
    socket_directory: Path
    status: str

    @classmethod
    def read_pid_file(cls, data_directory: Path) -> "Postmaster | None":
        """Parse the pid file in `data_directory`. Return None if it is missing or incomplete."""
        try:
            lines = (data_directory / "postmaster.pid").read_text().splitlines()
            pid, _, _, port, socket_directory, _, _, status = lines
        except (FileNotFoundError, ValueError):  # the server writes the file line by line during start-up
            return None
        return cls(int(pid), int(port), Path(socket_directory), status.strip())

    @property
    def url(self) -> str:
        """The URL of the Unix socket."""
        return f"postgresql://{SUPERUSER_NAME}@/postgres?host={quote(str(self.socket_directory))}&port={self.port}"

    def is_accepting_connections(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return self.status == "ready" and probe.connect_ex(f"{self.socket_directory}/.s.PGSQL.{self.port}") == 0

    def is_running_in(self, data_directory: Path) -> bool:
        """Return whether the process serves `data_directory`. A pid file may be stale, or copied from elsewhere."""
        import psutil

        try:
            process = psutil.Process(self.pid)
            if process.status() == psutil.STATUS_ZOMBIE or process.name() != "postgres":
                return False
            return data_directory.samefile(process.cwd())
        except psutil.AccessDenied:  # root in a container may not inspect another account's processes
            return True
        except (psutil.NoSuchProcess, FileNotFoundError):
            return False
