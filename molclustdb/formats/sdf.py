"""Read and write SD files and molfiles (V2000 and V3000) as text. RDKit parses the molblocks in child processes."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple

from molclustdb.formats.column_selection import (
    PROPERTY_PREFIX,
    ColumnRequest,
    IdRank,
    find_column_index,
    make_unique_column_names,
    rank_id_name,
    remove_property_prefix,
)
from molclustdb.formats.decimal_marks import detect_decimal_marks
from molclustdb.formats.delimited import is_in_quoted_cell
from molclustdb.formats.id_column import (
    IdColumn,
    are_row_numbers,
    compute_id_quality,
    prefer_known_ids,
    select_id_column,
)
from molclustdb.formats.molblocks import COUNTS_LINE, MOLBLOCK_END, NO_END_LINE_REASON, repair_molblock
from molclustdb.formats.records import Notation, Record, RecordBatch, RecordSource
from molclustdb.formats.row_readers import Cells
from molclustdb.formats.streams import MAX_RECORD_CHARS, RECORD_TOO_LONG_REASON, split_text, take_sample
from molclustdb.formats.structure_column import detect_column_notation
from molclustdb.formats.table_reader import BLANK_STRUCTURE_REASON
from molclustdb.formats.values import parse_properties, unescape_text

TITLE_FIELD = "_Name"  # RDKit's property name for the title line
FILE_NAME_FIELD = "_File"  # of a molfile in a directory or an archive

# A batch of the columnar reader ends when it reaches either size.
BATCH_RECORDS = 4096
BATCH_CHARS = 1 << 22

_MAX_TITLE_CHARS = 80
_RECORD_TERMINATOR = re.compile(r"\$\$\$\$(?<![^\n]\$\$\$\$)[ \t]*\n")
_FIELD_HEADER = re.compile(r"\n>[ \t]*+(?:(?:DT)?[0-9]+[ \t]++|\([^)\n]*\)[ \t]*+)*+<(.*)>.*")
# The header of a field that has only a field number or registry numbers. A blank line tells it from the value `> 10`.
_UNNAMED_FIELD_HEADER = re.compile(
    r"((?:\A|\n)[ \t]*+\n>)(?:[ \t]*+(?:(DT[0-9]++)|[0-9]++|\([^)\n]*+\))){0,5}[ \t]*+(?=\n)"
)
_PLACEHOLDER_TITLE = re.compile(
    r"(?i)(compound|structure|molecule|mol|untitled|unnamed|no ?name)([ -][0-9]*)?|.*\.(mol|sdf|cdx)"
)
# A line of a field value that would be parsed as SDF syntax. The writer indents it, and the reader removes the indent.
_SYNTAX_LOOKAHEAD = r"(?= *(?:\n|\$\$\$\$|>|M  END))"


class _SdfEntry(NamedTuple):
    """One record of an SD file, before its id is selected and its field values are parsed."""

    title: str
    molblock: str
    fields: dict[str, str]
    rejection_reason: str | None


def is_sdf(first_block: str) -> bool:
    """Return whether `first_block` has a counts line or an `M  END` line outside a quoted table cell."""
    counts_line = COUNTS_LINE.search(first_block, 0, 5000)
    offset = counts_line.start() if counts_line else first_block.find(MOLBLOCK_END)
    return offset >= 0 and not is_in_quoted_cell(first_block, offset)


def format_sdf_record(compound_id: str, molblock: str, fields: dict[str, str]) -> str:
    """Return the SDF record for `molblock` and `fields`. `compound_id` fills the blank title, if it is a valid one."""
    is_valid_title = (
        len(compound_id) <= _MAX_TITLE_CHARS
        and compound_id.isprintable()
        and not compound_id.startswith(("$", "M  END"))
    )
    title = compound_id if is_valid_title else ""
    field_text = "".join(
        f">  <{' '.join(name.splitlines())}>\n{_indent_syntax_lines(value)}\n\n" for name, value in fields.items()
    )
    return f"{title}{molblock}{field_text}$$$$\n"


def _indent_syntax_lines(value: str) -> str:
    """Indent each line of `value` that would otherwise end the field, the molblock or the record."""
    first_indent = " " if value.startswith(("$$$$", "M  END")) or _FIELD_HEADER.match("\n" + value) else ""
    if not value.isprintable():
        value = re.sub(f"\n{_SYNTAX_LOOKAHEAD}", "\n ", re.sub("\r\n?", "\n", value))
    return first_indent + value


def create_sdf_source(source_name: str, text_blocks: Iterator[str], request: ColumnRequest) -> RecordSource:
    """Return a source that streams the SD file in `text_blocks` as records.

    The `id_column` of `request` names a field or "title", and is selected from a sample by default. Its
    `smiles_column` names a field whose SMILES or InChIs replace the molblocks.
    """
    texts = _read_record_texts(text_blocks)
    return _create_entry_source(source_name, map(_parse_entry, texts), request, texts)


def create_molfile_collection_source(
    source_name: str, molfiles: Iterable[tuple[str, Iterator[str]]], request: ColumnRequest
) -> RecordSource:
    """Return a source for `molfiles`, which are (file name, text blocks) pairs, as if they were one SD file.

    The file names are the ids, unless the molfiles have an id field or distinct titles.
    """
    entries = (
        entry._replace(fields={**entry.fields, FILE_NAME_FIELD: file_name})
        for file_name, text_blocks in molfiles
        for entry in map(_parse_entry, _read_record_texts(text_blocks))
    )
    return _create_entry_source(source_name, entries, request)


def _read_record_texts(text_blocks: Iterator[str]) -> Iterator[str]:
    return (text for text in split_text(text_blocks, _RECORD_TERMINATOR) if text and not text.isspace())


def _create_entry_source(
    source_name: str, entries: Iterator[_SdfEntry], request: ColumnRequest, texts: Iterator[str] | None = None
) -> RecordSource:
    """Select the id field from the first `entries`, and return a source that streams all of them.

    `texts` is the iterator from which `entries` are parsed one by one, if the columnar reader may take from it too.
    """
    id_column, smiles_column = request.id_column, request.smiles_column
    sample = take_sample(entries, lambda entry: len(entry.molblock) + sum(map(len, entry.fields.values())))
    valid_entries = [entry for entry in sample if entry.rejection_reason is None] or sample
    field_names = list(dict.fromkeys(name for entry in valid_entries for name in entry.fields))
    columns = {name: [entry.fields.get(name, "") for entry in valid_entries] for name in field_names}
    if id_column is None:
        id_field = _select_id_field(valid_entries, columns)
    elif id_column.lower() in ("title", "_name") and id_column not in field_names:
        id_field = TITLE_FIELD
    else:
        id_choices = [*field_names, TITLE_FIELD]
        id_field = id_choices[find_column_index(source_name, id_choices, id_column, "id_column")]
    smiles_field = None
    if smiles_column:
        smiles_field = field_names[find_column_index(source_name, field_names, smiles_column, "smiles_column")]
    notation: Notation = detect_column_notation(columns[smiles_field]) if smiles_field else "molblock"
    structures = columns[smiles_field] if smiles_field else [entry.molblock for entry in valid_entries]
    notes: list[str] = []
    id_columns = {**columns, TITLE_FIELD: [entry.title for entry in valid_entries]}
    id_names = list(id_columns)
    default_id_column = IdColumn(None if id_field is None else id_names.index(id_field))
    id_index, id_formatter = prefer_known_ids(
        default_id_column, id_names, list(id_columns.values()), structures, notation, request, notes
    )
    id_field = None if id_index is None else id_names[id_index]
    decimal_marks = detect_decimal_marks([(name, cells) for name, cells in columns.items() if name != id_field], notes)
    reader = _SdfReader(id_field, id_formatter, smiles_field, decimal_marks, len(sample))
    return RecordSource(
        source_name,
        notation,
        map(reader.create_record, chain(sample, entries)),
        id_column=id_field,
        structure_column=smiles_field or "molblock",
        notes=notes,
        is_sdf=True,
        read_batch=None if texts is None or smiles_field else partial(reader.read_batch, texts),
    )


def _parse_entry(text: str) -> _SdfEntry:
    """Split `text`, one record without its `$$$$` line, into the title, the molblock and the fields."""
    molblock, end_line, field_text = text.partition(MOLBLOCK_END)
    molblock = repair_molblock(molblock)
    title = molblock[: molblock.find("\n")].strip()
    if len(text) > MAX_RECORD_CHARS:
        return _SdfEntry(title[:200], text[:200], {}, RECORD_TOO_LONG_REASON)
    if not end_line:
        return _SdfEntry(title, text, {}, NO_END_LINE_REASON)
    parts = _FIELD_HEADER.split(field_text)  # the text before the first field, then names and values in turn
    if field_text.count("\n>") > len(parts) // 2:
        named_text = _UNNAMED_FIELD_HEADER.sub(lambda match: f"{match[1]} <{match[2] or 'unnamed_field'}>", field_text)
        parts = _FIELD_HEADER.split(named_text)
    names = _clean_field_names(tuple(parts[1::2]))
    values = map(str.strip, parts[2::2])
    if "\n " in field_text:
        values = map(partial(re.sub, f"\n {_SYNTAX_LOOKAHEAD}", "\n"), values)
    rejection_reason = "two structures have no '$$$$' between them" if MOLBLOCK_END in field_text else None
    return _SdfEntry(title, molblock + MOLBLOCK_END + "\n", dict(zip(names, values, strict=True)), rejection_reason)


@lru_cache(64)  # the records of a file have few different sets of fields
def _clean_field_names(raw_names: tuple[str, ...]) -> list[str]:
    """Return `raw_names` stripped and unescaped, and made unique if one is blank or repeated."""
    names = [unescape_text(name.strip()) for name in raw_names]
    return make_unique_column_names(list(raw_names)) if "" in names or len(set(names)) < len(names) else names


def _select_id_field(sample: list[_SdfEntry], columns: dict[str, list[str]]) -> str | None:
    """Return an id field of `columns`, or else `TITLE_FIELD`, or else a name field, or else None.

    `FILE_NAME_FIELD` ranks below an id field and titles that every record has, and above the rest.
    """
    titles = [entry.title for entry in sample]
    if FILE_NAME_FIELD in columns:
        field_name = _select_id_field(sample, {name: columns[name] for name in columns if name != FILE_NAME_FIELD})
        if field_name == TITLE_FIELD:
            is_usable = len(set(titles)) == len(titles) and not any(map(_is_placeholder, titles))
        else:
            is_usable = field_name == "compound" or rank_id_name(field_name or "") >= IdRank.QUALIFIED_ID
        return field_name if is_usable else FILE_NAME_FIELD
    field_names = list(columns)
    is_exported_file = field_names[:1] == ["compound"] and all(
        title in ("", unescape_text(value)) for title, value in zip(titles, columns["compound"], strict=True)
    )
    if is_exported_file:
        return "compound"
    # Line counts stand in for structures, because the conformers of one compound differ in their coordinates.
    line_counts = [entry.molblock.count("\n") for entry in sample]
    field_index = select_id_column(field_names, list(columns.values()), line_counts)
    are_titles_distinct = compute_id_quality(titles, line_counts) >= 0.5
    if field_index is None:
        # A numbered placeholder such as `Compound 7` is an id only if no field is.
        are_titles_generic = all(_is_placeholder(title) and not title[-1:].isdigit() for title in titles)
        return TITLE_FIELD if are_titles_distinct and not are_titles_generic else None
    field_name = field_names[field_index]
    if not are_titles_distinct or all(map(_is_placeholder, titles)) or (len(titles) > 1 and are_row_numbers(titles)):
        return field_name
    is_counter = (
        len(titles) > 1 and are_row_numbers(columns[field_name]) and rank_id_name(field_name) < IdRank.COMPOUND_ID
    )
    if titles == columns[field_name] or is_counter or rank_id_name(field_name) < IdRank.QUALIFIED_ID:
        return TITLE_FIELD
    return field_name


def _is_placeholder(title: str) -> bool:
    """Return whether `title` is blank or a program's default, such as `Untitled`, `Compound 7` or a file name."""
    return not title or _PLACEHOLDER_TITLE.fullmatch(title) is not None


@dataclass
class _SdfReader:
    """Converts entries to records. Other fields than `id_field` and `smiles_field` become properties."""

    id_field: str | None
    format_id: Callable[[Any], str]
    smiles_field: str | None
    decimal_marks: Mapping[str, str]
    sample_size: int  # the number of entries that were parsed before the first record was read
    record_count: int = 0

    def create_record(self, entry: _SdfEntry) -> Record:
        """Convert `entry` to the next record."""
        title, structure, fields, rejection_reason = entry
        compound_id = self.format_id(title if self.id_field == TITLE_FIELD else fields.get(self.id_field or "", ""))
        if self.smiles_field:
            structure = fields.pop(self.smiles_field, "")
            if not structure:
                rejection_reason = rejection_reason or BLANK_STRUCTURE_REASON
        fields.pop(self.id_field or "", None)
        properties = parse_properties(fields.items(), self.decimal_marks)
        if PROPERTY_PREFIX in "".join(properties):
            for name in [name for name in properties if name.startswith(PROPERTY_PREFIX)]:
                properties[remove_property_prefix(name, fields)] = properties.pop(name)
        if title and title != compound_id and self.id_field != TITLE_FIELD:
            properties.setdefault(TITLE_FIELD, title)
        self.record_count += 1
        return Record(self.record_count, compound_id or None, structure, properties, rejection_reason)

    def read_batch(self, remaining_texts: Iterator[str]) -> RecordBatch | None:
        """Return the records of the next of `remaining_texts`, once the sample has been read."""
        if self.record_count < self.sample_size or not (texts := _take_batch_texts(remaining_texts)):
            return None
        import numpy as np

        from molclustdb.formats.columnar_sdf import split_sdf_records
        from molclustdb.formats.columnar_table import convert_ids, encode_property_columns
        from molclustdb.formats.record_batches import convert_to_batch
        from molclustdb.text_column import TextColumn

        columns = split_sdf_records(texts, _parse_field_name)
        if columns is None or not all(map(_is_plain_field_name, columns.fields)):
            return convert_to_batch([self.create_record(_parse_entry(text)) for text in texts])
        titles, molblocks, fields = columns
        if self.id_field == TITLE_FIELD:
            id_cells = TextColumn.from_strings(titles).to_arrow()
        else:
            id_cells = fields.pop(self.id_field or "", TextColumn.repeat_value(b"", len(texts)).to_arrow())
        compound_ids = convert_ids(id_cells, self.format_id)
        property_columns: list[tuple[str, Cells, str | None]] = [
            (name, cells, self.decimal_marks[name]) for name, cells in fields.items()
        ]
        if self.id_field != TITLE_FIELD:
            pairs = zip(titles, compound_ids.to_strings(), strict=True)
            other_titles = TextColumn.from_strings([title if title != name else "" for title, name in pairs])
            property_columns.append((TITLE_FIELD, other_titles.to_arrow(), None))
        numbers = self.record_count + 1 + np.arange(len(texts), dtype=np.int64)
        self.record_count += len(texts)
        return RecordBatch(numbers, compound_ids, molblocks, encode_property_columns(len(texts), property_columns), {})


def _take_batch_texts(texts: Iterator[str]) -> list[str]:
    """Consume and return the next `texts`, up to `BATCH_RECORDS` of them or about `BATCH_CHARS` characters."""
    batch_texts = []
    char_count = 0
    for text in islice(texts, BATCH_RECORDS):
        batch_texts.append(text)
        char_count += len(text)
        if char_count > BATCH_CHARS:
            break
    return batch_texts


def _parse_field_name(line: str) -> str | None:
    """Return the name in the field header `line`, or None if it is not a header with a name."""
    match = _FIELD_HEADER.match("\n" + line)
    return None if match is None else unescape_text(match[1].strip())


def _is_plain_field_name(name: str) -> bool:
    """Return whether a field with this `name` always becomes the property of that name."""
    return name not in ("", TITLE_FIELD) and name.isprintable() and not name.startswith(PROPERTY_PREFIX)
