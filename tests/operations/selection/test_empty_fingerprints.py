"""Diverse picks take the compounds with empty fingerprints last."""

from pathlib import Path

import numpy as np
import pytest

import molclustdb

INPUT_PATH = Path(__file__).parents[2] / "data" / "regressions" / "empty_fp.smi"


@pytest.fixture
def db(url):
    with molclustdb.connect(url) as connection:
        connection.import_files(INPUT_PATH, library="lib", fingerprint="rdkit", threads=1)
        yield connection


def test_picks_take_empty_fingerprints_last(db):
    db.cluster("butina", library="lib", method="butina")
    assert db.cluster("lib", similarity=0.2).largest == 5  # the empty ones
    for options in [
        {"library": "lib", "method": "maxmin"},
        {"library": "lib", "method": "sphere"},
        {"clustering": "butina"},
    ]:
        for count in 4, 9:
            compounds = db.pick("plate", count=count, replace=True, **options).column("compound")
            assert sorted(compounds[:4]) == ["A1", "A2", "A3", "A4"] and len(compounds) == count, options
    # Each cluster gives one compound before any gives a second, so the empty cluster ends each round.
    compounds = db.pick("plate", clustering="lib", count=9, replace=True).column("compound")
    assert "".join(compound[0] for compound in compounds) == "AAAEAEEEE"
    medoids = db.pick("plate", clustering="lib", method="medoids", count=9, replace=True).column("compound")
    assert [medoid[0] for medoid in medoids] == ["A"] * (len(medoids) - 1) + ["E"]


def test_array_picks_take_empty_rows_last():
    packed = np.array([[0, 0], [3, 0], [0, 0], [3, 0], [0, 7]], np.uint8)
    assert molclustdb.maxmin(packed, 5).tolist() == [1, 4, 3, 0, 2]
    assert molclustdb.sphere_exclusion(packed, 0.5).tolist() == [1, 4, 0, 2]
