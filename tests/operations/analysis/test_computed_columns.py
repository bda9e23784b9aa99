"""Computed columns as `rank_by` of a pick and as `property` of a report."""

import pandas as pd
import pytest
from rdkit import Chem
from rdkit.Chem import QED

SMILES = ["CC(=O)Oc1ccccc1C(=O)O", "CC(C)Cc1ccc(C(C)C(=O)O)cc1", "Cn1cnc2c1c(=O)n(C)c(=O)n2C", "CCCCCCCCCCCCCCCCBr"]


def test_computed_column_ranks_unless_a_property_has_its_name(db, tmp_path):
    db.register(pd.DataFrame({"id": list("abcd"), "smiles": SMILES, "mw": [4, 3, 2, 1]}), library="lib", threads=1)
    db.cluster("lib", similarity=0.9)
    options = {"count": 4, "method": "sphere", "similarity": 0.9, "replace": True}
    expected = sorted((QED.qed(Chem.MolFromSmiles(text)) for text in SMILES), reverse=True)
    assert db.pick("p", library="lib", rank_by="qed", **options)["value"] == pytest.approx(expected, abs=1e-3)
    assert db.pick("p", clustering="lib", rank_by="mw", **options)["compound"] == list("abcd")
    assert db.pick("p", clustering="lib", rank_by="descriptors.mw", **options)["compound"] == list("dbca")
    page = db.report("lib", out=tmp_path / "report.html", property="qed", threads=1).path.read_text()
    assert "<h2>qed by cluster</h2>" in page and f"median {expected[0]:.3g}" in page
    page = db.report("lib", out=tmp_path / "report.html", property="has_alert", threads=1).path.read_text()
    assert "has_alert = true" in page
