"""Stream the rows of an export query from the database into a table, SDF or FPS file."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from typing import IO, Any

from molclustdb.db.queries import exports
from molclustdb.db.queries.exports import ExportQuery, ExportRecipe
from molclustdb.db.queries.properties import MAX_SQL_PROPERTIES, ColumnType, find_properties
from molclustdb.db.session import Session
from molclustdb.errors import InputError
from molclustdb.formats.column_selection import add_property_prefixes, make_unique_column_names
from molclustdb.formats.output_files import OutputFile, encode_csv_rows, format_output_value
from molclustdb.formats.values import unescape_text
from molclustdb.progress import log_note, track_progress

GENERATE_MOLBLOCK_TASK = "molclustdb.chem.molblock_writer:generate_molblock"
DRAW_PNG_TASK = "molclustdb.chem.png_depiction:draw_png"
DRAWINGS_PER_TASK = 50
MAX_DRAWN_ROWS = 50_000  # the workbook keeps its images in memory


class ExportWriter:
    """Writes one export. Each `write_*` method writes the complete file and returns the names of its columns."""

    def __init__(self, session: Session, query: ExportQuery, output_file: OutputFile, exit_stack: ExitStack) -> None:
        """Determine the columns that the rows of `query` need in `output_file`.

        `exit_stack` closes the cursors, also after an error. It must exit before the transaction of `session` ends.
        """
        self.written_count = 0
        self._session = session
        self._query = query
        self._output_file = output_file
        self._exit_stack = exit_stack
        self._escapers = output_file.text_escapers
        exports.configure_planner(session)
        leading_names = ("smiles", "compound") if output_file.format == "smi" else ("compound", "smiles")
        self._column_types: dict[str, ColumnType] = dict.fromkeys(leading_names, "text")
        self._column_types.update(query.extra_columns)
        self._properties = [] if output_file.format == "fps" else find_properties(session, query.subquery)
        self._property_keys = [profile.key for profile in self._properties]
        names = list(self._column_types)
        names += add_property_prefixes(self._property_keys, reserved_names=names)
        self._header = [self._escapers.labels.escape(name) for name in names]
        # Counting takes another scan, so it is done only for the slow formats.
        self._row_count = exports.count_rows(session, query) if output_file.format in ("sdf", "xlsx") else None
        self._advance_progress = exit_stack.enter_context(
            track_progress(f"Writing {output_file.path.name}", self._row_count)
        )

    def write_table(self, file: IO[bytes]) -> list[str]:
        """Write xlsx, Parquet or delimited text to `file`."""
        if self._output_file.format == "xlsx":
            from molclustdb.formats.xlsx_writer import write_xlsx

            write_xlsx(file, self._header, chain.from_iterable(self._stream_escaped_batches()), self._row_count or 0)
        elif self._output_file.format == "parquet":
            from molclustdb.formats.parquet import write_parquet

            column_types = [*self._column_types.values(), *(profile.column_type for profile in self._properties)]
            names = list(map(unescape_text, self._header))
            mixed_names = [
                name
                for name, profile in zip(names[len(self._column_types) :], self._properties, strict=True)
                if profile.column_type == "text" and (profile.has_numbers or profile.has_booleans)
            ]
            write_parquet(file, dict(zip(names, column_types, strict=True)), mixed_names, self._stream_csv_blocks())
        else:
            file.write(encode_csv_rows([self._header], self._output_file.separator))
            for block in self._stream_csv_blocks():
                file.write(block)
        return self._header

    def write_xlsx_with_drawings(self, file: IO[bytes], threads: int | None) -> list[str]:
        """Write xlsx to `file`, with each structure drawn after its id by up to `threads` RDKit processes."""
        from molclustdb.chem.process_pool import ProcessPool
        from molclustdb.formats.xlsx_writer import write_xlsx

        row_count = self._row_count or 0
        if row_count > MAX_DRAWN_ROWS:
            raise InputError(
                f"A workbook is limited to {MAX_DRAWN_ROWS:,} drawings, got {row_count:,}. Export to CSV or SDF."
            )
        pool = self._exit_stack.enter_context(ProcessPool(threads))
        chunks = (
            batch[start : start + DRAWINGS_PER_TASK]
            for batch in self._stream_escaped_batches()
            for start in range(0, len(batch), DRAWINGS_PER_TASK)
        )
        tasks = ((chunk, [row[1] for row in chunk]) for chunk in chunks)
        rows = (
            [row[0], images[index] or errors.get(index), *row[1:]]
            for chunk, (images, errors) in pool.map_batches(DRAW_PNG_TASK, tasks)
            for index, row in enumerate(chunk)
        )
        *_, drawing_name = make_unique_column_names([*self._header, "drawing"])
        header = [self._header[0], drawing_name, *self._header[1:]]
        write_xlsx(file, header, rows, row_count, image_column_index=1)
        return header

    def write_sdf(self, file: IO[bytes], threads: int | None) -> list[str]:
        """Write an SD file to `file`, with 2D coordinates from up to `threads` RDKit processes."""
        write_sdf_batches(file, self._header, self._stream_escaped_batches(), threads)
        return [name for name in self._header if name != "smiles"]

    def write_fps(self, file: IO[bytes], recipe: ExportRecipe) -> list[str]:
        """Write the stored fingerprints of `recipe` to `file` as FPS."""
        import numpy as np

        from molclustdb.db.queries.fingerprints import read_fingerprints
        from molclustdb.formats.fps import format_fps_header, format_fps_record

        software = exports.fetch_recipe_software(self._session, recipe.recipe_id)
        file.write(format_fps_header(recipe.fingerprint, software).encode())
        for batch in self._stream_batches(["compound", "compound_key"]):
            keys = np.array([key for _, key in batch], np.int64)
            fingerprints = read_fingerprints(self._session, recipe.recipe_id, recipe.fingerprint.byte_count, keys)
            for (compound_id, _), fingerprint in zip(batch, fingerprints, strict=True):
                file.write(format_fps_record(compound_id, fingerprint.tobytes()).encode())
        return ["fingerprint", "compound"]

    def _add_written_rows(self, row_count: int) -> None:
        self.written_count += row_count
        self._advance_progress(row_count)

    def _stream_batches(self, column_names: list[str]) -> Iterator[list[tuple[Any, ...]]]:
        """Yield batches of rows with `column_names`, and count each batch once the caller has consumed it."""
        batches = exports.stream_row_batches(self._session, self._query, column_names)
        for batch in self._exit_stack.enter_context(closing(batches)):
            yield batch
            self._add_written_rows(len(batch))

    def _stream_escaped_batches(self) -> Iterator[list[list[Any]]]:
        """Yield batches of rows that have one cell per header name, with text escaped and empty properties as None."""
        escape_label = self._escapers.labels.escape
        escape_property = self._escapers.properties.escape
        for batch in self._stream_batches([*self._column_types, "properties"]):
            yield [
                [escape_label(cell) if isinstance(cell, str) else cell for cell in row[:-1]]
                + [
                    (escape_property(cell) or None) if isinstance(cell, str) else cell
                    for cell in map(row[-1].get, self._property_keys)
                ]
                for row in batch
            ]

    def _stream_csv_blocks(self) -> Iterator[bytes | bytearray]:
        """Yield blocks of complete CSV rows. The server formats them, except for many properties or many members."""
        separator = self._output_file.separator
        if len(self._properties) > MAX_SQL_PROPERTIES:
            for batch in self._stream_escaped_batches():
                yield encode_csv_rows(batch, separator)
            return
        if self._query.clustering:
            from molclustdb.db.queries.public_views import has_many_members

            if has_many_members(self._session, self._query.clustering, self._query.cluster_id):
                yield from self._stream_member_csv_blocks()
                return
        blocks = exports.stream_csv_blocks(
            self._session,
            self._query,
            self._column_types,
            self._properties,
            label_rule=self._escapers.labels,
            property_rule=self._escapers.properties,
            separator=separator,
        )
        for row_count, block in self._exit_stack.enter_context(closing(blocks)):
            yield block
            self._add_written_rows(row_count)

    def _stream_member_csv_blocks(self) -> Iterator[bytes]:
        """Yield the same rows as the server's COPY of `molclust.members`, from Arrow batches."""
        from molclustdb.formats.arrow_csv import encode_csv_columns, escape_text_array
        from molclustdb.operations.compounds.member_reader import append_label_columns, stream_members

        assert self._query.clustering
        property_columns = {
            f"property_{index}": exports.build_property_expression(profile, self._escapers.properties)
            for index, profile in enumerate(self._properties)
        }
        batches = stream_members(
            self._session, self._query.clustering, self._query.cluster_id, property_columns, order_by_similarity=False
        )
        for batch in self._exit_stack.enter_context(closing(batches)):
            batch = append_label_columns(batch, self._query.labels)
            columns = {name: batch[name].combine_chunks() for name in (*self._column_types, *property_columns)}
            for name, column_type in self._column_types.items():
                if column_type == "text" and name != "smiles":
                    columns[name] = escape_text_array(columns[name], self._escapers.labels)
            yield encode_csv_columns(columns.values(), self._output_file.separator)
            self._add_written_rows(len(batch))


def write_sdf_batches(
    file: IO[bytes], header: list[str], batches: Iterable[list[list[Any]]], threads: int | None
) -> None:
    """Write `batches` of escaped rows, which start with the compound id and the SMILES, to `file` as SDF records."""
    from molclustdb.chem.process_pool import ProcessPool
    from molclustdb.formats.sdf import format_sdf_record

    inexact_ids = []
    batches_with_smiles = ((batch, [row[1] for row in batch]) for batch in batches)
    with ProcessPool(threads) as pool:
        for batch, (molblocks, errors) in pool.map_batches(GENERATE_MOLBLOCK_TASK, batches_with_smiles):
            if errors:
                index, reason = next(iter(errors.items()))
                raise InputError(f"Cannot draw {batch[index][0]!r}: {reason}. Export to .smi or .csv.")
            for row, (molblock, is_exact) in zip(batch, molblocks, strict=True):
                escaped_id = row[0]
                fields = {
                    name: format_output_value(cell)
                    for name, cell in zip(header, row, strict=True)
                    if cell is not None and name != "smiles"
                }
                file.write(format_sdf_record(unescape_text(escaped_id), molblock, fields).encode())
                if not is_exact:
                    inexact_ids.append(escaped_id)
    if inexact_ids:
        log_note(
            f"A 2D molblock cannot represent all the stereochemistry of {len(inexact_ids)} compound(s), such as "
            f"{inexact_ids[0]!r}. Export to .smi or .csv to preserve it."
        )
