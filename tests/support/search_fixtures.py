"""Fixtures that the search and selection tests share."""

import uuid
from pathlib import Path

import pytest
from rdkit import RDConfig

import molclustdb
from tests.conftest import create_temporary_database


@pytest.fixture(scope="session")
def common_url(server_url):
    """The URL of one database for all these tests. Each test isolates its objects with the `name` fixture."""
    with create_temporary_database(server_url) as database_url:
        yield database_url


@pytest.fixture
def db(common_url):
    with molclustdb.connect(common_url) as connection:
        yield connection


@pytest.fixture
def name():
    """A unique name for the libraries, clusterings, picks and splits of one test."""
    return f"n{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def nci(common_url):
    """The ids and SMILES of the library and clustering `nci`, which no test may change."""
    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()[:400]
    compounds = {f"NCI{line.split()[1]}": line.split()[0] for line in lines}
    with molclustdb.connect(common_url) as connection:
        assert connection.register(compounds, library="nci", as_drawn=True).added == len(compounds)
        connection.cluster("nci")
    return compounds


@pytest.fixture
def write_fps(tmp_path):
    """A function that writes a boolean matrix as an FPS file and returns its path. Default ids are c0000, c0001, ..."""
    from tests.support.fingerprint_samples import pack_bits

    def write_file(bits, ids=None, kind="test", software="test/1"):
        ids = [f"c{row:04}" for row in range(len(bits))] if ids is None else ids
        rows = "".join(
            f"{row.tobytes().hex()}\t{compound_id}\n" for row, compound_id in zip(pack_bits(bits), ids, strict=True)
        )
        path = tmp_path / f"{uuid.uuid4().hex}.fps"
        path.write_text(f"#FPS1\n#num_bits={bits.shape[1]}\n#type={kind}\n#software={software}\n{rows}")
        return path

    return write_file
