"""The layouts of microplates."""

from string import ascii_uppercase

from molclustdb.errors import UsageError
from molclustdb.parameter_names import format_parameter

COLUMN_COUNTS_BY_WELL_COUNT = {96: 12, 384: 24, 1536: 48}
_ROW_LABELS = [*ascii_uppercase, *(f"A{letter}" for letter in ascii_uppercase)]


def list_wells(well_count: int) -> list[str]:
    """Return the wells of a plate row by row: A01, A02 and so on. Raise `UsageError` for an unknown `well_count`."""
    column_count = COLUMN_COUNTS_BY_WELL_COUNT.get(well_count)
    if column_count is None:
        raise UsageError(f"{format_parameter('plate')} must be 96, 384 or 1536, got {well_count!r}.")
    rows = _ROW_LABELS[: well_count // column_count]
    return [f"{row}{column:02}" for row in rows for column in range(1, column_count + 1)]
