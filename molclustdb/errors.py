"""The exceptions that molclustdb raises. A message is one line, which states the cause and then the next step."""

from collections.abc import Iterable

MAX_LISTED_NAMES = 20


class MolclustError(Exception):
    """The base class of all molclustdb errors."""


class UsageError(MolclustError, ValueError):
    """An argument has the wrong type, is out of range, or conflicts with another."""


class InputError(MolclustError):
    """A file, structure or query is invalid."""


class ConflictError(MolclustError):
    """The request would overwrite or contradict stored data."""


class DatabaseError(MolclustError):
    """The server is unreachable, rejected a statement, or has another version of the schema."""


class PermissionDeniedError(DatabaseError):
    """The role lacks a privilege, or the connection is read-only."""


class ResourceError(MolclustError):
    """Memory, disk space or a Dask cluster is insufficient or unavailable."""


class SearchTimeoutError(MolclustError):
    """A search took longer than its timeout. It has no partial result."""


class VerificationError(MolclustError):
    """The stored rows of a clustering violate one of its invariants."""


class NotFoundError(MolclustError, LookupError):
    """A name or id is unknown."""

    @classmethod
    def from_known_names(
        cls, kind: str, name: object, known_names: Iterable[str], advice_if_empty: str
    ) -> "NotFoundError":
        """Build the error for an unknown `name` of `kind`. It lists `known_names`, or gives `advice_if_empty`."""
        names = sorted(known_names)
        if len(names) > MAX_LISTED_NAMES:
            names = [*names[:MAX_LISTED_NAMES], "..."]
        advice = f"Choose from: {', '.join(names)}." if names else advice_if_empty
        return cls(f"There is no {kind} named {name!r}. {advice}")
