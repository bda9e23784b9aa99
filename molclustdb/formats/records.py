"""The record types that every source of compounds yields: files, DataFrames, the SQL queue and linked tables."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import IO, TYPE_CHECKING, Literal, NamedTuple

from molclustdb.config.fingerprints import Fingerprint
from molclustdb.errors import InputError

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from numpy.typing import NDArray

    from molclustdb.text_column import TextColumn

Scalar = str | int | float | bool | None
Notation = Literal["smiles", "molblock", "inchi", "hex"]

# The fields are fingerprint, smiles, parent_smiles, heavy_atoms, is_peptide, is_inorganic, is_mixture, skeleton hash.
# It is a plain tuple because millions are sent between processes, and a named tuple pickles several times slower.
StructureDescription = tuple[bytes, str | None, str | None, int | None, bool | None, bool | None, bool | None, int]


class Record(NamedTuple):
    """One input compound, before RDKit has parsed its structure."""

    number: int  # 1-based position among the records of the source
    compound_id: str | None  # None if the source has no id for this record
    structure: str  # in the notation of the source
    properties: dict[str, Scalar]
    rejection_reason: str | None = None  # set if the reader has already found the record invalid


class InputFile(NamedTuple):
    """A regular file, or a member of an archive, whose `path` is then that of the archive followed by its name."""

    path: Path
    open_content: Callable[[], IO[bytes]]

    @classmethod
    def from_path(cls, path: Path) -> "InputFile":
        return cls(path, lambda: path.open("rb"))


@dataclass
class RecordBatch:
    """The fields of n records, as columns."""

    numbers: "NDArray[np.int64]"
    compound_ids: "TextColumn"  # empty for a record without an id
    structures: "pa.StringArray | list[str | None]"  # null for a rejected record
    properties: "TextColumn"  # JSON objects
    rejects: dict[int, Record]  # by row, the records that the reader has found invalid

    def __len__(self) -> int:
        return len(self.numbers)


@dataclass
class RecordSource:
    """A single-use stream of records, with the metadata that its reader detected."""

    name: str
    notation: Notation
    records: Iterator[Record]
    fingerprint: Fingerprint | None = None  # set only for an FPS file, whose notation is "hex"
    software: str | None = None  # the `#software` header of an FPS file
    id_column: str | None = None
    structure_column: str | None = None
    notes: list[str] = field(default_factory=list)  # messages for the user; complete once `records` is exhausted
    files: list[InputFile] = field(default_factory=list)  # those that have these records; none for a pipe
    is_sdf: bool = False
    # Takes the next of `records` as columns, or returns None if they must be read one by one for now.
    read_batch: Callable[[], RecordBatch | None] | None = None
    # In a concatenation of files: the first record number and the notation of each later file, in ascending order.
    notation_changes: list[tuple[int, Notation]] = field(default_factory=list)

    def get_notation(self, record: Record) -> Notation:
        """Return the notation of `record`, which was read from this source."""
        index = bisect_right(self.notation_changes, record.number, key=itemgetter(0))
        return self.notation_changes[index - 1][1] if index else self.notation


def parse_hex_fingerprint(text: str, fingerprint: Fingerprint) -> bytes:
    """Decode the hexadecimal `text` of an FPS record. Raise `InputError` unless it has the width of `fingerprint`."""
    try:
        packed = bytes.fromhex(text)
    except ValueError:
        raise InputError("the fingerprint is not hexadecimal") from None
    if len(packed) != fingerprint.byte_count or int.from_bytes(packed, "little") >> fingerprint.bits:
        raise InputError(f"the fingerprint does not have {fingerprint.bits} bits")
    return packed
