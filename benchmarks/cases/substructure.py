"""Substructure search, compared with RDKit's SubstructLibrary and with its PostgreSQL cartridge."""

import re
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

import psycopg
from rdkit import Chem, rdBase

from case_registry import Subject, register_case
from context import BenchmarkContext
from databases import Database
from measurement import CORE_COUNT, BenchmarkError, Measurement, measure_program
from results import Row, make_speedup_row, make_time_ratio_row

FIRST_QUERY = "c1ccc2ncncc2c1"
BENZENE = "c1ccccc1"
CARTRIDGE = "the RDKit cartridge"
MIN_FIRST_RESULT_SPEEDUP = 10


class QuerySet(NamedTuple):
    label: str
    file_name: str
    kind: str
    is_recursive: bool
    min_speedup: float


QUERY_SETS = (
    QuerySet("The hits of {} fragments", "zinc_fragments.smi", "substructure", False, 5),
    QuerySet("The hits of {} leads", "zinc_leads.smi", "substructure", False, 5),
    QuerySet("Counts of {} non-recursive SMARTS", "ehrlich_rarey.smarts", "smarts", False, 20),
    QuerySet("Counts of {} recursive SMARTS", "ehrlich_rarey.smarts", "smarts", True, 1),
)


@register_case("substructure", Subject.SEARCH, is_default=False)
def measure_substructure_search(context: BenchmarkContext) -> Iterator[Row]:
    """Compare warm substructure searches with RDKit's SubstructLibrary. See --compounds and --every."""
    compounds = context.substructure_set
    smiles_path = context.inputs.get_smiles_file(compounds)
    index_path = context.inputs.get_cached_file(
        compounds,
        f"patterns-{rdBase.rdkitVersion}.pickle",
        lambda path: measure_program(
            sys.executable, "with_substruct_library.save_index", smiles_path, CORE_COUNT, path
        ),
    )
    query_files, query_counts = [], []
    for query_set in QUERY_SETS:
        queries = _read_queries(context, query_set)
        query_path = context.make_temporary_path(".txt")
        query_path.write_text("\n".join(queries))
        query_files.append((query_set.kind, query_path))
        query_counts.append(len(queries))
    measure_program(sys.executable, "with_substructure_search.compile_kernels")
    with context.databases.open_temporary(compounds) as database:
        program = "with_substructure_search.measure_query_sets"
        measurement = measure_program(sys.executable, program, database.library, query_files, url=database.url)
    program = "with_substruct_library.measure_query_sets"
    peer = measure_program(sys.executable, program, index_path, query_files, CORE_COUNT)
    for query_set, query_count, (seconds, hit_count), (peer_seconds, peer_hit_count) in zip(
        QUERY_SETS, query_counts, measurement.result, peer.result, strict=True
    ):
        job = f"{query_set.label.format(query_count)}, warm, {compounds}"
        if hit_count != peer_hit_count:
            raise BenchmarkError(f"{job}: {hit_count:,} hits, and SubstructLibrary has {peer_hit_count:,}.")
        measurement, peer_measurement = (
            Measurement(seconds, measurement.peak_bytes),
            Measurement(peer_seconds, peer.peak_bytes),
        )
        yield make_speedup_row(job, measurement, "SubstructLibrary", peer_measurement, query_set.min_speedup)


@register_case("cartridge", Subject.SEARCH, is_default=False)
def measure_against_cartridge(context: BenchmarkContext) -> Iterator[Row]:
    """Compare the time to a first substructure search, and a cold search, with the RDKit cartridge. See --compounds."""
    compounds = context.substructure_set
    smiles_path = context.inputs.get_smiles_file(compounds)
    with context.databases.open_temporary() as database:
        if not database.fetch_row("SELECT true FROM pg_available_extensions WHERE name = 'rdkit'"):
            yield Row("Skipped: the server lacks the extension rdkit, which is in Debian's postgresql-15-rdkit")
            return
        _install_cartridge(database)
        start_time = time.perf_counter()
        with database.open_connection() as connection:
            connection.execute("CREATE UNLOGGED TABLE input (smiles text, id text)")
            with connection.cursor().copy("COPY input FROM STDIN") as copy, smiles_path.open() as lines:
                for line in lines:
                    copy.write_row(line.split())
            connection.execute("CREATE TABLE mols AS SELECT id, mol_from_smiles(smiles::cstring) AS m FROM input")
            connection.execute("CREATE INDEX ON mols USING gist (m); ANALYZE mols")
        peer_hit_count = database.fetch_row(_build_count_query(FIRST_QUERY))[0]
        peer_first_result = Measurement(time.perf_counter() - start_time)
        database.fetch_row(_build_count_query(BENZENE))
        peer_benzene = database.measure_query(_build_count_query(BENZENE), max_runs=3)

    measure_program(sys.executable, "with_substructure_search.compile_kernels")
    with context.databases.open_temporary() as database:
        imported = database.run_command("import", smiles_path, "--library", compounds.name)
        searched = _count_hits(database, compounds.name, FIRST_QUERY)
        benzene = _count_hits(database, compounds.name, BENZENE)
    if (hit_count := searched.result["count"]) != peer_hit_count:
        raise BenchmarkError(f"{FIRST_QUERY} has {hit_count:,} hits, and {peer_hit_count:,} in {CARTRIDGE}.")
    first_result = Measurement(imported.seconds + searched.seconds, max(imported.peak_bytes, searched.peak_bytes))
    job = f"From the file to the first substructure count, {compounds}"
    yield make_speedup_row(job, first_result, CARTRIDGE, peer_first_result, MIN_FIRST_RESULT_SPEEDUP)
    job = f"A cold `search --count` for benzene, {compounds}"
    yield make_time_ratio_row(job, benzene, f"{CARTRIDGE}, warm", peer_benzene, max_ratio=1)


def _install_cartridge(database: Database) -> None:
    """Create the cartridge's types, functions and operators in `database`.

    Its script up to RDKit 2022.09 declares `=` as the commutator of `@=`, which current servers refuse. That operator
    is not measured, so the script then runs without those clauses.
    """
    with database.open_connection() as connection:
        try:
            connection.execute("CREATE EXTENSION rdkit")
        except psycopg.errors.InvalidFunctionDefinition:
            (script,) = database.fetch_row(
                """SELECT pg_read_file(format('%s/extension/rdkit--%s.sql', c.setting, e.default_version))
                   FROM pg_config c, pg_available_extensions e WHERE c.name = 'SHAREDIR' AND e.name = 'rdkit'"""
            )
            script = re.sub(r"(OPERATOR @= \([^;]*?)COMMUTATOR = '=',\s*NEGATOR = '<>',", r"\1", script)
            script = re.sub(r"(?m)^\\echo.*", "", script)
            connection.execute(script.replace("MODULE_PATHNAME", "$libdir/rdkit"))


def _read_queries(context: BenchmarkContext, query_set: QuerySet) -> list[str]:
    """Return every `context.query_step`th of the queries of `query_set` that RDKit can read."""
    lines = context.inputs.get_data_file(f"queries/{query_set.file_name}").read_text().splitlines()
    parse_query = Chem.MolFromSmarts if query_set.kind == "smarts" else Chem.MolFromSmiles
    queries = [line.split()[0] for line in lines if ("$(" in line) == query_set.is_recursive]
    with rdBase.BlockLogs():
        return list(filter(parse_query, queries))[:: context.query_step]


def _build_count_query(smiles: str) -> str:
    return f"SELECT count(*) FROM mols WHERE m @> '{smiles}'"


def _count_hits(database: Database, library: str, smiles: str) -> Measurement:
    return database.run_command("search", "--substructure", smiles, "--library", library, "--count")
