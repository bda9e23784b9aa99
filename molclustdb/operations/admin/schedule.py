"""The `schedule` command: set or show when the worker runs a clustering."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from molclustdb.db.queries import schedules
from molclustdb.db.queries.clusterings import get_clustering
from molclustdb.db.queries.run_requests import delete_requests
from molclustdb.db.queries.workers import count_workers
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.errors import UsageError
from molclustdb.parameter_names import format_parameter
from molclustdb.progress import log_note

CRON_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
MAX_BIGINT = 2**63 - 1


@dataclass(frozen=True)
class Schedule:
    """The triggers of a clustering, and the next times of its cron triggers. None means that a trigger is unset."""

    clustering: str
    cron: str | None = None
    after: int | None = None
    refresh_cron: str | None = None
    timezone: str = "UTC"
    next_update_at: datetime | None = None
    next_refresh_at: datetime | None = None

    @property
    def is_active(self) -> bool:
        """Whether any trigger is set."""
        return bool(self.cron or self.after or self.refresh_cron)

    def __str__(self) -> str:
        if not self.is_active:
            return f"{self.clustering} has no schedule."
        lines = [f"{self.clustering}, in the time zone {self.timezone}:"]
        if self.after:
            lines.append(f"  update after {self.after:,} compounds are added or withdrawn")
        for kind, cron, next_time in (
            ("update", self.cron, self.next_update_at),
            ("refresh", self.refresh_cron, self.next_refresh_at),
        ):
            if next_time:
                local_time = next_time.astimezone(ZoneInfo(self.timezone))
                lines.append(f"  {kind} at {cron!r}, next on {local_time:%a %F %T %Z}")
        return "\n".join(lines)


class _CronTrigger(NamedTuple):
    expression: str | None
    next_time: datetime | None


def configure_schedule(
    store: Store,
    clustering: str,
    *,
    cron: str | None = None,
    after: int | None = None,
    refresh_cron: str | None = None,
    timezone: str | None = None,
    off: bool = False,
) -> Schedule:
    """Set and return the schedule of `clustering`.

    The worker updates the clustering at the times of `cron` or after `after` changed compounds, and refreshes it at
    the times of `refresh_cron`. Both cron expressions are in `timezone`. Omitted options keep their values, so a call
    without options only reads the schedule. A cron expression of "off", or `after=0`, removes that trigger. `off`
    removes all triggers, and cancels the queued runs.
    """
    has_options = any(value is not None for value in (cron, after, refresh_cron, timezone))
    if off and has_options:
        raise UsageError(f"{format_parameter('off', True)} removes the whole schedule, so it takes no other option.")
    if after is not None and not (isinstance(after, int) and 0 <= after <= MAX_BIGINT):
        raise UsageError(f"{format_parameter('after')} must be a number of compounds, or 0 for never, got {after!r}.")
    is_read_only = not (has_options or off)
    with store.open_transaction(read_only=is_read_only) as session:
        clustering_id = get_clustering(session, clustering).clustering_id
        if is_read_only:
            return _read_schedule(session, clustering)
        schedules.lock_schedule(session, clustering_id)
        if off:
            delete_requests(session, clustering_id)
            schedule = Schedule(clustering)
        else:
            now = schedules.fetch_transaction_time(session)
            schedule = _merge_options(_read_schedule(session, clustering), now, cron, after, refresh_cron, timezone)
        if not schedule.is_active:
            schedules.delete_schedule(session, clustering_id)
            return schedule
        schedules.upsert_schedule(session, clustering_id, schedules.ScheduleRow(**asdict(schedule)))
        if not count_workers(session):
            log_note(
                "No worker is connected. Keep `molclustdb worker` running, or run `molclustdb worker --once` often."
            )
        return schedule


def compute_next_cron_time(cron: str, timezone: str, start_time: datetime) -> datetime:
    """Return the first time after `start_time` that matches the expression `cron` in `timezone`."""
    try:
        fields = CRON_ALIASES.get(cron.lower(), cron).split()
        seconds = sorted(CronSim(" ".join(fields), start_time).seconds)
        # cronsim applies its daylight saving rule to five fields only, so the seconds are added to its matches.
        previous_minute = (start_time.astimezone(UTC) - timedelta(minutes=1)).astimezone(ZoneInfo(timezone))
        minutes = CronSim(" ".join(fields[-5:]), previous_minute)
        matches = (minute.replace(second=second) for minute in minutes for second in seconds)
        # In the hour that repeats when daylight saving ends, the next local time may already have passed.
        return next(match for match in matches if match.timestamp() > start_time.timestamp())
    except (CronSimError, StopIteration) as error:
        raise UsageError(
            f"The cron expression {cron!r} is not valid: {str(error).lower() or 'it matches no date'}. "
            "Specify minute, hour, day, month and weekday in quotes, such as '30 2 * * MON-FRI'."
        ) from None


def _read_schedule(session: Session, clustering: str) -> Schedule:
    row = schedules.find_schedule(session, clustering)
    return Schedule(**row._asdict()) if row else Schedule(clustering)


def _merge_options(
    stored: Schedule, now: datetime, cron: str | None, after: int | None, refresh_cron: str | None, timezone: str | None
) -> Schedule:
    """Return `stored` with each option that is not None applied, and with next times computed from `now`."""
    new_timezone = stored.timezone if timezone is None else _normalise_timezone(timezone)

    def merge_trigger(option: str | None, stored_trigger: _CronTrigger) -> _CronTrigger:
        expression = stored_trigger.expression if option is None else " ".join(option.split())
        if expression is None or expression.lower() == "off":
            return _CronTrigger(None, None)
        if expression == stored_trigger.expression and new_timezone == stored.timezone:
            return stored_trigger  # recomputing the next time would skip one that is already due
        return _CronTrigger(expression, compute_next_cron_time(expression, new_timezone, now))

    update_trigger = merge_trigger(cron, _CronTrigger(stored.cron, stored.next_update_at))
    refresh_trigger = merge_trigger(refresh_cron, _CronTrigger(stored.refresh_cron, stored.next_refresh_at))
    schedule = Schedule(
        clustering=stored.clustering,
        cron=update_trigger.expression,
        after=stored.after if after is None else (after or None),
        refresh_cron=refresh_trigger.expression,
        timezone=new_timezone,
        next_update_at=update_trigger.next_time,
        next_refresh_at=refresh_trigger.next_time,
    )
    if schedule.is_active:
        return schedule
    if timezone is not None:
        raise UsageError(
            f"{format_parameter('timezone')} alone schedules nothing. "
            f"Add {format_parameter('cron')} or {format_parameter('refresh_cron')}."
        )
    return Schedule(stored.clustering)


def _normalise_timezone(name: str) -> str:
    """Return the IANA spelling of the time zone `name`, which may be in any letter case."""
    # `localtime` is excluded, because it may mean another zone on the worker's host.
    zones_by_lower_name = {zone.lower(): zone for zone in available_timezones() - {"localtime"}}
    if name.lower() not in zones_by_lower_name:
        raise UsageError(f"Unknown time zone {name!r}. Specify a name such as Europe/Zurich, America/New_York or UTC.")
    return zones_by_lower_name[name.lower()]
