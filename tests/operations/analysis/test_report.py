"""The metrics, chemotypes, findings and argument errors of `report`."""

import shlex

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

import molclustdb
from molclustdb.errors import NotFoundError, UsageError
from molclustdb.operations.analysis import report as report_module
from molclustdb.operations.analysis.report_clusters import allocate_budget
from molclustdb.operations.analysis.report_properties import is_concentration

MEMBERS_SQL = "molclust.members JOIN molclust.compounds USING (library, compound)"


def compute_isim(fingerprints):
    bits = np.array([list(fingerprint) for fingerprint in fingerprints])
    intersections = bits @ bits.T
    unions = bits.sum(axis=1)[:, None] + bits.sum(axis=1) - intersections
    pairs = np.triu_indices(len(bits), 1)
    return intersections[pairs].sum() / unions[pairs].sum()


def get_warnings_by_topic(db, name, tmp_path):
    report = db.report(name, out=tmp_path / "report.html", structures=0)
    return {finding.topic: finding for finding in report.findings if finding.is_warning}


def test_metrics_match_rdkit(built_db, tmp_path):
    report = built_db.report("lib", out=tmp_path / "lib.html", structures=0)
    rows = built_db.sql(
        f"""SELECT parent_smiles, cluster_id, is_medoid, count(*) OVER (PARTITION BY cluster_id) AS size
            FROM {MEMBERS_SQL} ORDER BY members.compound_key"""
    )
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2)
    fingerprints = [generator.GetFingerprint(Chem.MolFromSmiles(row["parent_smiles"])) for row in rows]
    medoids = [
        (fingerprint, row["size"]) for fingerprint, row in zip(fingerprints, rows, strict=True) if row["is_medoid"]
    ]
    assert report.library_isim == pytest.approx(compute_isim(fingerprints))
    assert report.medoid_isim == pytest.approx(compute_isim([fingerprint for fingerprint, _ in medoids]))
    assert report.medoid_isim_without_singletons == pytest.approx(
        compute_isim([fingerprint for fingerprint, size in medoids if size > 1])
    )
    similarities = np.array([DataStructs.BulkTanimotoSimilarity(query, fingerprints) for query in fingerprints])
    np.fill_diagonal(similarities, 0)
    labels = np.array(rows.column("cluster_id"))
    is_retained = (labels == labels[similarities.argmax(axis=1)])[similarities.max(axis=1) >= 0.7]
    assert report.retention == pytest.approx(is_retained.mean())


def test_chemotypes_match_rdkit(built_db, tmp_path, monkeypatch):
    with built_db.store.open_transaction() as session:
        session.execute("DELETE FROM molclust.chemotype")
    monkeypatch.setattr(report_module, "MAX_EXAMINED_MEMBERS", 5)
    assert "Scaffolds in 5 sampled" in built_db.report("lib", out=tmp_path / "a.html", structures=0).path.read_text()
    assert set(built_db.sql("SELECT examined FROM molclust.chemotypes").column("examined")) == {5}

    chemotypes = built_db.chemotypes("lib", top=25)
    view_query = f"SELECT {', '.join(chemotypes.columns)} FROM molclust.chemotypes ORDER BY size DESC, cluster_id"
    assert len(chemotypes) == 25 and chemotypes == built_db.sql(view_query)
    for row in chemotypes:
        members = built_db.sql(f"SELECT parent_smiles FROM {MEMBERS_SQL} WHERE cluster_id = {row['cluster_id']}")
        member_smiles = members.column("parent_smiles")
        scaffolds = list(map(MurckoScaffoldSmiles, member_smiles))
        assert (row["examined"], row["scaffolds"]) == (len(member_smiles), len(set(scaffolds)))
        assert row["top_scaffold_members"] == max(map(scaffolds.count, scaffolds))
        assert row["top_scaffold_members"] == scaffolds.count(Chem.CanonSmiles(row["top_scaffold"] or ""))
        pattern = Chem.MolFromSmarts(row["substructure"] or "")
        assert row["substructure_members"] == sum(
            Chem.MolFromSmiles(smiles).HasSubstructMatch(pattern) for smiles in member_smiles
        )
    built_db.report("lib", out=tmp_path / "a.html", structures=0)
    assert built_db.sql(view_query) == chemotypes


def test_chemotypes_are_not_stored_by_reader_and_expire_when_members_change(db, new_role, tmp_path):
    db.register([(str(length), f"c1ccccc1C(=O)NCC{'C' * length}") for length in range(4)], library="lib")
    db.cluster("lib")
    role, url = new_role()
    db.grant(role, "reader")
    with molclustdb.connect(url) as reader:
        assert 'data-field="scaffolds">1<' in reader.report("lib", out=tmp_path / "a.html").path.read_text()
        assert reader.chemotypes("lib").column("top_scaffold") == ["c1ccccc1"]
        assert len(reader.tune("lib").steps) == 7
    assert not db.sql("SELECT * FROM molclust.chemotypes")
    db.report("lib", out=tmp_path / "a.html")
    assert db.sql("SELECT * FROM molclust.chemotypes").column("examined") == [4]
    db.withdraw("lib", ["0"])
    assert get_warnings_by_topic(db, "lib", tmp_path)["pending"].command == "molclustdb cluster lib"
    db.cluster("lib")
    assert not db.sql("SELECT * FROM molclust.chemotypes")
    db.prune("lib", keep=1)
    assert "was pruned" in db.report("lib", out=tmp_path / "a.html").path.read_text()
    assert db.sql("SELECT * FROM molclust.chemotypes").column("examined") == [3]


def test_substructure_timeout_is_reported(db, tmp_path):
    db.register([(str(index), "C" * (260 + index)) for index in range(2)], library="wax")
    db.cluster("wax")
    assert "substructure search timed out" in db.report("wax", out=tmp_path / "a.html").path.read_text()
    assert db.sql("SELECT timed_out FROM molclust.chemotypes") == [{"timed_out": True}]


def test_suggested_commands_address_their_warnings(db, run_command, nci_frame, tmp_path):
    residues = "AFLVSTYKEDWM"
    peptides = [
        (f"P{index}", Chem.MolToSmiles(Chem.MolFromSequence(f"AGFLV{residue}A")))
        for index, residue in enumerate(residues)
    ]
    db.register([*zip(nci_frame["id"][:150], nci_frame["smiles"], strict=False), *peptides], library="lib", threads=1)

    before = db.cluster("it's", library="lib", similarity=0.6, where="heavy_atoms > 3 -- not 'tiny'")
    warnings = get_warnings_by_topic(db, "it's", tmp_path)
    assert warnings.keys() == {"singletons", "peptides"}
    assert "12 of its 12 members" in warnings["peptides"].detail
    run_command(db, warnings["singletons"].command)
    assert db.cluster("it's").singletons < before.singletons
    run_command(db, warnings["peptides"].command)
    assert db.cluster("it's").compounds == before.compounds - len(peptides)

    db.cluster("loose", library="lib", method="butina", distance=0.85, where="NOT is_peptide")
    assert (
        get_warnings_by_topic(db, "loose", tmp_path)["dominant"].command
        == "molclustdb cluster loose --distance 0.8 --rebuild"
    )


def test_cli_output_matches_python(built_db, run_command, tmp_path):
    result = run_command(built_db, f"molclustdb report lib --structures 0 --out {shlex.quote(str(tmp_path))}/a.html")
    assert (result["path"], result["bytes"]) == (str(tmp_path / "a.html"), (tmp_path / "a.html").stat().st_size)
    assert result["compounds"] == len(built_db.members("lib"))
    assert run_command(built_db, "molclustdb chemotypes lib --top 2") == built_db.chemotypes("lib", top=2)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"property": "Potency"}, NotFoundError, "no property named 'Potency'. Choose from: outcome, potency."),
        ({"clustering": "nope"}, NotFoundError, "Choose from: lib"),
        ({"out": "a.pdf"}, UsageError, "End its name in .html"),
        ({"out": "missing/a.html"}, UsageError, "no directory missing"),
        ({"best": "low"}, UsageError, "without `property`"),
        ({"best": "big", "property": "potency"}, UsageError, "high, low"),
        ({"best": "high", "property": "outcome"}, NotFoundError, "Choose from: active, inactive"),
        ({"structures": -1}, UsageError, "`structures` must be"),
    ],
)
def test_invalid_arguments_write_no_file(built_db, tmp_path, monkeypatch, options, error, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=message):
        built_db.report(**{"clustering": "lib", "out": "a.html", **options})
    assert not list(tmp_path.iterdir())


def test_is_concentration():
    concentrations = ["IC50", "ic50_nM", "EGFR Ki (nM)", "Kd", "GI50", "f_avg_IC50", "MIC", "AC50", "Potency (uM)"]
    assert all(map(is_concentration, concentrations))
    assert not any(map(is_concentration, ["pIC50", "pKi", "p_IC50", "-log IC50", "kinase", "atomic", "logP"]))


@given(st.lists(st.integers(0, 500), max_size=40), st.integers(0, 3000))
def test_allocate_budget_fills_but_never_exceeds_budget(sizes, budget):
    sizes = np.array(sizes, np.int64)
    quotas = allocate_budget(sizes, budget)
    assert (quotas <= sizes).all() and min(sizes.sum(), budget - len(sizes)) <= quotas.sum() <= budget
    assert sizes.sum() > budget or (quotas == sizes).all()
