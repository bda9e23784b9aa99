"""The steps, the recommended command and the argument errors of `tune`."""

import pytest

from molclustdb.errors import InputError, NotFoundError, UsageError

COUNT_COLUMNS = "clusters", "singletons", "largest"


def fetch_runs(db):
    return db.sql("SELECT clustering, run_id FROM molclust.runs ORDER BY run_id")


@pytest.mark.parametrize(
    ("options", "step_count"),
    [
        ({}, 7),
        ({"method": "butina"}, 7),
        ({"sigmas": "3,4", "branching_factor": [5, 50], "recluster": "0, 2"}, 8),
        ({"similarity": 0.5, "fingerprint": "rdkit5", "as_drawn": False, "where": "heavy_atoms > 9"}, 1),
    ],
)
def test_steps_match_cluster(built_db, tmp_path, options, step_count):
    runs = fetch_runs(built_db)
    tuning = built_db.tune("lib", **options)
    assert len(tuning.steps) == step_count and not tuning.is_sample and fetch_runs(built_db) == runs
    assert tuning.steps.column("recommended").count(True) == 1
    for step in tuning.steps[:: max(1, step_count // 3)]:
        step_options = {option: step.get(option, value) for option, value in tuning.recommended.items()}
        run = built_db.cluster("trial", **step_options, rebuild=True)
        assert [step[name] for name in COUNT_COLUMNS] == [getattr(run, name) for name in COUNT_COLUMNS]
    report = built_db.report("trial", out=tmp_path / "trial.html", structures=0)
    assert (step["medoid_isim"], step["retention"]) == (round(report.medoid_isim, 3), round(report.retention, 3))
    built_db.drop("clustering", "trial")


def test_printed_command_builds_recommended_step(built_db, run_command):
    tuning = run_command(built_db, """molclustdb tune lib --where "compound <> 'N100'" --parent --sigmas 3,4""")
    (step,) = (step for step in tuning["steps"] if step["recommended"])
    run = run_command(built_db, tuning["command"])
    assert (run["clustering"], run["compounds"]) == ("lib_2", tuning["compounds"])
    assert [run[name] for name in (*COUNT_COLUMNS, "similarity")] == [
        step[name] for name in (*COUNT_COLUMNS, "similarity")
    ]


def test_middle_step_is_automatic_threshold(built_db):
    for fingerprint in "ecfp4", "maccs":
        run = built_db.cluster(fingerprint, library="lib", fingerprint=fingerprint)
        assert built_db.tune("lib", fingerprint=fingerprint).steps[3]["similarity"] == run.similarity


def test_sampling_is_reported(built_db):
    tuning = built_db.tune("lib", sample=200, similarity=1)
    assert (tuning.is_sample, tuning.swept) == (True, 200) and "sample of 200 of the" in str(tuning)
    assert 180 < tuning.steps[0]["clusters"] <= 200
    assert "sample" not in str(built_db.tune("lib", sample="all", similarity=1))


def test_identical_compounds_form_one_cluster(db, tmp_path):
    db.register([("a", "CCO"), ("b", "OCC")], library="duplicates")
    assert set(db.tune("duplicates", out=tmp_path / "a.html").steps.column("clusters")) == {1}


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"library": "nope"}, NotFoundError, "Choose from: lib"),
        ({"where": "false"}, InputError, "has 0 compounds"),
        ({"method": "jarvis-patrick"}, UsageError, "bitbirch, butina"),
        ({"similarity": "0.3,high"}, UsageError, "from 0 to 1, got 'high'"),
        ({"similarity": "0.3,auto"}, UsageError, "from 0 to 1, got 'auto'"),
        ({"similarity": []}, UsageError, "is empty"),
        ({"similarity": 0.3, "sigmas": 3}, UsageError, "only one of"),
        ({"distance": 0.3}, UsageError, "`distance` does not apply"),
        ({"method": "butina", "sigmas": 3}, UsageError, "`sigmas` does not apply"),
        ({"method": "butina", "branching_factor": 50}, UsageError, "`branching_factor` does not apply"),
        ({"branching_factor": "1"}, UsageError, "from 2 to"),
        ({"recluster": range(20)}, UsageError, "140 steps"),
        ({"sample": "most"}, UsageError, "`sample` must be"),
    ],
)
def test_invalid_arguments(built_db, options, error, message):
    with pytest.raises(error, match=message):
        built_db.tune(**{"library": "lib", **options})
