"""Core coverage in `report` and `tune`, compared with the full substructure search."""

import numpy as np
import pytest

from molclustdb.chem.common_substructure import find_common_substructure, has_common_substructure
from molclustdb.operations.analysis import core_coverage, sweep_plan


def test_coverage_equals_that_of_the_chemotypes(built_db, tmp_path, monkeypatch):
    monkeypatch.setattr(core_coverage, "MEMBER_SAMPLE_SIZE", 1_000)
    members = built_db.sql(
        """SELECT array_agg(parent_smiles) AS structures FROM molclust.members JOIN molclust.compounds
           USING (compound_key) WHERE clustering = 'lib' GROUP BY cluster_id HAVING count(*) >= 5"""
    )["structures"]
    has_core = [find_common_substructure(structures)[1] > 8 for structures in members]
    assert [has_common_substructure(structures, 9) for structures in members] == has_core
    expected = np.average(has_core, weights=list(map(len, members)))
    report = built_db.report("lib", out=tmp_path / "report.html", structures=0)
    assert report.core_coverage == pytest.approx(expected) and 0 < expected < 0.7
    assert "Many clusters share only a substituent" in str(report)

    monkeypatch.setattr(core_coverage, "CLUSTER_SAMPLE_SIZE", len(members) // 2)
    sampled_report = built_db.report("lib", out=tmp_path / "report.html", structures=0)
    assert sampled_report.core_coverage == pytest.approx(expected, abs=0.2) and "about" in str(sampled_report)


def test_sweep_extends_only_its_default_steps_while_coverage_is_low(built_db, monkeypatch):
    monkeypatch.setattr(sweep_plan, "DEFAULT_STEP_OFFSETS", range(-5, -2))
    steps = built_db.tune("lib").steps
    assert len(steps) > 3 and steps["similarity"] == sorted(steps["similarity"])
    assert steps[-1]["core_coverage"] > steps[2]["core_coverage"]
    assert len(built_db.tune("lib", similarity=steps[0]["similarity"]).steps) == 1
