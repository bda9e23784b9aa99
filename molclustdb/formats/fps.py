"""Read and write FPS files: `#key=value` header lines, then a hexadecimal fingerprint, a tab and an id per line."""

import hashlib
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial

from molclustdb.config.fingerprints import FPS_PREFIX, MAX_BITS, Fingerprint
from molclustdb.errors import InputError
from molclustdb.formats.records import Record, RecordBatch, RecordSource
from molclustdb.formats.row_readers import Cells, LineReader
from molclustdb.formats.smiles_grammar import is_smiles
from molclustdb.formats.streams import BLOCK_BYTES, MAX_RECORD_CHARS, RECORD_TOO_LONG_REASON
from molclustdb.formats.values import format_cell, parse_properties


def is_fps(first_block: str) -> bool:
    """Return whether `first_block` starts with an FPS header or an FPS record."""
    match = re.match(r"\s*(?:#FPS1|(?:#.*\n)*#num_bits=|(?:#.*\n)*+([0-9a-fA-F]{32,}\t.*))", first_block[:100_000])
    # A long alkane is hexadecimal too, and so is a hash that serves as the id of a SMILES.
    return match is not None and not any(len(cell) > 2 and is_smiles(cell) for cell in (match[1] or "").split("\t"))


def format_fps_header(fingerprint: Fingerprint, software: str) -> str:
    """Return the header lines for fingerprints of the type `fingerprint` that `software` computed."""
    fps_type = fingerprint.kind.removeprefix(FPS_PREFIX)
    if not fingerprint.is_imported:
        fps_type = f"molclustdb-{fps_type}/1 bits={fingerprint.bits} as_drawn={int(fingerprint.as_drawn)}"
    return f"#FPS1\n#num_bits={fingerprint.bits}\n#type={fps_type}\n#software={software}\n"


def format_fps_record(compound_id: str, packed_fingerprint: bytes) -> str:
    """Return one FPS line. Raise `InputError` if `compound_id` contains a separator."""
    if "\t" in compound_id or "\n" in compound_id or "\r" in compound_id:
        raise InputError(f"FPS cannot store the tab or line break in the id {compound_id!r}. Export to .csv.")
    return f"{packed_fingerprint.hex()}\t{compound_id}\n"


def create_fps_source(source_name: str, lines: LineReader, exit_stack: ExitStack) -> RecordSource:
    """Parse the header at the start of `lines`, and return a source that streams the remaining lines as records.

    Without a `#type` line, the type is a digest of the records, and `exit_stack` deletes a temporary copy of them.
    """
    header: dict[str, str] = {}
    for line in filter(str.strip, lines):
        if not line.lstrip().startswith("#"):
            first_record_line = line
            break
        key, value = _parse_header_line(line)
        if key in ("num_bits", "type", "software"):
            header[key] = value
    else:
        raise InputError(f"{source_name} has an FPS header but no fingerprints. Check that it was saved in full.")
    bit_count_text = header.get("num_bits", str(4 * len(first_record_line.split()[0])))
    if not re.fullmatch("[0-9]{1,9}", bit_count_text) or not 1 <= int(bit_count_text) <= MAX_BITS:
        raise InputError(f"{source_name} has {bit_count_text[:20]!r} bits. Use fingerprints of 1 to {MAX_BITS} bits.")
    notes = []
    lines.push_back_lines([first_record_line])
    fps_type = header.get("type")
    if not fps_type:
        digest, lines = _hash_lines(filter(str.strip, lines), exit_stack)
        fps_type = f"untyped {digest}"
        notes.append("The file has no #type line, so its fingerprints cannot be compared with those of another file.")
    reader = _FpsReader(source_name, lines, header)
    return RecordSource(
        source_name,
        "hex",
        reader.read_records(),
        fingerprint=Fingerprint(FPS_PREFIX + fps_type, int(bit_count_text)),
        software=header.get("software"),
        id_column="column_2",
        structure_column="column_1",
        notes=notes,
        read_batch=reader.read_batch,
    )


def _hash_lines(lines: Iterator[str], exit_stack: ExitStack) -> tuple[str, LineReader]:
    """Consume `lines`, and return a digest of the records among them and a second iterator over them."""
    digest = hashlib.blake2b(digest_size=8)
    copy = exit_stack.enter_context(tempfile.TemporaryFile("w+", encoding="utf-8", newline=""))  # noqa: SIM115
    for line in lines:
        copy.write(f"{line}\n")
        if line[0] != "#":
            digest.update(f"{line}\n".encode().lower())
    copy.seek(0)
    return digest.hexdigest(), LineReader(iter(partial(copy.read, BLOCK_BYTES), ""))


def _parse_header_line(line: str) -> tuple[str, str]:
    """Split `#key=value` into the key and the value, with the whitespace of the value normalised."""
    key, _, value = line.lstrip()[1:].partition("=")
    return key, " ".join(value.split())


class _FpsReader:
    """Converts `lines` to records. The further headers of concatenated files must agree with `header`."""

    def __init__(self, source_name: str, lines: LineReader, header: dict[str, str]) -> None:
        self._source_name = source_name
        self._lines = lines
        self._header = header
        self._record_count = 0

    def read_records(self) -> Iterator[Record]:
        for line in self._lines:
            if record := self._create_record(line):
                self._record_count += 1
                yield record

    def read_batch(self) -> RecordBatch | None:
        """Return the records of the next block of lines, if those have equal numbers of tabs."""
        from molclustdb.formats.columnar_table import ColumnRoles, create_record_batch
        from molclustdb.formats.columnar_text import split_block

        def split_at_tabs(text: str) -> list[Cells] | None:
            tab_count = text.count("\t", 0, text.index("\n"))
            return split_block(text, "\t", tab_count + 1) if tab_count else None

        def create_record(cells: Sequence[str]) -> Record | None:
            return self._create_record("\t".join(cells))

        if (columns := self._lines.read_block(split_at_tabs)) is None:
            return None
        roles = ColumnRoles(
            structure_index=0,
            id_index=1,
            format_id=format_cell,
            property_columns=[(index, f"column_{index + 1}", "") for index in range(2, len(columns))],
            create_record=create_record,
            may_have_comments=True,
        )
        batch = create_record_batch(columns, roles, self._record_count + 1)
        self._record_count += len(batch)
        return batch

    def _create_record(self, line: str) -> Record | None:
        """Convert `line` to the next record, or return None for a blank line or a header line."""
        if not line.strip():
            return None
        if line[0] == "#":
            key, value = _parse_header_line(line)
            if key in ("num_bits", "type") and value != self._header.get(key):
                raise InputError(
                    f"{self._source_name} has fingerprints of different types. Import each type separately."
                )
            return None
        hex_text, *cells = line.strip().split("\t") if "\t" in line else line.split(None, 1)
        if len(line) > MAX_RECORD_CHARS:
            return Record(self._record_count + 1, None, hex_text[:200], {}, RECORD_TOO_LONG_REASON)
        compound_id = cells[0].strip() if cells else ""
        properties = parse_properties((f"column_{number}", cell) for number, cell in enumerate(cells[1:], 3))
        return Record(self._record_count + 1, compound_id or None, hex_text, properties)
