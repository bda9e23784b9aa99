"""Iterators over the lines or rows of an input, from which a columnar reader can also take many at once."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias, TypeVar

from molclustdb.formats.streams import MAX_RECORD_CHARS, truncate_segment

if TYPE_CHECKING:
    import pyarrow as pa

# A block of lines ends when it reaches either size.
BLOCK_LINES = 4096
BLOCK_CHARS = 1 << 21

Batch = TypeVar("Batch")
Cells: TypeAlias = "pa.Array | list[Any]"  # those of one column
# Takes the table's column count. Returns the next rows as columns, or None if they must be read row by row.
ColumnReader = Callable[[int], list[Cells] | None]


class LineReader(Iterator[str]):
    """The lines of the text in `blocks`, as `split_text` yields them. The text must end in a line feed."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self._texts = _align_to_lines(blocks)
        self._lines: deque[str] = deque()
        self._declined_line_count = 0

    @classmethod
    def from_lines(cls, lines: Sequence[str]) -> Self:
        reader = cls(iter(()))
        reader.push_back_lines(lines)
        return reader

    def __next__(self) -> str:
        if not self._lines:
            self._lines.extend(next(self._texts)[:-1].split("\n"))
        self._declined_line_count = max(self._declined_line_count - 1, 0)
        return self._lines.popleft()

    def push_back_lines(self, lines: Sequence[str]) -> None:
        """Push back `lines`, so that they are read next."""
        self._lines.extendleft(reversed(lines))

    def read_block(self, split_block: Callable[[str], list[Cells] | None]) -> list[Cells] | None:
        """Return `split_block(text)` for the next lines. If that is None, they remain to be read one by one."""
        if self._declined_line_count > 0:
            return None
        texts = [f"{line}\n" for line in self._lines]
        line_count, char_count = len(texts), sum(map(len, texts))
        self._lines.clear()
        while line_count < BLOCK_LINES and char_count < BLOCK_CHARS and (text := next(self._texts, None)):
            texts.append(text)
            line_count += text.count("\n")
            char_count += len(text)
        if not texts:
            return None
        text = "".join(texts)
        columns = split_block(text) if max(map(len, texts)) <= MAX_RECORD_CHARS else None
        if columns is None:
            self._lines.extend(text[:-1].split("\n"))
            self._declined_line_count = line_count
        return columns


def _align_to_lines(blocks: Iterator[str]) -> Iterator[str]:
    """Yield the text of `blocks` in pieces that end in a line feed."""
    remainder = ""
    for block in blocks:
        end = block.rfind("\n") + 1
        if end:
            yield remainder + block[:end]
            remainder = ""
        remainder = truncate_segment(remainder + block[end:])


class BatchRowReader(Iterator[Sequence[Any]], Generic[Batch]):
    """The rows of `batches`, such as slices of a DataFrame. `to_rows` and `to_columns` give the cells of a batch."""

    def __init__(
        self,
        batches: Iterator[Batch],
        to_rows: Callable[[Batch], Iterator[Sequence[Any]]],
        to_columns: Callable[[Batch], list[Cells]],
    ) -> None:
        self._batches = batches
        self._to_rows = to_rows
        self._to_columns = to_columns
        self._batch: Batch | None = None  # the one whose rows are being read
        self._rows: Iterator[Sequence[Any]] = iter(())
        self._row_index = 0

    def __next__(self) -> Sequence[Any]:
        while (row := next(self._rows, None)) is None:
            self._batch = next(self._batches)
            self._rows = self._to_rows(self._batch)
            self._row_index = 0
        self._row_index += 1
        return row

    def read_columns(self, column_count: int) -> list[Cells] | None:
        """Return the rest of the current batch, or else the next batch. This is a `ColumnReader`."""
        batch = next(self._batches, None) if self._batch is None else self._batch
        first_row = self._row_index
        self._batch, self._rows, self._row_index = None, iter(()), 0
        return None if batch is None else [cells[first_row:] for cells in self._to_columns(batch)]
