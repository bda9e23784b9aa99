"""Read and write the schedules of clusterings."""

from datetime import datetime
from typing import NamedTuple

from molclustdb.db.queries.workers import NOTIFICATION_CHANNEL
from molclustdb.db.session import Session

# For each kind of request: the column of its cron expression, and the column of its next time.
CRON_COLUMNS_BY_KIND = {"update": ("cron", "next_update_at"), "refresh": ("refresh_cron", "next_refresh_at")}


class ScheduleRow(NamedTuple):
    """A row of the view `molclust.schedules`."""

    clustering: str
    cron: str | None
    after: int | None
    refresh_cron: str | None
    timezone: str
    next_update_at: datetime | None
    next_refresh_at: datetime | None


class DueCronTrigger(NamedTuple):
    clustering_id: int
    cron: str
    timezone: str


class ChangeCountTrigger(NamedTuple):
    clustering_id: int
    min_change_count: int


def fetch_transaction_time(session: Session) -> datetime:
    """Return the server's time at the start of the transaction. Schedules never use the client's clock."""
    return session.fetch_value("SELECT now()")


def lock_schedule(session: Session, clustering_id: int) -> None:
    """Lock a clustering's schedule, if it has one, until the transaction ends."""
    session.execute("SELECT FROM molclust.schedule WHERE clustering_id = %(id)s FOR UPDATE", id=clustering_id)


def find_schedule(session: Session, clustering: str) -> ScheduleRow | None:
    query = f"SELECT {', '.join(ScheduleRow._fields)} FROM molclust.schedules WHERE clustering = %(name)s"
    return next(iter(session.fetch_all_as(ScheduleRow, query, name=clustering)), None)


def upsert_schedule(session: Session, clustering_id: int, schedule: ScheduleRow) -> None:
    """Store `schedule`, and notify the workers when the transaction commits."""
    session.execute(
        """INSERT INTO molclust.schedule
               (clustering_id, cron, after_compounds, refresh_cron, timezone, next_update_at, next_refresh_at)
           VALUES (%(id)s, %(cron)s, %(after)s, %(refresh_cron)s, %(timezone)s, %(next_update_at)s, %(next_refresh_at)s)
           ON CONFLICT (clustering_id) DO UPDATE SET
               cron = excluded.cron, after_compounds = excluded.after_compounds, refresh_cron = excluded.refresh_cron,
               timezone = excluded.timezone, next_update_at = excluded.next_update_at,
               next_refresh_at = excluded.next_refresh_at""",
        id=clustering_id,
        **schedule._asdict(),
    )
    session.execute(f"NOTIFY {NOTIFICATION_CHANNEL}")


def delete_schedule(session: Session, clustering_id: int) -> None:
    session.execute("DELETE FROM molclust.schedule WHERE clustering_id = %(id)s", id=clustering_id)


def lock_due_cron_triggers(session: Session, kind: str) -> list[DueCronTrigger]:
    """Lock and return the triggers of `kind` whose time has passed, except those that another worker has locked."""
    cron_column, time_column = CRON_COLUMNS_BY_KIND[kind]
    return session.fetch_all_as(
        DueCronTrigger,
        f"""SELECT clustering_id, {cron_column} AS cron, timezone FROM molclust.schedule
            WHERE {time_column} <= now() FOR UPDATE SKIP LOCKED""",
    )


def set_next_cron_time(session: Session, clustering_id: int, kind: str, next_time: datetime) -> None:
    _, time_column = CRON_COLUMNS_BY_KIND[kind]
    session.execute(
        f"UPDATE molclust.schedule SET {time_column} = %(next_time)s WHERE clustering_id = %(id)s",
        next_time=next_time,
        id=clustering_id,
    )


def fetch_change_count_triggers(session: Session) -> list[ChangeCountTrigger]:
    """Return the `after` triggers of the published clusterings that have no update request yet."""
    return session.fetch_all_as(
        ChangeCountTrigger,
        """SELECT clustering_id, s.after_compounds AS min_change_count
           FROM molclust.schedule s JOIN molclust.clustering c USING (clustering_id)
           WHERE s.after_compounds IS NOT NULL AND c.run_id IS NOT NULL AND clustering_id NOT IN (
               SELECT clustering_id FROM molclust.request WHERE kind = 'update')""",
    )
