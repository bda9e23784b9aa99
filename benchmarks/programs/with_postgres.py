"""Measure PostgreSQL without molclustdb."""

import os
import tempfile
import time
from pathlib import Path

import psycopg

from programs.timing import measure_median_seconds

COPY_BLOCK_BYTES = 1 << 20


def measure_copy_in(table_names: list[str]) -> dict[str, float]:
    """Empty the private tables `table_names`, and time a binary COPY of their rows back in, with the commit."""
    with psycopg.connect(os.environ["MOLCLUSTDB_URL"]) as connection, tempfile.TemporaryDirectory() as directory:
        cursor = connection.cursor()
        for name in table_names:
            with (
                Path(directory, name).open("wb") as file,
                cursor.copy(f"COPY molclust.{name} TO STDOUT BINARY") as copy,
            ):
                file.writelines(copy)
            cursor.execute(f"TRUNCATE molclust.{name}")
        connection.commit()
        start_time = time.perf_counter()
        for name in table_names:
            with (
                Path(directory, name).open("rb") as file,
                cursor.copy(f"COPY molclust.{name} FROM STDIN BINARY") as copy,
            ):
                while block := file.read(COPY_BLOCK_BYTES):
                    copy.write(block)
        connection.commit()
        return {"seconds": time.perf_counter() - start_time}


def measure_copy(query: str, output_path: str) -> dict[str, float]:
    """Time a COPY of `query` to a CSV file on the client, as psql's \\copy does it."""
    statement = f"COPY ({query}) TO STDOUT CSV HEADER"

    def copy_to_file() -> None:
        with Path(output_path).open("wb") as file, connection.cursor().copy(statement) as copy:
            file.writelines(copy)

    with psycopg.connect(os.environ["MOLCLUSTDB_URL"]) as connection:
        return {"seconds": measure_median_seconds(copy_to_file, max_runs=1)[0]}
