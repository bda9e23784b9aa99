"""Queries that find the libraries into which a file was imported."""

from datetime import datetime
from typing import NamedTuple

from molclustdb.db.session import Session


class ImportedFile(NamedTuple):
    """A file that was imported into `library` from the resolved `path`, when its content had the SHA-256 `digest`."""

    library: str
    path: str
    digest: bytes


class NamedSource(NamedTuple):
    """A source of `library` of which only the file name is stored."""

    library: str
    last_registered_at: datetime | None  # None if no compound has a record from it


def find_imported_files(session: Session, path: str, digest: bytes | None) -> list[ImportedFile]:
    """Return the imported files that have `path` or `digest`."""
    return session.fetch_all_as(
        ImportedFile,
        """SELECT l.name AS library, f.path, f.digest
           FROM molclust.source_file f JOIN molclust.source USING (source_id) JOIN molclust.library l USING (library_id)
           WHERE f.path = %(path)s OR f.digest = %(digest)s ORDER BY l.name""",
        path=path,
        digest=digest,
    )


def find_named_sources(session: Session, file_names: list[str]) -> list[NamedSource]:
    """Return the sources that have one of `file_names`, in any letter case, and no stored path."""
    return session.fetch_all_as(
        NamedSource,
        """SELECT l.name AS library, greatest(
                      (SELECT max(c.registered_at) FROM molclust.compound c
                       WHERE c.library_id = s.library_id AND c.source_id = s.source_id),
                      (SELECT max(c.registered_at) FROM molclust.record r JOIN molclust.compound c USING (compound_key)
                       WHERE r.source_id = s.source_id)) AS last_registered_at
           FROM molclust.source s JOIN molclust.library l USING (library_id)
           WHERE lower(s.name) IN (SELECT lower(unnest(%(file_names)s::text[])))
             AND NOT EXISTS (SELECT FROM molclust.source_file f WHERE f.source_id = s.source_id)
           ORDER BY l.name""",
        file_names=file_names,
    )
