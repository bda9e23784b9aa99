"""A computed set is complete or absent, whatever kills or overlaps its computation."""

import pytest

from molclustdb.operations.admin.user_sql import execute_sql
from molclustdb.operations.compounds.computed_properties import compute_properties
from molclustdb.operations.compounds.register import register_compounds
from tests.faults.test_kills import kill_at_each_step
from tests.support.registry import fetch_rows, make_analogues
from tests.support.step_control import PausedProcess


@pytest.fixture
def lab_store(owner, monkeypatch):
    monkeypatch.setattr("molclustdb.operations.compounds.computed_sets.COMPOUNDS_PER_BATCH", 4)
    register_compounds(owner, make_analogues(0, 10), library="lab", threads=1)
    return owner


def count_rows(store):
    """Return the numbers of compounds, of computed sets, of identifier rows and of rows with an InChIKey."""
    relations = "compounds", "computed_set", "identifier", "identifiers WHERE inchikey IS NOT NULL"
    return [fetch_rows(store, f"SELECT count(*) AS row_count FROM molclust.{name}")[0].row_count for name in relations]


def compute_identifiers(store):
    compute_properties(store, "lab", "identifiers", threads=1)


def test_first_computation_is_atomic(lab_store):
    steps, states = kill_at_each_step(lab_store, compute_identifiers, lambda: count_rows(lab_store))
    assert {"INSERT INTO molclust.computed_set", "COPY molclust.identifier"} <= steps
    assert states == [[10, 0, 0, 0], [10, 1, 10, 10]]


def test_registration_and_recomputation_are_atomic(lab_store):
    compute_identifiers(lab_store)
    execute_sql(
        lab_store, "UPDATE molclust.computed_set SET probes = 'old'; UPDATE molclust.identifier SET inchikey = NULL"
    )

    def register_more(store):
        register_compounds(store, make_analogues(10, 15), library="lab", threads=1)

    with PausedProcess(lab_store.url, register_more, lambda step: step == "COPY molclust.identifier") as process:
        assert count_rows(lab_store) == [10, 1, 10, 0]
        process.kill_child()
    assert count_rows(lab_store) == [10, 1, 10, 0]
    register_more(lab_store)
    assert count_rows(lab_store) == [15, 1, 15, 15]


def test_compounds_registered_during_the_first_computation_are_included(lab_store):
    with PausedProcess(lab_store.url, compute_identifiers, lambda step: step == "COPY molclust.identifier") as process:
        register_compounds(lab_store, make_analogues(10, 15), library="lab", threads=1)
        assert count_rows(lab_store) == [15, 0, 0, 0]
        assert process.resume_operation() is None
    assert count_rows(lab_store) == [15, 1, 15, 15]
