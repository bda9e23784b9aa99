"""Queries that find, lock, create and update rows of `molclust.library`."""

import re
from dataclasses import dataclass

from molclustdb.config.fingerprints import Fingerprint
from molclustdb.db.session import Session
from molclustdb.errors import ConflictError, NotFoundError, UsageError

SERIAL_BITS = 40  # a compound key is the library id, followed by this many bits of serial number
MAX_NAME_CHARS = 200
_VALID_NAME = re.compile(f"[^\0-\x1f\x7f\ud800-\udfff]{{1,{MAX_NAME_CHARS}}}")


@dataclass(frozen=True)
class Library:
    """A snapshot of a library's row. `recipe_id` and `fingerprint` describe its default fingerprint."""

    library_id: int
    name: str
    recipe_id: int
    fingerprint: Fingerprint
    last_serial: int  # the serial number of the newest compound version
    revision: int  # incremented by each transaction that changes compounds
    link_query: str | None

    def get_compound_key(self, serial: int) -> int:
        """Return the key of the compound version with this `serial` number. Serial numbers start at 1."""
        return (self.library_id << SERIAL_BITS) + serial


def find_library(session: Session, name: str) -> Library | None:
    """Return the library `name`, or None if it does not exist."""
    check_library_name(name)
    row = session.fetch_one(
        """SELECT library_id, recipe_id, kind, bits, as_drawn, last_serial, revision, link_query
           FROM molclust.library JOIN molclust.recipe USING (recipe_id) WHERE name = %(name)s""",
        name=name,
    )
    if row is None:
        return None
    fingerprint = Fingerprint(row.kind, row.bits, row.as_drawn)
    return Library(row.library_id, name, row.recipe_id, fingerprint, row.last_serial, row.revision, row.link_query)


def get_library(session: Session, name: str) -> Library:
    """Return the library `name`, or raise a `NotFoundError` that lists the existing names."""
    library = find_library(session, name)
    if library is None:
        raise NotFoundError.from_known_names(
            "library", name, fetch_library_names(session), "Import compounds with `molclustdb import FILE`."
        )
    return library


def fetch_library_names(session: Session) -> list[str]:
    return session.fetch_column("SELECT name FROM molclust.library ORDER BY library_id")


def check_library_name(name: object, kind: str = "library") -> None:
    """Raise `UsageError` unless the SQL function `molclust.register` would accept `name`.

    `kind` is the type of object that the message refers to.
    """
    if not (isinstance(name, str) and name.strip(" ") and _VALID_NAME.fullmatch(name)):
        raise UsageError(f"A {kind} needs a name of 1 to {MAX_NAME_CHARS} printable characters, got {name!r:.60}.")


def lock_library(session: Session, name: str) -> Library | None:
    """Wait for the write lock on the library `name`, and return its state, or None if it does not exist.

    The lock is held until the transaction ends.
    """
    exists = session.fetch_value("SELECT true FROM molclust.library WHERE name = %(name)s FOR NO KEY UPDATE", name=name)
    return find_library(session, name) if exists else None


def lock_or_create_library(session: Session, name: str, recipe_id: int) -> Library:
    """Lock the library `name`, first creating it with the default recipe `recipe_id` if it does not exist."""
    while (library := lock_library(session, name)) is None:
        session.execute(
            "INSERT INTO molclust.library (name, recipe_id) VALUES (%(name)s, %(recipe_id)s) ON CONFLICT DO NOTHING",
            name=name,
            recipe_id=recipe_id,
        )
    return library


def lock_libraries_against_drop(session: Session, libraries: list[Library]) -> None:
    """Prevent `libraries` from being dropped until the transaction ends. Their compounds can still change."""
    locked_ids = session.fetch_column(
        "SELECT * FROM molclust.lock_libraries_against_drop(%(library_ids)s::integer[]) AS library_id",
        library_ids=[library.library_id for library in libraries],
    )
    for library in libraries:
        if library.library_id not in locked_ids:
            raise ConflictError(f"The library {library.name} was dropped meanwhile. Import it again.")


def update_library_revision(
    session: Session, library_id: int, *, revision: int, last_serial: int, recipe_id: int
) -> None:
    session.execute(
        """UPDATE molclust.library
           SET revision = %(revision)s, last_serial = %(last_serial)s, recipe_id = %(recipe_id)s
           WHERE library_id = %(library_id)s""",
        revision=revision,
        last_serial=last_serial,
        recipe_id=recipe_id,
        library_id=library_id,
    )


def notify_library_changed(session: Session, name: str) -> None:
    """Send `name` to the listeners of the `molclust` channel when the transaction commits."""
    session.execute("SELECT pg_notify('molclust', %(name)s)", name=name)
