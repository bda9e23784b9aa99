"""The steps of the case `interfaces`: each command, Python method, SQL view and SQL function, on one library."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from context import BenchmarkContext
from databases import Database
from inputs import CompoundSet

# The relative cost of a step, which decides the sizes at which it runs by default.
LOW_COST, MEDIUM_COST, HIGH_COST = 0, 1, 2


class Step(NamedTuple):
    """A call that can be made as a command and as a method of `Connection`, or only as a method if `is_python_only`."""

    label: str
    command: str
    arguments: tuple[Any, ...] = ()
    options: dict[str, Any] | None = None
    cost: int = LOW_COST
    is_python_only: bool = False

    def to_command_line(self) -> list[Any]:
        command_line = [*self.command.split(), *self.arguments]
        for option, value in (self.options or {}).items():
            command_line += ["--" + option.replace("_", "-"), *([] if value is True else [value])]
        return command_line

    @property
    def method_name(self) -> str:
        return "import_files" if self.command == "import" else self.command.split()[-1]


def generate_steps(
    context: BenchmarkContext, database: Database, compounds: CompoundSet, kind: str, prefix: str
) -> Iterator[Step]:
    """Yield the steps, each of which must be run before the next is requested, because later steps query its results.

    The names of new objects start with `prefix`, so that the steps can run twice in one database.
    """
    library_option = {"library": database.library}
    clustering_option = {"clustering": "main"}
    analogue_path = context.inputs.get_analogue_file(compounds, prefix, 100)
    smiles, compound = analogue_path.read_text().split()[:2]
    import_options = {"library": f"{prefix}_whole", "fingerprint": kind}

    def fetch_run_id(offset: int) -> int:
        """Return the id of the run that precedes the latest one by `offset`."""
        query = "SELECT run_id FROM molclust.runs WHERE clustering = 'main' ORDER BY run_id DESC OFFSET %s"
        return database.fetch_row(query, offset)[0]

    yield Step("`cluster`, build", "cluster", ("main",), {**library_option, "rebuild": True}, MEDIUM_COST)
    yield Step("`cluster`, no changes", "cluster", ("main",))
    for method in ("butina", "jarvis-patrick"):
        yield Step(
            f"`cluster`, {method}", "cluster", (prefix + method,), {**library_option, "method": method}, HIGH_COST
        )
    yield Step("`cluster`, classic", "cluster", (f"{prefix}_classic",), {**library_option, "classic": True}, HIGH_COST)
    yield Step("`verify`", "verify", ("main",), cost=MEDIUM_COST)
    for method in ("clusters", "medoids", "maxmin", "sphere"):
        yield Step(
            f"`pick` 1,000, {method}",
            "pick",
            (prefix + method,),
            {**clustering_option, "count": 1000, "method": method},
        )
    yield Step("`split`", "split", (prefix,), clustering_option, HIGH_COST)
    yield Step("`search`, top 10, first call", "search", (smiles,), {**library_option, "top": 10})
    yield Step("`search`, top 10, second call", "search", (smiles,), {**library_option, "top": 10})
    yield Step("`search`, file of 100", "search", (), {**library_option, "file": analogue_path, "similarity": 0.8})
    yield Step("`assign`, file of 100", "assign", ("main",), {"file": analogue_path})
    yield Step("`tune`", "tune", (database.library,), cost=HIGH_COST)
    yield Step("`report`", "report", ("main",), {"out": context.make_temporary_path(".html")}, MEDIUM_COST)
    yield Step(
        "`export`, all members",
        "export",
        (),
        {**clustering_option, "out": context.make_temporary_path(".csv")},
        MEDIUM_COST,
    )
    yield Step("`import` 100 more", "import", (analogue_path,), library_option)
    yield Step("`withdraw`", "withdraw", (database.library, compound))
    yield Step("`cluster`, update", "cluster", ("main",))
    yield Step("`runs`", "runs", ("main",))
    yield Step("`diff`", "diff", ("main", fetch_run_id(1), fetch_run_id(0)))
    yield Step("`cluster`, refresh", "cluster", ("main",), {"refresh": True}, HIGH_COST)
    yield Step("`rollback`", "rollback", ("main", fetch_run_id(1)), cost=MEDIUM_COST)
    yield Step("`prune`", "prune", ("main",), {"keep": 2})
    yield Step("`schedule`", "schedule", ("main",), {"after": 1000})
    yield Step("`worker --once`", "worker", (), {"once": True})
    yield Step("`status`", "status")
    yield Step("`sql`", "sql", ("SELECT * FROM molclust.clusters ORDER BY size DESC LIMIT 10",))
    yield Step("`db url`", "db url")
    yield Step("`db upgrade`", "db upgrade")
    yield Step("`drop` a pick", "drop", ("pick", f"{prefix}medoids"))
    query = f"SELECT compound AS id, smiles FROM molclust.picks WHERE pick = '{prefix}clusters'"
    yield Step("`link` 1,000", "link", (f"{prefix}_linked",), {"query": query})
    yield Step("`drop` the linked library", "drop", ("library", f"{prefix}_linked"))
    yield Step(
        "`import`, whole set", "import", (context.inputs.get_smiles_file(compounds),), import_options, HIGH_COST + 1
    )

    pairs = [(f"{prefix} {index}", smiles) for index in range(100)]
    yield Step("`register` 100", "register", (pairs,), library_option, is_python_only=True)
    yield Step("`clusters`", "clusters", ("main",), is_python_only=True)
    yield Step("`members`, all", "members", ("main",), cost=MEDIUM_COST, is_python_only=True)
    yield Step("`compounds`, all", "compounds", (database.library,), cost=MEDIUM_COST, is_python_only=True)
    yield Step("`rejects`", "rejects", (database.library,), is_python_only=True)
    yield Step("`lineage`", "lineage", ("main",), is_python_only=True)
    yield Step("`picks`", "picks", (f"{prefix}clusters",), is_python_only=True)
    yield Step("`splits`", "splits", (prefix,), cost=HIGH_COST, is_python_only=True)


def generate_queries(database: Database) -> Iterator[tuple[str, str, int]]:
    """Yield the label, the SQL and the maximum number of runs of each query."""
    cluster_id, medoid = database.find_cluster_by_size("main", 20)
    run_id = database.fetch_row("SELECT max(run_id) FROM molclust.runs WHERE clustering = 'main'")[0]
    library, compound = f"'{database.library}'", f"'{medoid}'"
    main_condition = "clustering = 'main'"
    compound_condition = f"library = {library} AND compound = {compound}"
    read_sources = {
        "`compounds`, one": f"compounds WHERE {compound_condition}",
        "`records`, one compound": f"records WHERE {compound_condition}",
        "`rejects`": f"rejects WHERE library = {library}",
        "`clusters`, ten largest": f"clusters WHERE {main_condition} ORDER BY size DESC LIMIT 10",
        "`members`, one cluster": f"members WHERE {main_condition} AND cluster_id = {cluster_id}",
        "`members`, one compound": f"members WHERE {main_condition} AND {compound_condition}",
        "`picks`, 1,000": "picks WHERE pick = 'cliclusters' ORDER BY rank",
        "`splits`, one compound": f"splits WHERE {compound_condition}",
        "`runs`": f"runs WHERE {main_condition}",
        "`lineage`, one cluster": f"lineage WHERE {main_condition} AND old_cluster_id = {cluster_id}",
        "`chemotypes`": f"chemotypes WHERE {main_condition}",
        **{f"`{view}`": view for view in ("schedules", "requests", "backlog", "links", "workers")},
        "`cluster_mates`": f"cluster_mates('main', {compound})",
        "`similar_to`, top 10": f"similar_to({library}, {compound}, 0, 10)",
        "`members_at`, one cluster": f"members_at('main', {run_id}, {cluster_id})",
    }
    if not database.fetch_row("SELECT 1 FROM molclust.splits LIMIT 1"):
        del read_sources["`splits`, one compound"]
    write_sources = {
        "`register`": f"register({library}, 'by sql', 'CCO')",
        "`withdraw`": f"withdraw({library}, {compound})",
        "`request_run`": "request_run('main')",
    }
    for label, source in (read_sources | write_sources).items():
        yield label, f"SELECT * FROM molclust.{source}", 1 if label in write_sources else 5
