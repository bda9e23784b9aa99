import pytest


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes `lines` to the temporary file `name`, and returns its path."""

    def write_lines(name, *lines):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        return tmp_path / name

    return write_lines


@pytest.fixture
def row_versions(sql):
    """Return a function whose result changes after any write to the compound tables, even of equal values."""
    tables = "library", "source", "compound", "record", "reject", "fingerprint", "coverage"
    return lambda: [sql(f"SELECT xmin::text, ctid::text FROM molclust.{table} ORDER BY ctid") for table in tables]
