"""R-group tables, checked by reassembling each row and against RDKit's RGroupDecompose."""

import csv

import pytest
from rdkit import Chem
from rdkit.Chem import Descriptors, rdRGroupDecomposition

import molclustdb
from molclustdb.errors import InputError, NotFoundError
from tests.conftest import create_temporary_database

ANILIDES = [
    "CC(=O)Nc1ccccc1",
    "CC(=O)Nc1cccc(Cl)c1",
    "CCC(=O)Nc1cc(Cl)ccc1",
    "CCC(=O)Nc1cc(F)ccc1.Cl",
    "C[C@H](O)C(=O)Nc1cc(Cl)c(OC)cc1",
    "C[C@@](F)(Cl)C(=O)Nc1ccc(OC)c(Br)c1",
    "CC(=O)Nc1ccc(/C=C/C)cc1",
    "C/C=C\\C(=O)Nc1ccccc1",
    "CC(=O)Nc1ccc2OCOc2c1",
    "CC(=O)Nc1ccc2ccccc2c1",
    "CC(=O)N(C)c1ccccc1",
    "CC(=O)Oc1ccccc1",
]


@pytest.fixture(scope="module")
def series(server_url, template_database, tmp_path_factory):
    path = tmp_path_factory.mktemp("series") / "series.csv"
    rows = [f"<b>{index},{text},{'>100' if index == 3 else 50 - index},x" for index, text in enumerate(ANILIDES)]
    path.write_text("\n".join(["id,smiles,IC50,core", *rows]))
    with create_temporary_database(server_url, template_database) as url, molclustdb.connect(url) as db:
        db.import_files(path, threads=1)
        assert db.cluster("series", method="butina", similarity=0.05).clusters == 1
        yield db


def list_rgroups(table, row):
    return [row[name] for name in table.series.rgroup_columns if row[name]]


@pytest.mark.parametrize("core", [None, "c1ccccc1", "[*:7]C(=O)Nc1ccccc1", "CC(=O)[N,O]c1ccccc1"])
def test_rows_reassemble_to_their_parents(series, core):
    table = series.decompose_cluster("series", 1, core=core, threads=1)
    pattern = Chem.MolFromSmarts(table.series.core_smarts)
    assert len(table) == len(ANILIDES)
    for row in table:
        parent = Chem.MolFromSmiles(row["smiles"].partition(".")[0])
        assert row["matches_core"] == parent.HasSubstructMatch(pattern)
        if row["matches_core"]:
            text = ".".join(dict.fromkeys([row["core"], *list_rgroups(table, row)]))
            fragments = Chem.MolFromSmiles(text, sanitize=False)  # a fused ring's fragment cannot be kekulised
            Chem.SetBondStereoFromDirections(fragments)
            joined = Chem.molzip(fragments)
            if "=[*" in text:  # fragments cannot express the geometry of the double bond that was cut
                Chem.RemoveStereochemistry(parent)
            assert Chem.CanonSmiles(Chem.MolToSmiles(joined)) == Chem.MolToSmiles(parent), text


def test_symmetric_sites_agree_with_rdkit(series):
    core = "[*:1]C(=O)N([*:2])c1ccc([*:4])c([*:3])c1"
    table = series.decompose_cluster("series", 1, core=core, threads=1)
    rows = [row for row in table.matched if "2" not in row["smiles"] and "/" not in row["smiles"]]
    molecules = [Chem.MolFromSmiles(row["smiles"].partition(".")[0]) for row in rows]
    expected, _ = rdRGroupDecomposition.RGroupDecompose([Chem.MolFromSmarts(core)], molecules, asSmiles=True)
    assert table.series.rgroup_columns == ["R1", "R2", "R3", "R4"]
    assert [list_rgroups(table, row) for row in rows] == [list_rgroups(table, row) for row in expected]
    assert table.unmatched["smiles"] == ["CC(=O)Oc1ccccc1"]
    unlabelled = series.decompose_cluster("series", 1, core="C(=O)Nc1ccccc1", threads=1)
    assert len(unlabelled.series.rgroup_columns) == 4


def test_values_order_the_rows_in_every_output(series, tmp_path, browser, run_command):
    series.annotate_cluster("series", 1, name="<i>Anilides")
    options = {"core": "C(=O)Nc1ccccc1", "property": ["IC50", "mw", "core"], "threads": 1}
    table = series.decompose_cluster("series", 1, out=tmp_path / "table.csv", **options)
    assert table["IC50"] == [40, 41, 42, 43, 44, 45, 46, 48, 49, 50, ">100", 39]
    assert table[0]["mw"] == pytest.approx(Descriptors.MolWt(Chem.MolFromSmiles(table[0]["smiles"])), abs=0.01)
    with (tmp_path / "table.csv").open() as file:
        assert [row["R1"] or None for row in csv.DictReader(file)] == table["R1"]
    assert "do not match the core:" in str(table) and "<b>11" in str(table)
    assert "<b>" not in table._repr_html_() and "<code>c" not in table._repr_html_()
    rows = run_command(series, f"molclustdb decompose series 1 --property IC50 --out {tmp_path / 'table.html'}")
    page = browser.new_page()
    page.goto((tmp_path / "table.html").as_uri())
    assert page.inner_text("h1") == "<i>Anilides"
    assert page.locator("tbody td:first-child").all_inner_texts() == [row["compound"] for row in rows]
    assert page.locator("#unmatched svg[role=img]").count() == sum(not row["matches_core"] for row in rows) > 0
    page.close()


@pytest.mark.parametrize(
    ("cluster_id", "options", "error_class", "message"),
    [
        (2, {}, NotFoundError, "no cluster 2"),
        (1, {"core": "c1ccc("}, InputError, "does not accept it as SMARTS. Correct"),
        (1, {"core": "[*:1]CC[*:1]"}, InputError, "twice"),
        (1, {"core": "C1=CC=CC=C1"}, InputError, "None of the cluster's 12 members"),
        (1, {"property": "IC5"}, NotFoundError, "IC50"),
    ],
)
def test_invalid_arguments_name_their_cause(series, cluster_id, options, error_class, message):
    with pytest.raises(error_class, match=message):
        series.decompose_cluster("series", cluster_id, threads=1, **options)
