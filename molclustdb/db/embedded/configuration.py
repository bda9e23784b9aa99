"""Render the embedded server's configuration files."""

import shutil
from pathlib import Path

LISTEN_FILE_NAME = "listen.conf"
SOCKET_ONLY_PORT = 5432  # without a TCP address, the port is only part of the socket's file name
MEGABYTE = 1 << 20


def render_tuning_settings() -> str:
    """Return the lines to append to a new postgresql.conf. They suit bulk loads, and keep full crash safety."""
    import psutil

    memory_megabytes = psutil.virtual_memory().total // MEGABYTE
    settings = {
        "listen_addresses": "''",
        "unix_socket_directories": "''",
        "unix_socket_permissions": "0700",
        "shared_buffers": f"{min(1024, memory_megabytes // 8)}MB",
        "effective_cache_size": f"{memory_megabytes // 2}MB",
        "work_mem": f"{min(64, max(4, memory_megabytes // 128))}MB",
        "maintenance_work_mem": f"{min(512, memory_megabytes // 16)}MB",
        "wal_buffers": "32MB",
        "max_wal_size": "4GB",
        "checkpoint_timeout": "15min",
        "random_page_cost": "1.1",
        "jit": "off",
        "log_checkpoints": "off",
    }
    shared_memory = Path("/dev/shm")
    if shared_memory.is_dir() and shutil.disk_usage(shared_memory).total < 1024 * MEGABYTE:
        # Parallel joins would fail with the 64 MB that a container has by default.
        settings["dynamic_shared_memory_type"] = "sysv"
    lines = "".join(f"{name} = {value}\n" for name, value in settings.items())
    return f"\n# molclustdb\n{lines}include_if_exists = '../{LISTEN_FILE_NAME}'\n"


def render_listen_settings(socket_directory: Path, port: int | None) -> str:
    """Return the content of listen.conf. With a `port`, the server also listens on the loopback address."""
    return (
        "# Written at each start. Put your own settings in data/postgresql.conf.\n"
        f"unix_socket_directories = '\"{socket_directory}\"'\n"
        f"listen_addresses = '{'127.0.0.1' if port else ''}'\n"
        f"port = {port or SOCKET_ONLY_PORT}\n"
    )
