"""The definition of a saved search. It holds no SQL, so the worker can evaluate one that any role has stored."""

from dataclasses import dataclass
from typing import Literal

SearchKind = Literal["similarity", "exact", "substructure", "smarts"]


@dataclass(frozen=True)
class SearchDefinition:
    """The SMILES or SMARTS `query` of a search of `libraries`. Each field is a column of `molclust.search`.

    An option is None if it has its default, or does not apply to `kind`.
    """

    name: str
    kind: SearchKind
    query: str
    libraries: list[str]
    min_similarity: float | None = None
    top: int | None = None
    fingerprint: str | None = None
    bits: int | None = None
    level: str | None = None
    as_drawn: bool | None = None
    use_chirality: bool | None = None
    timeout: float | None = None
