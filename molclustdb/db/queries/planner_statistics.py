"""Update the planner's statistics after a large write, because queries often follow before autovacuum does."""

from molclustdb.db.session import Session

MIN_WRITTEN_FRACTION = 0.1
MIN_WRITTEN_ROWS = 100  # with fewer rows, any plan is fast


def analyze_if_stale(
    session: Session, table: str, column: str, value: int, written_count: int, *related_tables: str
) -> None:
    """Analyze `table` and `related_tables` if `written_count` new rows with `column = value` outdate the estimates.

    The rows of a new library or clustering can be a small part of the table, and the planner then expects just one.
    Each table must be one that `molclust.analyze_table` accepts.
    """
    if not written_count:
        return
    condition = f"{column} = {value:d}" if written_count >= MIN_WRITTEN_ROWS else "true"
    cursor = session.connection.execute(
        f"EXPLAIN (FORMAT JSON) SELECT FROM molclust.{table} WHERE {condition}", prepare=False
    )
    estimated_count = cursor.fetchall()[0][0][0]["Plan"]["Plan Rows"]
    if written_count >= MIN_WRITTEN_FRACTION * estimated_count:
        for name in (table, *related_tables):
            session.execute("SELECT molclust.analyze_table(%(name)s)", name=name)
