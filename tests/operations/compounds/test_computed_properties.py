"""Identifiers, descriptors and alerts: their values, and how they stay complete and current."""

import json
from pathlib import Path

import psycopg
import pytest
from rdkit import Chem, RDConfig
from rdkit.Chem import QED, Crippen, Descriptors, FilterCatalog, Lipinski
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles
from typer.testing import CliRunner

import molclustdb
from molclustdb.chem import computed_properties as chemistry
from molclustdb.cli.app import app
from molclustdb.db.queries.libraries import get_library
from molclustdb.errors import ConflictError, NotFoundError, PermissionDeniedError, UsageError
from molclustdb.operations.compounds.conditions import read_matching_keys

SET_NAMES = ["identifiers", "descriptors", "alerts"]
ASPIRIN_KEY = "BSYNRYMUTXBXSQ-UHFFFAOYSA-N"


@pytest.fixture
def db(url):
    with molclustdb.connect(url) as connection:
        yield connection


def read_weights(db, library="lab"):
    query = "SELECT compound, round(mw) FROM molclust.descriptors WHERE library = %s"
    return dict(db.sql(query, [library]).iter_rows())


def make_outdated(db):
    """Change the stored sets as if other software had computed them."""
    db.sql(
        "UPDATE molclust.computed_set SET probes = 'old', software = 'RDKit/1'; UPDATE molclust.descriptor SET mw = 1"
    )


def test_values_equal_those_of_rdkit(db):
    lines = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()[:250]
    structures = {name: smiles for smiles, name in map(str.split, lines)}
    db.register(structures | {"salt": "C[C@H]([NH3+])Cc1ccc(/C=C/C)cc1.[Cl-]"}, library="lab", threads=1)
    result = db.compute_properties("lab", SET_NAMES, threads=2)
    assert list(result.sets.iter_rows()) == [(name, True, 251, 0, 251) for name in SET_NAMES]
    catalogs = {
        name: FilterCatalog.FilterCatalog(getattr(FilterCatalog.FilterCatalogParams.FilterCatalogs, name.upper()))
        for name in ("PAINS", "Brenk", "NIH")
    }
    expected_alerts = []
    for row in db.sql(
        """SELECT * FROM molclust.compounds JOIN molclust.identifiers USING (compound)
           JOIN molclust.descriptors USING (compound)"""
    ):
        molecule, parent = Chem.MolFromSmiles(row["smiles"]), Chem.MolFromSmiles(row["parent_smiles"])
        expected = {
            "canonical_smiles": Chem.MolToSmiles(molecule),
            "canonical_parent_smiles": Chem.MolToSmiles(parent),
            "inchikey": Chem.MolToInchiKey(molecule),
            "parent_inchikey": Chem.MolToInchiKey(parent),
            "mw": Descriptors.MolWt(parent),
            "logp": Crippen.MolLogP(parent),
            "tpsa": Descriptors.TPSA(parent),
            "hbd": Lipinski.NumHDonors(parent),
            "hba": Lipinski.NumHAcceptors(parent),
            "rotatable_bonds": Lipinski.NumRotatableBonds(parent),
            "rings": Lipinski.RingCount(parent),
            "aromatic_rings": Lipinski.NumAromaticRings(parent),
            "fraction_csp3": Lipinski.FractionCSP3(parent),
            "qed": QED.qed(parent),
            "scaffold": MurckoScaffoldSmiles(mol=parent),
        }
        assert {column: row[column] for column in expected} == expected
        for name, catalog in catalogs.items():
            expected_alerts += [(row["compound"], name, entry.GetDescription()) for entry in catalog.GetMatches(parent)]
    assert {catalog for _, catalog, _ in expected_alerts} == set(catalogs)
    assert sorted(db.sql("SELECT compound, catalog, alert FROM molclust.alerts").iter_rows()) == sorted(expected_alerts)


def test_failures_give_nulls_and_a_reason_and_are_retried(db):
    db.register({"long": "C" * 1_100, "damaged": "CCN", "aspirin": "CC(=O)Oc1ccccc1C(=O)O"}, library="lab", threads=1)
    db.sql("UPDATE molclust.compound SET smiles = 'C(' WHERE name = 'damaged'")
    assert db.compute_properties("lab", ["identifiers", "alerts"], threads=1).sets["failed"] == [2, 1]
    long, damaged, aspirin = db.sql("SELECT * FROM molclust.identifiers ORDER BY compound_key")
    assert (long["canonical_smiles"], long["inchikey"]) == ("C" * 1_100, None)
    assert long["error"].startswith("inchikey: Too many atoms")
    assert (damaged["canonical_smiles"], damaged["error"]) == (None, "the SMILES has unbalanced parentheses")
    assert (aspirin["inchikey"], aspirin["error"]) == (ASPIRIN_KEY, None)
    alert_rows = db.sql("SELECT alert, error FROM molclust.alerts WHERE compound = 'damaged'")
    assert list(alert_rows.iter_rows()) == [(None, damaged["error"])]

    db.sql("UPDATE molclust.compound SET smiles = 'CCN' WHERE name = 'damaged'")
    (row,) = db.compute_properties("lab", "identifiers", threads=1).sets
    assert (row["computed"], row["failed"]) == (2, 1)


def test_one_failed_descriptor_leaves_the_others(monkeypatch):
    monkeypatch.setitem(chemistry._FUNCTIONS_BY_DESCRIPTOR, "logp", lambda molecule: float("nan"))
    mw, logp, *_, error = chemistry.compute_property_row("CCO", "descriptors")
    assert (round(mw), logp, error) == (46, None, "logp: the result is nan")


def test_digest_changes_with_the_standardisation(monkeypatch):
    digests = list(map(chemistry.compute_set_digest, SET_NAMES))
    find_parent = chemistry.find_parent
    monkeypatch.setattr(chemistry, "find_parent", lambda *arguments: find_parent(*arguments)._replace(smiles=None))
    assert not set(digests) & set(map(chemistry.compute_set_digest, SET_NAMES))


def test_sets_follow_every_kind_of_change(db, tmp_path):
    db.register({"a": "C", "b": "CC"}, library="lab", threads=1)
    db.compute_properties("lab", "Descriptors", threads=1)
    (tmp_path / "more.smi").write_text("CCC c\nCCCC a\n")
    db.import_files(tmp_path / "more.smi", library="lab", replace=True, threads=1)
    db.withdraw("lab", "b")
    db.sql("SELECT molclust.register('lab', 'd', 'CCO')")
    db.sql("CREATE TABLE stock AS SELECT 'x' AS id, 'CN' AS smiles")
    db.link("linked", query="SELECT * FROM stock")
    db.compute_properties("linked", "descriptors", threads=1)
    db.sql("UPDATE stock SET smiles = 'CO'; INSERT INTO stock VALUES ('y', 'CCN')")
    db.worker(once=True, threads=1)
    assert read_weights(db) == {"a": 58, "c": 44, "d": 46}
    assert read_weights(db, "linked") == {"x": 32, "y": 45}

    db.drop("library", "linked")
    db.compute_properties("lab", "descriptors", off=True)
    db.register({"e": "CCS"}, library="lab", threads=1)
    assert db.sql("SELECT count(*) FROM molclust.descriptor")["count"] == [0]


def test_outdated_set_is_computed_again_when_it_is_next_used(db):
    db.register({"a": "C"}, library="lab", threads=1)
    db.compute_properties("lab", "descriptors", threads=1)
    for use_set in (
        lambda: db.compute_properties("lab", "descriptors", threads=1),
        lambda: db.pick("light", library="lab", count=1, where="mw > 10"),
        lambda: db.worker(once=True, threads=1),
        lambda: db.register({"b": "CC"}, library="lab", threads=1),
    ):
        make_outdated(db)
        use_set()
        assert read_weights(db)["a"] == 16
    assert read_weights(db) == {"a": 16, "b": 30}
    assert db.compute_properties("lab", "descriptors").sets["computed"] == [0]
    db.sql("UPDATE molclust.computed_set SET software = 'RDKit/1'")
    assert db.compute_properties("lab", "descriptors", threads=1).sets["computed"] == [2]


def test_views_warn_of_libraries_that_they_omit(db, url, caplog):
    for library in "lab", "other":
        db.register({"a": "C"}, library=library, threads=1)
    db.compute_properties("lab", "descriptors", threads=1)
    with psycopg.connect(url) as connection:
        messages = []
        connection.add_notice_handler(lambda notice: messages.append(notice.message_primary))
        connection.execute("SELECT FROM molclust.descriptors WHERE mw > 1000")
        connection.execute(
            "SELECT FROM molclust.compounds WHERE compound_key NOT IN (SELECT compound_key FROM molclust.alerts)"
        )
    assert [message.partition("computed: ")[2] for message in messages] == ["'other'", "'lab', 'other'"]
    assert read_weights(db, "other") == {}
    assert "molclustdb compute LIBRARY descriptors" in caplog.text
    db.compute_properties("other", "descriptors", threads=1)
    caplog.clear()
    assert read_weights(db, "other") == {"a": 16}
    assert not caplog.text


def test_registrar_maintains_sets_and_reader_only_reads_them(db, new_role):
    db.register({"a": "C"}, library="lab", threads=1)
    connections = []
    for level in "registrar", "reader":
        role, role_url = new_role()
        db.grant(role, level)
        connections.append(molclustdb.connect(role_url))
    with connections[0] as registrar, connections[1] as reader:
        registrar.compute_properties("lab", "descriptors", threads=1)
        make_outdated(db)
        registrar.register({"b": "CC"}, library="lab", threads=1)
        assert read_weights(reader) == {"a": 16, "b": 30}
        make_outdated(db)
        with reader.store.open_autocommit_session() as session:
            libraries = [get_library(session, "lab")]
        assert len(read_matching_keys(reader.store, libraries, "mw = 1")) == 2
        with pytest.raises(PermissionDeniedError, match="molclustdb compute LIBRARY alerts"):
            read_matching_keys(reader.store, libraries, "NOT has_alert")


def test_command_and_invalid_input(db, url, tmp_path):
    db.register({"a": "C"}, library="lab", threads=1)
    output = CliRunner().invoke(app, ["compute", "lab", "identifiers", "--json", "--db", url], catch_exceptions=False)
    expected_row = {"name": "identifiers", "is_enabled": True, "compounds": 1, "failed": 0, "computed": 1}
    assert json.loads(output.stdout) == {"library": "lab", "sets": [expected_row]}
    output = CliRunner().invoke(app, ["compute", "lab", "identifiers", "--off", "--db", url], catch_exceptions=False)
    assert output.stdout == "lab: identifiers are off.\n"
    for names in ["descriptors", "mw"], []:
        with pytest.raises(UsageError, match="Choose from: identifiers, descriptors, alerts"):
            db.compute_properties("lab", names)
    for off in True, False:
        with pytest.raises(NotFoundError, match="Choose from: lab"):
            db.compute_properties("missing", "alerts", off=off)
    (tmp_path / "bits.fps").write_text("#FPS1\n#num_bits=8\n#type=test\n0f\ta\n")
    db.import_files(tmp_path / "bits.fps")
    with pytest.raises(ConflictError, match="no structures"):
        db.compute_properties("bits", "alerts")
    assert not db.sql("TABLE molclust.computed_properties")
