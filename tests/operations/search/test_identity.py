"""Exact search, duplicates, comparison and `pick --avoid`, on a vendor file with known variants of compounds."""

import csv
import json
import random
import re
from itertools import combinations
from pathlib import Path

import pandas
import pytest
from rdkit import Chem, DataStructs, RDConfig
from rdkit.Chem import rdFingerprintGenerator

import molclustdb
from molclustdb.chem.identity import compute_identity_keys
from molclustdb.chem.standardisation import find_parent
from molclustdb.config.identity import IDENTITY_LEVELS
from molclustdb.db.queries import skeletons
from molclustdb.db.queries.libraries import get_library
from molclustdb.errors import ConflictError, InputError, UsageError
from molclustdb.operations.search import identity
from molclustdb.operations.search.exact import find_exact_matches
from tests.conftest import create_temporary_database, run_command

NCI_LINES = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi").read_text().splitlines()
SUBSTITUENTS = ["C", "CC", "F", "Cl", "OC", "C#N", "C(F)(F)F", "SC"]
TEMPLATE = "C[C{chirality}H](N1CCCCC{ring}1)C(=O)Nc1ccc({substituent})cc1-{pyridone}{salt}"
OWNED = {"chirality": "@", "ring": "", "pyridone": "c1ccc(=O)[nH]c1", "salt": ""}
# The change to an owned compound, and the match that results.
RELATIVES = {
    "respelled": ({}, "structure"),
    "salt": ({"salt": ".Cl"}, "parent"),
    "tautomer": ({"pyridone": "c1ccc(O)nc1"}, "tautomer"),
    "enantiomer": ({"chirality": "@@"}, "stereoisomer"),
    "tautomer of enantiomer": ({"chirality": "@@", "pyridone": "c1ccc(O)nc1", "salt": ".O"}, "stereoisomer"),
    "homologue": ({"ring": "C"}, None),
}


def generate_random_smiles(smiles, seed):
    return Chem.MolToRandomSmilesVect(Chem.MolFromSmiles(smiles), 1, randomSeed=seed, kekuleSmiles=True)[0]


@pytest.fixture(scope="module")
def compounds():
    """The SMILES of each library by id."""
    nci = {f"nci {line.split()[1]}": line.split()[0] for line in random.Random(0).sample(NCI_LINES[:1500], 100)}
    own = {f"own {text}": TEMPLATE.format(substituent=text, **OWNED) for text in SUBSTITUENTS}
    vendor = {
        f"{name} {text}": generate_random_smiles(TEMPLATE.format(substituent=text, **(OWNED | change)), seed)
        for seed, text in enumerate(SUBSTITUENTS, 1)
        for name, (change, _) in RELATIVES.items()
    }
    return {"own": own | dict(list(nci.items())[:60]), "vendor": vendor | dict(list(nci.items())[50:])}


@pytest.fixture(scope="module")
def reference_levels(compounds):
    """The strictest level of each ordered pair of `(library, id)` that matches, from all pairs and without hashes."""
    keys = {
        (library, name): set(compute_identity_keys(smiles, 3))
        for library, smiles_by_id in compounds.items()
        for name, smiles in smiles_by_id.items()
    }
    return {(a, b): min(keys[a] & keys[b])[0] for a in keys for b in keys if keys[a] & keys[b]}


@pytest.fixture(scope="module")
def vendor_file(compounds, tmp_path_factory):
    path = tmp_path_factory.mktemp("identity") / "vendor.csv"
    rows = [(name, smiles, index) for index, (name, smiles) in enumerate(compounds["vendor"].items())]
    pandas.DataFrame(rows, columns=["id", "smiles", "price"]).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def shared_url(server_url, template_database, compounds, vendor_file):
    with create_temporary_database(server_url, template_database) as url:
        with molclustdb.connect(url) as db:
            db.register(compounds["own"], library="own")
            db.import_files(vendor_file)
            db.cluster("vendor")
        yield url


@pytest.fixture(scope="module")
def shared_db(shared_url):
    """A connection to the libraries `own` and `vendor`, which tests must not change."""
    with molclustdb.connect(shared_url) as db:
        yield db


@pytest.fixture
def db(url):
    with molclustdb.connect(url) as connection:
        yield connection


def test_compare_reports_the_identity_level_of_each_variant(shared_db, monkeypatch):
    monkeypatch.setattr(identity, "COMPOUNDS_PER_BLOCK", 7)
    rows = {row["compound"]: row for row in shared_db.compare_libraries("vendor", against="own")}
    for text in SUBSTITUENTS:
        for name, (_, expected_level) in RELATIVES.items():
            row = rows[f"{name} {text}"]
            assert (row["match"], row["is_novel"]) == (expected_level, False), row
            assert row["match_compound"] == (f"own {text}" if expected_level else None)
        assert (rows[f"homologue {text}"]["nearest"], rows[f"homologue {text}"]["similarity"]) == (f"own {text}", 1)


def test_compare_equals_all_pairs(shared_db, compounds, reference_levels):
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
    own, vendor = (
        {
            name: generator.GetFingerprint(find_parent(Chem.MolFromSmiles(text)).molecule)
            for name, text in smiles.items()
        }
        for smiles in compounds.values()
    )
    result = shared_db.compare_libraries("vendor", against=["own"], similarity=0.3)
    assert result["compound"] == list(vendor)
    for row in result:
        levels = [reference_levels.get((("vendor", row["compound"]), ("own", name)), 4) for name in own]
        similarities = dict(
            zip(own, DataStructs.BulkTanimotoSimilarity(vendor[row["compound"]], list(own.values())), strict=True)
        )
        assert row["match"] == (*IDENTITY_LEVELS, None)[min(levels)]
        assert row["similarity"] == pytest.approx(max(similarities.values()))
        assert row["similarity"] == pytest.approx(similarities.get(row["nearest"], 0))
        assert row["is_novel"] == (row["match"] is None and row["similarity"] < 0.3)
    assert 0 < result.summary.counts["novel"] == sum(result["is_novel"])
    assert sum(result.summary.counts.values()) == len(vendor)


def test_match_is_the_nearest_among_equal_fingerprints_and_is_never_novel(db):
    db.register({"azepane": "O=C(c1ccccc1)N1CCCCCC1", "piperidine": "O=C(c1ccccc1)N1CCCCC1"}, library="a")
    db.register({"pyridone": "O=c1cccc[nH]1"}, library="b")
    db.register({"same": "C1CCCCN1C(=O)c1ccccc1", "tautomer": "Oc1ccccn1", "unrelated": "[Xe]"}, library="new")
    same, tautomer, unrelated = db.compare_libraries("new", against=["a", "b"], similarity=1)
    assert (same["nearest"], same["nearest_library"]) == ("piperidine", "a")
    assert (tautomer["match_library"], tautomer["is_novel"]) == ("b", False) and tautomer["similarity"] < 0.5
    assert (unrelated["nearest"], unrelated["similarity"], unrelated["is_novel"]) == (None, 0, True)
    db.withdraw("b", ["pyridone"])
    assert db.compare_libraries("new", against="b")["is_novel"] == [True] * 3


@pytest.mark.parametrize("max_level", [1, 3])
def test_exact_search_of_a_file_equals_all_pairs(shared_db, vendor_file, reference_levels, max_level):
    hits = shared_db.search_exact(file=vendor_file, library=["own", "vendor"], level=IDENTITY_LEVELS[max_level])
    actual = [((("vendor", hit["query"]), (hit["library"], hit["compound"])), hit["match"]) for hit in hits]
    assert sorted(actual) == sorted(
        (pair, IDENTITY_LEVELS[level])
        for pair, level in reference_levels.items()
        if pair[0][0] == "vendor" and level <= max_level
    )
    assert all((hit["cluster_id"] is None) == (hit["library"] == "own") for hit in hits)


@pytest.mark.parametrize("max_level", range(4))
def test_duplicates_equal_all_pairs(shared_db, reference_levels, max_level, monkeypatch):
    monkeypatch.setattr(identity, "COMPOUNDS_PER_BLOCK", 7)
    rows = shared_db.find_duplicates(["own", "vendor"], level=IDENTITY_LEVELS[max_level])
    members = {(row["library"], row["compound"]): row for row in rows}
    expected = {(a, b): level for (a, b), level in reference_levels.items() if a < b and level <= max_level}
    assert {
        (a, b) for a, b in combinations(sorted(members), 2) if members[a]["group_id"] == members[b]["group_id"]
    } == set(expected)
    for member, row in members.items():
        assert row["match"] == IDENTITY_LEVELS[min(level for pair, level in expected.items() if member in pair)]
        assert row["size"] == rows["group_id"].count(row["group_id"])
    assert rows["size"] == sorted(rows["size"], reverse=True)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "clusters"},
        {"method": "medoids"},
        {"method": "maxmin"},
        {"method": "sphere", "similarity": 1},
        {"method": "enriched", "active": "price > 0", "per_cluster": 99},
        {"method": "maxmin", "clustering": None, "library": "vendor"},
    ],
    ids=str,
)
def test_pick_never_returns_a_match(shared_db, compounds, reference_levels, options):
    unmatched = set(compounds["vendor"]) - {a[1] for a, b in reference_levels if (a[0], b[0]) == ("vendor", "own")}
    picks = shared_db.pick("order", count=999, avoid="own", replace=True, **{"clustering": "vendor", **options})
    assert picks and set(picks["compound"]) <= unmatched
    assert options["method"] in ("medoids", "sphere") or set(picks["compound"]) == unmatched


def test_exact_search_follows_registrations_replacements_and_withdrawals(db, sql, monkeypatch):
    monkeypatch.setattr(skeletons, "MAX_WRITE_ENTRIES", 2)
    db.register({"a": "CCO", "b": "CCN", "c": "CC(=O)O", "d": "CC(=O)[O-].[Na+]"}, library="lib", fingerprint="maccs")
    hits = db.search_exact("CC(=O)O[Na]", library="lib")
    assert list(zip(hits["compound"], hits["match"], strict=True)) == [("c", "parent"), ("d", "parent")]
    sql("SELECT molclust.register('lib', 'e', '[Na]OC(C)=O')")
    db.withdraw("lib", ["c"])
    db.register({"d": "CCC"}, library="lib", replace=True)
    assert db.search_exact(["CC(=O)O[Na]", "C(C)C"], library="lib")["compound"] == ["e", "d"]
    assert not db.find_duplicates("lib")
    with db.store.open_autocommit_session() as session:
        library = get_library(session, "lib")
    assert find_exact_matches(db.store, [library], "NCC.Cl") == {library.get_compound_key(2): "parent"}
    db.drop("library", "lib")
    assert sql("SELECT count(*) FROM molclust.skeleton_bucket") == [(0,)]


@pytest.mark.parametrize(
    "damage", ["DELETE FROM molclust.skeleton_index", "UPDATE molclust.skeleton_index SET version = '0'"]
)
def test_missing_or_outdated_index_gives_the_same_hits_and_is_rebuilt(db, sql, new_role, damage, caplog):
    db.register({"a": "CCO", "b": "Oc1ccccn1"}, library="lib")
    role, reader_url = new_role()
    db.grant(role, "reader")
    caplog.set_level("INFO", "molclustdb")
    repairs = [db.upgrade, lambda: db.register({"c": "CCC"}, library="lib"), lambda: db.find_duplicates("lib")]
    with molclustdb.connect(reader_url) as reader:
        for repair in repairs:
            sql(f"{damage}; UPDATE molclust.skeleton_bucket SET entries = '\\x0100000000000000'")
            for is_indexed in False, True:
                caplog.clear()
                assert reader.search_exact("O=c1cccc[nH]1", library="lib")["compound"] == ["b"]
                assert ("is not indexed" not in caplog.text) == is_indexed
                repair()


def test_compound_whose_hash_failed_is_hashed_again_or_named(db, sql, caplog):
    db.register({"a": "CCO", "b": "CCN"}, library="lib")
    sql("DELETE FROM molclust.skeleton_index; UPDATE molclust.compound SET smiles = 'C(' WHERE name = 'b'")
    assert db.search_exact("OCC", library="lib")["compound"] == ["a"]
    assert "RDKit fails on 1 structure of lib, such as 'b'" in caplog.text
    sql("UPDATE molclust.compound SET smiles = 'CCN' WHERE name = 'b'")
    assert db.search_exact("NCC", library="lib")["compound"] == ["b"]


def test_invalid_input_error_names_the_cause(shared_db, tmp_path):
    with pytest.raises(InputError, match="unclosed ring"):
        shared_db.search_exact("C1CC", library="own")
    hits = shared_db.search_exact({"bad": "C1CC", "good": TEMPLATE.format(substituent="F", **OWNED)}, library="own")
    assert (hits["compound"], hits.rejects["query"]) == (["own F"], ["bad"])
    with pytest.raises(UsageError, match="tautomer"):
        shared_db.find_duplicates("own", level="salt")
    with pytest.raises(UsageError, match="duplicates"):
        shared_db.compare_libraries("own", against=["vendor", "own"])
    with pytest.raises(InputError, match="No compound of vendor satisfies"):
        shared_db.compare_libraries("vendor", against="own", where="price < 0")
    with pytest.raises(UsageError, match=r"\.html"):
        shared_db.compare_libraries("vendor", against="own", report=tmp_path / "page.pdf")


def test_fps_libraries_have_similarities_but_no_matches(db, tmp_path):
    db.register({"a": "CCO"}, library="lib")
    db.export(tmp_path / "a.fps", library="lib")
    for name in "first", "second":
        db.import_files(tmp_path / "a.fps", library=name)
    (row,) = db.compare_libraries("first", against="second", report=tmp_path / "page.html")
    assert (row["match"], row["nearest"], row["is_novel"]) == (None, "a", False)
    with pytest.raises(ConflictError, match="no structures to match"):
        db.search_exact("CCO", library="first")
    with pytest.raises(InputError, match="cannot match exactly"):
        db.search_exact(file=tmp_path / "a.fps", library="lib")


@pytest.mark.parametrize("extension", ["csv", "xlsx", "parquet", "smi", "sdf"])
def test_comparison_file_can_be_imported(shared_db, db, tmp_path, extension):
    path = tmp_path / f"rows.{extension}"
    expected = shared_db.compare_libraries("vendor", against="own", where="price < 6", out=path)
    db.import_files(path, library="rows")
    rows = db.sql("SELECT compound, properties FROM molclust.compounds ORDER BY compound_key")
    assert [(row["compound"], row["properties"].get("match"), row["properties"]["price"]) for row in rows] == [
        (row["compound"], row["match"], row["properties"]["price"]) for row in expected
    ]


def test_report_has_counts_and_examples_and_escapes_text(db, tmp_path):
    db.register({"<i>own</i>": "Oc1ccccn1"}, library="<b>own")
    db.register({"<script>": "O=c1cccc[nH]1", "new": "CCCCCCN"}, library="vendor")
    db.compare_libraries("vendor", against="<b>own", report=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    statistics = dict(re.findall(r'data-stat="(\w+)">([^<]*)', page))
    assert [statistics[name] for name in ("compounds", "novel", "similar", "matches")] == ["2", "1", "0", "1"]
    assert re.findall(r'data-category="(\w+)"', page) == ["novel", "tautomer"]
    assert "&lt;script&gt;" in page and not re.search("<script>|<b>own|<i>own", page)


def test_commands(shared_url, tmp_path):
    def run_json_command(*arguments):
        return json.loads(run_command(*arguments, "--json", url=shared_url).stdout)

    hits = run_json_command("search", TEMPLATE.format(substituent="F", **OWNED), "--exact", "--library", "vendor")
    assert [hit["match"] for hit in hits] == [*IDENTITY_LEVELS, "stereoisomer"]
    summary = run_json_command("duplicates", "--library", "vendor", "--out", tmp_path / "groups.csv")
    assert summary["compounds"] == len(list(csv.DictReader((tmp_path / "groups.csv").read_text().splitlines()))) == 16
    assert "8 tautomer" in run_command("compare", "vendor", "--against", "own", url=shared_url).stdout
    process = run_command("search", "CCO", "--exact", "--top", "3", "--library", "own", url=shared_url, status=2)
    assert "--top" in process.stderr
