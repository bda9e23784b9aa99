import json
import random
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas
import polars
import pytest
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator

import molclustdb
from molclustdb.errors import ConflictError, InputError, NotFoundError, ResourceError, UsageError
from molclustdb.operations.clustering import run_plan

MORGAN_GENERATOR = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
METHOD_OPTIONS = [{}, {"classic": True}, {"method": "butina"}, {"method": "jarvis-patrick"}, {"method": "leiden"}]
MEMBER_COLUMNS = "compound", "cluster_id", "subcluster_id", "is_medoid", "centre"


def read_member_rows(db, name):
    return sorted(tuple(row[column] for column in MEMBER_COLUMNS) for row in db.members(name))


def force_spooling(monkeypatch):
    """Reduce the fingerprint budget of later runs to 40 kB, which holds about 150 fingerprints."""
    plan_memory = run_plan.plan_memory
    monkeypatch.setattr(
        run_plan, "plan_memory", lambda *arguments: replace(plan_memory(*arguments), fingerprint_bytes=40_000)
    )


def test_view_similarities_match_rdkit(db, nci_compounds):
    db.register(nci_compounds[:400], library="lib", as_drawn=True)
    run = db.cluster("lib", similarity=0.35, refine=0.5)
    fingerprints = {
        name: MORGAN_GENERATOR.GetFingerprint(Chem.MolFromSmiles(smiles)) for name, smiles in nci_compounds[:400]
    }
    clusters = {row["cluster_id"]: row for row in db.clusters("lib")}
    members = db.members("lib")
    assert sorted(members.column("compound")) == sorted(fingerprints)
    assert (run.clusters, run.largest) == (len(clusters), clusters[1]["size"])
    for row in members:
        fingerprint, medoid = fingerprints[row["compound"]], clusters[row["cluster_id"]]["medoid"]
        assert row["is_medoid"] == (row["compound"] == medoid)
        assert row["similarity_to_medoid"] == DataStructs.TanimotoSimilarity(fingerprint, fingerprints[medoid])
        assert (
            row["similarity_to_centre"]
            == DataStructs.TanimotoSimilarity(fingerprint, fingerprints[row["centre"]])
            >= 0.5
        )


@pytest.mark.parametrize("options", METHOD_OPTIONS)
def test_database_and_array_functions_give_same_partition(db, nci_compounds, options):
    db.register(nci_compounds[:400], library="lib", as_drawn=True)
    db.cluster("lib", **options)
    db.verify("lib")
    fingerprints = [MORGAN_GENERATOR.GetFingerprint(Chem.MolFromSmiles(smiles)) for _, smiles in nci_compounds[:400]]
    array_options = dict(options)
    labels = getattr(molclustdb, array_options.pop("method", "bitbirch").replace("-", "_"))(
        fingerprints, **array_options
    )
    ids = {row["compound"]: row["cluster_id"] for row in db.members("lib")}
    pairs = {(label, ids[name]) for label, (name, _) in zip(labels, nci_compounds, strict=False)}
    assert len(pairs) == len(set(labels)) == len(set(ids.values()))


def test_build_is_independent_of_order_threads_and_spooling(db, nci_compounds, monkeypatch):
    compounds = [*nci_compounds[:700], *((f"A{name}", smiles + ".Cl") for name, smiles in nci_compounds[:700:9])]
    db.register(compounds, library="first")
    db.register(random.Random(1).sample(compounds, len(compounds)), library="second")
    db.cluster("first", threads=1)
    db.cluster("second", threads=3)
    assert read_member_rows(db, "first") == read_member_rows(db, "second")
    force_spooling(monkeypatch)
    db.cluster("spooled", library="second")
    assert read_member_rows(db, "spooled") == read_member_rows(db, "first")


@pytest.mark.parametrize("options", METHOD_OPTIONS)
def test_degenerate_libraries(db, options):
    libraries = {"one": ["CCO"], "two": ["CCO", "c1ccccc1"], "same": ["CCO"] * 5, "blank": ["C", "O", "N"]}
    for name, smiles in libraries.items():
        fingerprint = "torsion" if name == "blank" else None  # no bit is set for fewer than four atoms
        db.register(
            [(f"c{index}", structure) for index, structure in enumerate(smiles)],
            library=name,
            fingerprint=fingerprint,
            threads=1,
        )
        assert db.cluster(name, **options).compounds == db.verify(name).compounds == len(smiles)
    assert db.clusters("same").column("size") == [5] or "jarvis-patrick" in options.values()
    db.withdraw("one", "c0")
    assert db.cluster("one").clusters == db.cluster("none", library="one", **options).clusters == 0
    assert db.verify("one").compounds == db.verify("none").compounds == 0
    db.register([("again", "CCN")], library="one")
    assert db.cluster("none").clusters == db.verify("none").clusters == 1


def test_several_libraries_with_where_condition(db, nci_compounds):
    db.register(nci_compounds[:200], library="in_house")
    db.register(nci_compounds[100:300], library="vendor")
    run = db.cluster("both", library=["in_house", "vendor"], where="heavy_atoms > 12 AND smiles NOT LIKE '%Cl%'")
    expected = db.sql("SELECT library, compound FROM molclust.compounds WHERE heavy_atoms > 12 AND smiles !~ 'Cl'")
    actual = [(row["library"], row["compound"]) for row in db.members("both")]
    assert sorted(actual) == sorted(tuple(row.values()) for row in expected)
    assert 0 < run.compounds == db.verify("both").compounds < 400
    db.register([("big", "C" * 20), ("small", "CC")], library="in_house")
    assert db.cluster("both").added == 1


def test_settings_persist_and_changes_require_rebuild(clustered_db):
    clustered_db.cluster("lib", similarity=0.4, refine=0.7, rebuild=True)
    assert not clustered_db.cluster("lib", refine=0.7).changed
    with pytest.raises(ConflictError, match=r"`similarity`.*`rebuild=True`"):
        clustered_db.cluster("lib", similarity=0.5)
    settings = clustered_db.cluster("lib", similarity=0.5, rebuild=True).settings
    assert (settings["similarity"], settings["refine"]) == (0.5, 0.7)
    assert clustered_db.cluster("lib", method="butina", fingerprint="maccs", rebuild=True).settings["bits"] == 167
    clustered_db.verify("lib")
    assert set(clustered_db.runs("lib").column("status")) == {"done"}


def test_invalid_arguments_change_nothing(clustered_db):
    invalid_cases = [
        ({"similarity": 1.2}, UsageError, "from 0 to 1"),
        ({"similarity": float("nan")}, UsageError, "from 0 to 1"),
        ({"method": "butina", "similarity": 0.5, "distance": 0.5}, UsageError, "not both"),
        ({"reorder": True}, UsageError, "does not apply"),
        ({"method": "butina", "merge": "radius"}, UsageError, "does not apply"),
        ({"branching_factor": 50}, UsageError, "classic"),
        ({"simlarity": 0.5}, UsageError, "Unknown option"),
        ({"memory": "lots"}, UsageError, "600MB"),
        ({"memory": "10MB"}, ResourceError, r"needs \d+MB"),
        ({"library": "nope"}, NotFoundError, "Choose from: lib"),
        ({"where": "weight > 1"}, InputError, "weight"),
        ({"where": "true); DELETE FROM molclust.member; SELECT (1"}, InputError, "`where` failed"),
    ]
    for options, error, message_pattern in invalid_cases:
        with pytest.raises(error, match=message_pattern):
            clustered_db.cluster("other", **{"library": "lib", **options})
    assert clustered_db.status().clusterings.column("clustering") == ["lib"]
    clustered_db.verify("lib")


def test_failed_run_is_recorded_and_previous_run_stays_current(clustered_db):
    with pytest.raises(InputError):
        clustered_db.cluster("lib", where="1 / 0 = 1", rebuild=True)
    assert [(run["status"], run["is_current"]) for run in clustered_db.runs("lib")] == [
        ("done", True),
        ("failed", False),
    ]
    assert "division by zero" in clustered_db.status().warnings[0]


def test_full_spool_disk_is_reported(clustered_db, monkeypatch):
    force_spooling(monkeypatch)
    with open("/dev/full", "r+b", buffering=0) as full_device:  # noqa: PTH123
        monkeypatch.setattr("tempfile.TemporaryFile", lambda **options: full_device)
        with pytest.raises(ResourceError, match=r"No space left.*TMPDIR"):
            clustered_db.cluster("lib", rebuild=True)
    assert clustered_db.verify("lib").compounds == 600


def test_tables_convert_to_dataframes(clustered_db):
    for table in (
        clustered_db.members("lib"),
        clustered_db.clusters("lib"),
        clustered_db.runs("lib"),
        clustered_db.compounds("lib"),
    ):
        assert pandas.DataFrame(table).shape == polars.DataFrame(table).shape == (len(table), len(table.columns))
    assert np.array_equal(clustered_db.members("lib", 1).column("is_medoid")[:2], [True, False])


def test_cluster_member_lookup_uses_index(clustered_db):
    plan = clustered_db.sql(
        """SET LOCAL enable_seqscan = off;
           EXPLAIN SELECT * FROM molclust.members WHERE clustering = 'lib' AND cluster_id = 9"""
    )
    assert "member_cluster" in str(plan.column("QUERY PLAN")) and "Seq Scan" not in str(plan.column("QUERY PLAN"))


def test_compound_record_lookup_uses_index(clustered_db):
    plan = clustered_db.sql(
        """SET LOCAL enable_seqscan = off; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;
           EXPLAIN SELECT * FROM molclust.records WHERE library = 'lib' AND compound = 'x'"""
    )
    assert str(plan.column("QUERY PLAN")).count("Index Cond: (compound_key = c.compound_key)") == 2


def test_suggested_query_runs_in_a_shell(clustered_db, cli, url):
    name = "O'Brien's \"$HOME\" `id`!"
    summary = cli("cluster", name, "--library", "lib").stdout
    assert "(automatic)" in summary
    command = summary.split("Try: molclustdb")[1].strip()
    output = subprocess.check_output(["bash", "-c", f"{sys.executable} -m molclustdb {command} --csv --db '{url}'"])
    assert len(output.splitlines()) == 11
    assert json.loads(cli("cluster", name, "--json").stdout)["changed"] is False
    assert "from 0 to 1" in cli("cluster", "lib", "--similarity", "7", status=2).stderr


def test_help_loads_neither_numba_nor_rdkit():
    command = [sys.executable, "-X", "importtime", "-m", "molclustdb", "cluster", "--help"]
    import_log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "typer" in import_log and "numba" not in import_log and "rdkit" not in import_log
