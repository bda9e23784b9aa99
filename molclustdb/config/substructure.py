"""The definition of a substructure query. Nothing here reads chemistry, so it needs no RDKit."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from molclustdb.errors import UsageError
from molclustdb.parameter_names import format_parameter

QUERY_KINDS: tuple[Literal["substructure", "smarts"], ...] = ("substructure", "smarts")


@dataclass(frozen=True)
class SubstructureQuery:
    """The `text` of a molecule if `kind` is "substructure", or else of a SMARTS. `kind` is also its parameter's name.

    It is matched against the parent of each compound, or with `as_drawn` against its registered structure.
    """

    kind: Literal["substructure", "smarts"]
    text: str
    as_drawn: bool = False
    use_chirality: bool = False

    def to_settings(self) -> dict[str, str]:
        """Return the entry that stores this query as the filter of a clustering or a pick."""
        return {self.kind: self.text}

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "SubstructureQuery | None":
        """Restore the filter in `settings`, or return None if it has none."""
        return next((cls(kind, settings[kind]) for kind in QUERY_KINDS if kind in settings), None)


def check_substructure_query(
    substructure: Any, smarts: Any, as_drawn: bool = False, use_chirality: bool = False
) -> SubstructureQuery | None:
    """Return the query that one of `substructure` and `smarts` gives, or None if both are None or blank."""
    queries = []
    for kind, text in zip(QUERY_KINDS, (substructure, smarts), strict=True):
        if not isinstance(text, str | None):
            raise UsageError(f"{format_parameter(kind)} must be text, such as 'c1ccncc1', got {text!r:.60}.")
        if text and text.strip():
            queries.append(SubstructureQuery(kind, text.strip(), as_drawn, use_chirality))
    if len(queries) > 1:
        raise UsageError(f"Pass {format_parameter('substructure')} or {format_parameter('smarts')}, not both.")
    return queries[0] if queries else None
