"""The operations on a `TextColumn` give the same values as those on lists of bytes."""

import importlib
import random
import sys

import numpy as np
import pytest

from molclustdb.text_column import TextColumn


def create_values(rng, row_count):
    max_length = rng.choice([0, 1, 9])
    return [rng.randbytes(rng.randint(0, max_length)) for _ in range(row_count)]


@pytest.mark.parametrize("is_arrow_imported", [False, True])
def test_join_columns(monkeypatch, is_arrow_imported):
    importlib.import_module("pyarrow.compute")
    if not is_arrow_imported:
        monkeypatch.delitem(sys.modules, "pyarrow.compute")
    rng = random.Random(0)
    for _ in range(200):
        row_count = rng.randrange(6)
        columns = [create_values(rng, row_count) for _ in range(rng.randint(1, 4))]
        joined = TextColumn.join_columns(list(map(TextColumn.from_bytes, columns)))
        assert joined.to_bytes() == list(map(b"".join, zip(*columns, strict=True)))
        assert len(joined.data) == joined.offsets[-1]


def test_clear_rows():
    rng = random.Random(0)
    for _ in range(200):
        values = create_values(rng, rng.randrange(6))
        mask = np.array([rng.random() < 0.5 for _ in values], bool)
        expected = [b"" if is_cleared else value for value, is_cleared in zip(values, mask, strict=True)]
        assert TextColumn.from_bytes(values).clear_rows(mask).to_bytes() == expected
