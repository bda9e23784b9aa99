"""The result of an import, a registration, a withdrawal or a link sync."""

from dataclasses import dataclass, field

from molclustdb.results.formatting import format_count

MAX_REJECTS_SHOWN = 3


@dataclass
class SourceColumns:
    """The columns of one source from which ids and structures were read."""

    source: str
    id_column: str | None
    structure_column: str | None


@dataclass
class ImportSummary:
    """Record counts by outcome. `added`, `unchanged`, `replaced` and `rejected` sum to `records`."""

    library: str
    fingerprint: str = ""
    records: int = 0
    added: int = 0
    unchanged: int = 0
    replaced: int = 0
    rejected: int = 0
    repeats: int = 0  # unchanged records whose id occurred earlier in the same source
    updated: int = 0  # unchanged records with different property values
    derived_ids: int = 0  # records without an id, for which one was derived from the structure
    withdrawn: int = 0
    matched: int = 0  # unchanged records without a structure, whose id is that of a known compound
    columns: list[SourceColumns] = field(default_factory=list)
    first_rejects: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [
            f"{columns.source}: structures from {columns.structure_column!r}"
            + (f", ids from {columns.id_column!r}." if columns.id_column else ".")
            for columns in self.columns
            if columns.structure_column
        ]
        lines += self.notes
        has_only_values = self.matched > 0 and self.matched + self.rejected == self.records
        if has_only_values:
            lines.append(
                f"{self.library}: {format_count(self.records, 'record')}: {self.matched:,} matched a compound, "
                f"{self.rejected:,} rejected."
            )
        elif self.records or not (self.withdrawn or self.notes):
            lines.append(
                f"{self.library} ({self.fingerprint}): {format_count(self.records, 'record')}: {self.added:,} added, "
                f"{self.unchanged:,} unchanged, {self.replaced:,} replaced, {self.rejected:,} rejected."
            )
        if self.withdrawn:
            lines.append(f"{format_count(self.withdrawn, 'compound')} withdrawn from {self.library}.")
        if self.derived_ids:
            lines.append(
                f"{format_count(self.derived_ids, 'record')} had no id, and got one derived from the structure."
            )
        if self.repeats:
            repeated_part = "id, and molclust.records has every row" if has_only_values else "id and structure"
            lines.append(f"{format_count(self.repeats, 'record')} repeated an earlier {repeated_part}.")
        if self.updated and not has_only_values:
            lines.append(
                f"{format_count(self.updated, 'record')} had different property values for a compound: "
                "its properties hold the latest, and molclust.records has every row."
            )
        if self.rejected:
            lines += [
                "The view molclust.rejects gives the reason for each rejection.",
                *(f"  {line}" for line in self.first_rejects),
            ]
        return "\n".join(lines)
