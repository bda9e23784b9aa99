"""Resolution of a caller's arguments and the stored settings into libraries and a clustering definition."""

from collections.abc import Iterable, Mapping
from typing import Any

from molclustdb.config.definition import ClusteringDefinition, get_kind_defaults, resolve_method
from molclustdb.config.validation import check_sql_condition
from molclustdb.db.queries.libraries import Library, check_library_name, get_library
from molclustdb.db.store import Store
from molclustdb.errors import UsageError
from molclustdb.operations.compounds.pending_changes import apply_pending_changes
from molclustdb.progress import log_note


def resolve_library_names(
    clustering_name: str, library: str | Iterable[str] | None, stored_definition: ClusteringDefinition | None
) -> list[str]:
    """Return the names in `library`, or else the libraries of `stored_definition`, or else `clustering_name`."""
    if library is not None:
        return normalise_library_names(library)
    return list(stored_definition.libraries) if stored_definition else [clustering_name]


def normalise_library_names(library: str | Iterable[str]) -> list[str]:
    """Validate `library`, which is one name or an iterable of names, and return the distinct names in order."""
    is_collection = isinstance(library, Iterable) and not isinstance(library, str | bytes)
    names: list[Any] = list(library) if is_collection else [library]
    if not names:
        raise UsageError("The list of libraries is empty. Name at least one library, or omit the option.")
    for name in names:
        check_library_name(name)
    return list(dict.fromkeys(names))


def synchronise_libraries(store: Store, names: Iterable[str]) -> list[Library]:
    """Apply the queued changes and run the link queries of the libraries `names`, and return them."""
    libraries = []
    for name in names:
        apply_pending_changes(store, name)
        with store.open_transaction(read_only=True) as session:
            libraries.append(get_library(session, name))
    return libraries


def resolve_definition(
    libraries: list[Library],
    where: str | None,
    fingerprint_options: tuple[str | None, int | None, bool | None],
    method_options: Mapping[str, Any],
    stored_definition: ClusteringDefinition | None,
) -> ClusteringDefinition:
    """Merge the arguments of a run into `stored_definition`, or into the defaults if that is None.

    `fingerprint_options` is `(fingerprint, bits, as_drawn)`. An argument that is None keeps its stored value, and an
    empty `where` clears the stored condition.
    """
    if stored_definition:
        fingerprint = stored_definition.fingerprint.with_options(*fingerprint_options)
    else:
        fingerprint, *other_fingerprints = (
            library.fingerprint.with_options(*fingerprint_options) for library in libraries
        )
        if any(other != fingerprint for other in other_fingerprints):
            log_note(
                f"The libraries have different default fingerprints. Using that of {libraries[0].name}: {fingerprint}."
            )
    kind_defaults = get_kind_defaults(fingerprint)
    stored_options = stored_definition.explicit_options if stored_definition else None
    method, explicit_options = resolve_method(method_options, kind_defaults, stored_options)
    if stored_definition and fingerprint == stored_definition.fingerprint:
        # A default that changed in a later release must not count as a setting that the user changed.
        method_without_new_options, _ = resolve_method({}, kind_defaults, stored_options)
        if method == method_without_new_options:
            method = stored_definition.method
    where = stored_definition.where if stored_definition and where is None else check_sql_condition(where)
    library_names = tuple(sorted(library.name for library in libraries))
    substructure_query = stored_definition.substructure_query if stored_definition else None
    return ClusteringDefinition(library_names, where, fingerprint, method, explicit_options, substructure_query)
