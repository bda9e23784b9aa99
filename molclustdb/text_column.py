"""A column of byte strings in two numpy arrays, as in Arrow. Small imports use it without importing pyarrow."""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pyarrow as pa

_HASH_WEIGHTS = np.frombuffer(hashlib.shake_128(b"").digest(8 * 2048), np.uint64)  # pseudorandom, by byte index


@dataclass(frozen=True, slots=True)
class TextColumn:
    """Value `i` is `data[offsets[i] : offsets[i + 1]]`. `offsets` starts at 0 and ends at `len(data)`."""

    offsets: NDArray[np.int64]
    data: NDArray[np.uint8]

    @classmethod
    def from_lengths(cls, lengths: Any, data: Any) -> Self:
        """Split the buffer `data` into values of `lengths` bytes."""
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        return cls(offsets, np.frombuffer(data, np.uint8))

    @classmethod
    def from_bytes(cls, values: Sequence[bytes]) -> Self:
        return cls.from_lengths(np.fromiter(map(len, values), np.int64, len(values)), b"".join(values))

    @classmethod
    def from_strings(cls, values: "Sequence[str | None] | pa.StringArray") -> "TextColumn":
        """Encode a sequence as UTF-8, or wrap an Arrow array of the type `string`. A null becomes an empty value."""
        if isinstance(values, Sequence):
            return cls.from_bytes([value.encode(errors="surrogatepass") if value else b"" for value in values])
        _, offset_buffer, data_buffer = values.buffers()
        offsets = np.frombuffer(offset_buffer, np.int32, len(values) + 1, 4 * values.offset).astype(np.int64)
        column = cls(offsets - offsets[0], np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]])
        # Arrow does not specify the bytes of a null.
        return column.clear_rows(~to_bool_array(values.is_valid())) if values.null_count else column

    @classmethod
    def from_array(cls, values: NDArray[Any]) -> Self:
        """Return the bytes of each element along the first axis of `values`."""
        return cls.from_lengths(np.full(len(values), values[:1].nbytes), values.tobytes())

    @classmethod
    def repeat_value(cls, value: bytes, row_count: int) -> Self:
        return cls.from_lengths(np.full(row_count, len(value)), value * row_count)

    @classmethod
    def join_columns(cls, columns: Sequence["TextColumn"]) -> "TextColumn":
        """Concatenate the values of `columns` row by row."""
        columns = [column for column in columns if len(column.data)] or columns[:1]
        if len(columns) == 1:
            return columns[0]
        offsets = np.sum([column.offsets for column in columns], axis=0)
        if "pyarrow.compute" in sys.modules:  # it is faster, but only a large job repays importing it
            return cls(offsets, _join_with_arrow(columns)[: offsets[-1]])
        data = np.empty(offsets[-1], np.uint8)
        starts = offsets[:-1].copy()
        for column in columns:
            lengths = column.lengths
            data[_expand_ranges(starts, lengths, column.offsets)] = column.data
            starts += lengths
        return cls(offsets, data)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self.offsets[1:] - self.offsets[:-1]

    def take_rows(self, rows: NDArray[np.intp]) -> "TextColumn":
        """Return the values at the indices `rows`."""
        if len(rows) == len(self) and np.array_equal(rows, np.arange(len(self))):
            return self
        lengths = self.lengths[rows]
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        return TextColumn(offsets, self.data[_expand_ranges(self.offsets[rows], lengths, offsets)])

    def expand_to_mask(self, mask: NDArray[np.bool_]) -> "TextColumn":
        """Return a column that has these values where `mask` is true, and empty values elsewhere."""
        lengths = np.zeros(len(mask), np.int64)
        lengths[mask] = self.lengths
        return TextColumn.from_lengths(lengths, self.data)

    def clear_rows(self, mask: NDArray[np.bool_]) -> "TextColumn":
        """Return a column whose values are empty where `mask` is true."""
        lengths = self.lengths
        if not lengths[mask].any():
            return self
        return TextColumn.from_lengths(np.where(mask, 0, lengths), self.data[np.repeat(~mask, lengths)])

    def replace_rows(self, values_by_row: Mapping[int, bytes]) -> "TextColumn":
        """Return a column with other values in the rows that are keys of `values_by_row`."""
        if not values_by_row:
            return self
        new_values = TextColumn.from_bytes(list(values_by_row.values()))
        offsets = np.concatenate([self.offsets[:-1], new_values.offsets + len(self.data)])
        rows = np.arange(len(self))
        rows[list(values_by_row)] = len(self) + np.arange(len(new_values))
        return TextColumn(offsets, np.concatenate([self.data, new_values.data])).take_rows(rows)

    def find_rows(self, byte_mask: NDArray[np.bool_]) -> NDArray[np.intp]:
        """Return the row of each byte of `data` for which `byte_mask` is true."""
        return np.searchsorted(self.offsets, np.flatnonzero(byte_mask), side="right") - 1

    def compute_hashes(self) -> NDArray[np.uint64]:
        """Return a hash of each value. It is not collision-resistant."""
        byte_indices = _expand_ranges(np.zeros(len(self), np.int64), self.lengths, self.offsets)
        sums = np.zeros(len(self.data) + 1, np.uint64)
        np.cumsum(_HASH_WEIGHTS.take(byte_indices, mode="wrap") * self.data, out=sums[1:])
        return np.diff(sums[self.offsets])

    def to_bytes(self) -> list[bytes]:
        data = self.data.tobytes()
        return [data[start:end] for start, end in pairwise(self.offsets.tolist())]

    def to_strings(self) -> list[str]:
        return [value.decode(errors="surrogatepass") for value in self.to_bytes()]

    def to_arrow(self, is_null: NDArray[np.bool_] | None = None) -> "pa.StringArray":
        """Wrap the values, which must be valid UTF-8. Unlike `pyarrow.array`, this does not import pandas."""
        import pyarrow as pa

        validity = None if is_null is None else pa.py_buffer(np.packbits(~is_null, bitorder="little"))
        buffers = [validity, pa.py_buffer(self.offsets.astype(np.int32)), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.string(), len(self), buffers)


def to_bool_array(values: "pa.BooleanArray") -> NDArray[np.bool_]:
    """Convert `values` to numpy, with False for a null."""
    validity, bits = (
        np.unpackbits(np.frombuffer(buffer, np.uint8), bitorder="little")[values.offset :][: len(values)]
        if buffer
        else 1
        for buffer in values.buffers()
    )
    return np.broadcast_to(validity & bits, len(values)).astype(bool)


def _join_with_arrow(columns: Sequence[TextColumn]) -> NDArray[np.uint8]:
    """Return the bytes of the values of `columns`, row by row."""
    import pyarrow as pa
    import pyarrow.compute as pc

    separators = TextColumn.repeat_value(b"", len(columns[0]))  # a scalar would import pandas
    arrays = [
        pa.Array.from_buffers(
            pa.large_binary(), len(column), [None, pa.py_buffer(column.offsets), pa.py_buffer(column.data)]
        )
        for column in [*columns, separators]
    ]
    return np.frombuffer(pc.binary_join_element_wise(*arrays).buffers()[2], np.uint8)


def _expand_ranges(starts: NDArray[np.int64], lengths: NDArray[np.int64], offsets: NDArray[np.int64]) -> NDArray[Any]:
    """Concatenate `range(start, start + length)` for each row. `offsets` is the cumulative sum of `lengths`, from 0."""
    indices = np.repeat(starts - offsets[:-1], lengths)
    indices += np.arange(len(indices))
    return indices
