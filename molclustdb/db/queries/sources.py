"""Queries on `molclust.source` and `molclust.source_file`. The caller holds the library's lock."""

from collections.abc import Sequence
from typing import NamedTuple

from molclustdb.db.queries.compounds import encode_json
from molclustdb.db.session import Session


class SourceFile(NamedTuple):
    """A regular file from which records are imported."""

    path: str  # absolute, with symbolic links resolved
    digest: bytes  # the SHA-256 of its content


def get_or_create_source(session: Session, library_id: int, name: str, files: Sequence[SourceFile] = ()) -> int:
    """Return the id of the library's source for the input `name`, inserting the source if it is new.

    A single file belongs to the source that had the same content. Failing that, `files` belong to the source with this
    `name` and one of their paths, or else to the one with this `name` and no file, as release 0.1.0 stored it.
    """
    source_id = session.fetch_value(
        """SELECT source_id FROM molclust.source s LEFT JOIN molclust.source_file f USING (source_id)
           WHERE s.library_id = %(library_id)s
             AND (f.digest = %(digest)s OR s.name = %(name)s AND (f.path = ANY(%(paths)s) OR f.path IS NULL))
           ORDER BY (f.digest = %(digest)s) IS TRUE DESC, s.name = %(name)s DESC, f.path IS NULL, source_id LIMIT 1""",
        library_id=library_id,
        name=name,
        paths=[file.path for file in files],
        digest=files[0].digest if len(files) == 1 else None,
    ) or session.fetch_value(
        "INSERT INTO molclust.source (library_id, name) VALUES (%(library_id)s, %(name)s) RETURNING source_id",
        library_id=library_id,
        name=name,
    )
    if files:
        session.execute(
            """INSERT INTO molclust.source_file (source_id, path, digest)
               SELECT %(source_id)s::integer, file->>0, decode(file->>1, 'hex')
               FROM jsonb_array_elements(%(files)s::jsonb) AS file
               EXCEPT SELECT source_id, path, digest FROM molclust.source_file WHERE source_id = %(source_id)s""",
            source_id=source_id,
            files=encode_json([(file.path, file.digest.hex()) for file in files]),
        )
    return source_id
