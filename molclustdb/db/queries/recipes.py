"""Queries on `molclust.recipe` and `molclust.coverage`.

A recipe is a fingerprint definition together with the probe digest of the software that computed it. The coverage of
a library by a recipe is the serial number up to which all its compounds have a fingerprint of that recipe.
"""

from collections.abc import Sequence
from dataclasses import asdict

from molclustdb.config.fingerprints import Fingerprint
from molclustdb.db.queries.libraries import Library
from molclustdb.db.session import Session

_SELECT_COVERAGE = """SELECT through_serial FROM molclust.coverage
                      WHERE library_id = %(library_id)s AND recipe_id = %(recipe_id)s"""


def build_can_update_sql(table: str) -> str:
    """Return a SQL condition that is true if the role and the server allow an UPDATE of the private `table`."""
    return f"""has_table_privilege('molclust.{table}', 'UPDATE') AND NOT pg_is_in_recovery()
               AND NOT current_setting('default_transaction_read_only')::bool"""


def find_recipe_id(session: Session, fingerprint: Fingerprint, probe_digest: str) -> int | None:
    return session.fetch_value(
        """SELECT recipe_id FROM molclust.recipe
           WHERE (kind, bits, as_drawn, probes) = (%(kind)s, %(bits)s, %(as_drawn)s, %(probe_digest)s)""",
        **asdict(fingerprint),
        probe_digest=probe_digest,
    )


def find_installation_recipe_id(session: Session, fingerprint: Fingerprint, installation_digest: str) -> int | None:
    """Return the recipe of `fingerprint` whose probe digest the installation is known to compute, or None."""
    return session.fetch_value(
        """SELECT recipe_id FROM molclust.recipe
           WHERE (kind, bits, as_drawn, installation) = (%(kind)s, %(bits)s, %(as_drawn)s, %(digest)s || probes)""",
        **asdict(fingerprint),
        digest=installation_digest,
    )


def update_recipe_installation(session: Session, recipe_id: int, installation_digest: str) -> None:
    """Record that the installation computes the probe digest of `recipe_id`, if this role may."""
    if session.fetch_value(f"SELECT {build_can_update_sql('recipe')}"):
        session.execute(
            "UPDATE molclust.recipe SET installation = %(digest)s || probes WHERE recipe_id = %(recipe_id)s",
            digest=installation_digest,
            recipe_id=recipe_id,
        )


def insert_recipe(session: Session, fingerprint: Fingerprint, software: str, probe_digest: str) -> None:
    """Insert a recipe, unless one with this `fingerprint` and `probe_digest` exists."""
    session.execute(
        """INSERT INTO molclust.recipe (kind, bits, as_drawn, software, probes)
           VALUES (%(kind)s, %(bits)s, %(as_drawn)s, %(software)s, %(probe_digest)s) ON CONFLICT DO NOTHING""",
        **asdict(fingerprint),
        software=software,
        probe_digest=probe_digest,
    )


def fetch_covering_recipe_ids(session: Session, libraries: Sequence[Library], fingerprint: Fingerprint) -> list[int]:
    """Return the recipes of `fingerprint` that cover each of `libraries` up to its `last_serial`, newest first."""
    return session.fetch_column(
        """SELECT recipe_id FROM molclust.recipe r
           WHERE (kind, bits, as_drawn) = (%(kind)s, %(bits)s, %(as_drawn)s)
             AND NOT EXISTS (
                SELECT FROM unnest(%(library_ids)s::int[], %(serials)s::bigint[]) AS required (library_id, serial)
                LEFT JOIN molclust.coverage c ON c.library_id = required.library_id AND c.recipe_id = r.recipe_id
                WHERE coalesce(c.through_serial, 0) < required.serial)
           ORDER BY recipe_id DESC""",
        **asdict(fingerprint),
        library_ids=[library.library_id for library in libraries],
        serials=[library.last_serial for library in libraries],
    )


def fetch_coverage(session: Session, library_id: int, recipe_id: int) -> int:
    """Return the last serial number that the recipe covers, or 0. No lock is taken."""
    return session.fetch_value(_SELECT_COVERAGE, library_id=library_id, recipe_id=recipe_id) or 0


def lock_coverage(session: Session, library_id: int, recipe_id: int) -> int:
    """Lock the coverage row until the transaction ends, creating it if necessary, and return its serial number."""
    session.execute(
        "INSERT INTO molclust.coverage VALUES (%(library_id)s, %(recipe_id)s, 0) ON CONFLICT DO NOTHING",
        library_id=library_id,
        recipe_id=recipe_id,
    )
    return session.fetch_value(_SELECT_COVERAGE + " FOR UPDATE", library_id=library_id, recipe_id=recipe_id)


def update_coverage(session: Session, library_id: int, recipe_id: int, through_serial: int) -> None:
    session.execute(
        """INSERT INTO molclust.coverage VALUES (%(library_id)s, %(recipe_id)s, %(through_serial)s)
           ON CONFLICT (library_id, recipe_id) DO UPDATE SET through_serial = excluded.through_serial""",
        library_id=library_id,
        recipe_id=recipe_id,
        through_serial=through_serial,
    )


def set_default_recipe(session: Session, library_id: int, recipe_id: int) -> None:
    statement = "UPDATE molclust.library SET recipe_id = %(recipe_id)s WHERE library_id = %(library_id)s"
    session.execute(statement, library_id=library_id, recipe_id=recipe_id)


def fetch_fingerprint_sample(session: Session, recipe_id: int, library: Library, count: int) -> list[tuple[str, bytes]]:
    """Return the SMILES and the stored fingerprint of up to `count` compounds, evenly spaced over `library`."""
    return session.fetch_all(
        """SELECT smiles, substring(varbit_send(bits) FROM 5) AS packed
           FROM molclust.compound JOIN molclust.fingerprint USING (compound_key)
           WHERE compound_key = ANY(%(keys)s) AND recipe_id = %(recipe_id)s""",
        keys=[library.get_compound_key(1 + index * library.last_serial // count) for index in range(count)],
        recipe_id=recipe_id,
    )
