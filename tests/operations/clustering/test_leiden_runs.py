"""Leiden clusterings in the database: builds, updates, refreshes, sweeps and memory limits."""

import random

import numpy as np
import pytest

import molclustdb
from molclustdb.errors import ResourceError, UsageError
from molclustdb.operations.clustering import compute
from molclustdb.operations.clustering.fingerprint_loader import open_fingerprint_source


def test_build_equals_array_function_in_any_order_and_from_a_spool_file(
    db, nci_compounds, read_assignments, monkeypatch
):
    compounds = nci_compounds[:400]
    db.register(compounds, library="lib", threads=1)
    run = db.cluster("lib", method="leiden")
    assert "Leiden at resolution 0.002, with 12 neighbours at similarity 0.45, subclusters at 0.6" in str(run)
    assignments = read_assignments()
    labels = molclustdb.leiden([smiles for _, smiles in compounds])
    assert [assignments[compound][0] - 1 for compound, _ in compounds] == labels.tolist()
    db.verify("lib")

    db.register(random.Random(0).sample(compounds, 400), library="shuffled", threads=1)
    monkeypatch.setattr(
        compute, "open_fingerprint_source", lambda *args, **_: open_fingerprint_source(*args[:4], 20_000)
    )
    db.cluster("shuffled", method="leiden", threads=1)
    assert read_assignments("shuffled") == assignments
    assert db.clusters("shuffled").column("medoid") == db.clusters("lib").column("medoid")


def test_update_moves_no_compound_and_refresh_keeps_most_ids(db, nci_compounds, read_assignments):
    compounds = random.Random(0).sample(nci_compounds[:600], 600)
    db.register(compounds[:400], library="lib", threads=1)
    db.cluster("lib", method="leiden")
    before = read_assignments()
    db.register(compounds[400:], library="lib", threads=1)
    db.withdraw("lib", [compound for compound, _ in compounds[:40]])
    run = db.cluster("lib")
    assert (run.kind, run.added, run.removed, run.moved) == ("update", 200, 40, 0)
    updated = read_assignments()
    assert all(updated[compound][0] == before[compound][0] for compound, _ in compounds[40:400])
    db.verify("lib")

    refresh = db.cluster("lib", refresh=True)
    assert refresh.kind == "refresh" and 0 < refresh.moved < 100
    db.verify("lib")
    rebuilt_count = molclustdb.leiden([smiles for _, smiles in compounds[40:]]).max() + 1
    assert abs(refresh.clusters - rebuilt_count) <= 3
    db.rollback("lib", run.run_id)
    assert read_assignments() == updated


def test_assign_skips_duplicates_of_the_nearest_member(db):
    series = ["CCCCCCOc1ccc(C(=O)O)cc1", "CCCCOc1ccc(C(=O)O)cc1", "CCCOc1ccc(C(=O)O)cc1"]
    salts = [series[0] + ".Cl" * count for count in range(1, 30)]
    db.register({f"c{index}": smiles for index, smiles in enumerate([*series, *salts])}, library="lib", threads=1)
    # With 32 members at this resolution, only the links to all three distinct members outweigh the penalty.
    db.cluster("lib", method="leiden", neighbours=3, resolution=0.09)
    query = "CCCCCOc1ccc(C(=O)O)cc1"
    assert db.assign("lib", query).column("cluster_id") == [1]
    db.register({"new": query}, library="lib", threads=1)
    assert db.cluster("lib").clusters == 1


def test_tune_sweeps_similarity_and_resolution(db, nci_compounds):
    db.register(nci_compounds[:300], library="lib", threads=1)
    assert db.tune("lib", method="leiden").steps.column("similarity") == [0.3, 0.35, 0.4, 0.45, 0.5, 0.55, 0.6]
    tuning = db.tune("lib", method="leiden", similarity=0.3, resolution="0.002,0.1", neighbours=8)
    assert np.diff(tuning.steps.column("clusters")) > 0
    (step,) = (row for row in tuning.steps if row["recommended"])
    assert db.cluster("tuned", **tuning.recommended).clusters == step["clusters"]


def test_invalid_options_and_memory_limits_are_refused(db, nci_compounds):
    db.register(nci_compounds[:1000], library="lib", threads=1)
    with pytest.raises(UsageError, match=r"Leiden has no automatic threshold.*0\.45"):
        db.cluster("lib", method="leiden", similarity="auto")
    with pytest.raises(UsageError, match=r"resolution.* does not apply"):
        db.cluster("lib", resolution=0.01)
    with pytest.raises(ResourceError, match="too small"):
        db.cluster("lib", method="leiden", neighbours=1000, memory="280MB")
    assert db.cluster("lib", method="leiden", memory="280MB").compounds == 1000
