"""Substructure search: its hits equal RDKit's by every route, and it follows the library."""

import csv
import json
import time

import numpy as np
import pytest
from rdkit import Chem

import molclustdb
from molclustdb.algorithms.search.substructure import graphs, matcher
from molclustdb.chem import batch_fingerprints, batch_graphs
from molclustdb.chem.depiction import HIGHLIGHT_COLOUR
from molclustdb.config.substructure import SubstructureQuery
from molclustdb.db.queries.compound_keys import get_watermarks, read_key_changes_since
from molclustdb.errors import ConflictError, InputError, NotFoundError, SearchTimeoutError, UsageError
from molclustdb.operations.clustering.definition_resolver import synchronise_libraries
from molclustdb.operations.matching import scan, streaming
from molclustdb.operations.search import substructure_index
from molclustdb.operations.search.index_cache import get_index_cache
from molclustdb.operations.search.substructure import find_substructure_keys
from molclustdb.operations.search.substructure_index import SubstructureIndex
from tests.compare_substructure_hits import list_differences, read_queries
from tests.conftest import run_command
from tests.support.substructure_samples import UNUSUAL_SMILES, generate_queries, read_target


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    """Use the kernels on libraries of any size, with several batches and segments."""
    streaming.prepare_kernels()
    monkeypatch.setattr(scan, "MIN_ROWS_IF_LOADED", 1)
    for module in streaming, substructure_index:
        monkeypatch.setattr(module, "BATCH_ROWS", 64)
    monkeypatch.setattr(substructure_index, "BATCHES_PER_SEGMENT", 2)


@pytest.fixture(params=["cached", "streamed", "rdkit"])
def route(request, db, monkeypatch):
    """Make each search use the cached index, stream the library because it does not fit, or use RDKit alone."""
    if request.param == "streamed":
        get_index_cache(db.store).max_bytes = 100
    elif request.param == "rdkit":
        monkeypatch.setenv("MOLCLUSTDB_SMILES_KERNEL", "off")
    return request.param


@pytest.fixture(scope="module")
def mixed_smiles(common_url, nci):
    """The SMILES of the library `mixed`, which has ordinary and unusual structures."""
    chiral_smiles = ["C[C@H](O)CC", "C[C@@H](O)CC", "CC(O)CC", "C/C=C/CO", "O[C@H]1CCC[C@@H]1N", "O[C@H]1CCC[C@H]1N"]
    smiles = [*list(nci.values())[:250], *UNUSUAL_SMILES, *chiral_smiles]
    with molclustdb.connect(common_url) as connection:
        result = connection.register(
            {f"m{row}": text for row, text in enumerate(smiles)}, library="mixed", as_drawn=True
        )
    assert result.added == len(smiles)
    return smiles


def find_ids(db, library, substructure=None, **options):
    return db.search_substructure(substructure, library=library, **options)["compound"]


def get_cached_index(db, library):
    return get_index_cache(db.store).get_entry(SubstructureIndex, (library, False))


@pytest.mark.parametrize("as_drawn", [False, True])
def test_random_queries_have_rdkits_hits(db, mixed_smiles, as_drawn):
    molecules = [read_target(smiles, as_drawn) for smiles in mixed_smiles]
    queries = generate_queries(as_drawn, molecules, 100)
    differences, hit_count = list_differences(db, "mixed", queries, as_drawn)
    assert differences == []
    assert hit_count > 3000


def test_random_chiral_queries_have_rdkits_hits(db, mixed_smiles):
    molecules = [Chem.MolFromSmiles(smiles) for smiles in mixed_smiles if "@" in smiles or "/" in smiles]
    queries = [query for query in generate_queries(2, molecules, 25) if "@" in query[1] or "/" in query[1]]
    queries += [("smarts", "[C;!$([C@H](C)(O)CC)]O"), ("smarts", "[$([C@](C)(O)CC)]"), ("smarts", "C/C=C/C")]
    assert list_differences(db, "mixed", queries, as_drawn=True, use_chirality=True)[0] == []
    chiral_count = db.search_substructure("O[C@H]1CCC[C@H]1N", library="mixed", use_chirality=True, count=True)
    assert (chiral_count, db.search_substructure("O[C@H]1CCC[C@H]1N", library="mixed", count=True)) == (1, 2)


def test_published_queries_have_rdkits_hits(db, mixed_smiles, shared):
    differences, hit_count = list_differences(db, "mixed", read_queries(shared, 10), as_drawn=False)
    assert differences == []
    assert hit_count > 500


def test_every_route_gives_rdkits_hits_in_order(db, mixed_smiles, route):
    queries = [("substructure", "c1ccccc1"), ("smarts", "[N;!$(NC=O)]~*"), ("smarts", "[C^2]"), ("smarts", "[Pt,Os]")]
    assert list_differences(db, "mixed", queries, as_drawn=False)[0] == []
    assert (get_cached_index(db, "mixed") is not None) == (route == "cached")
    all_ids = find_ids(db, "mixed", smarts="[#7,Os]")
    for limit in 1, len(all_ids) - 1, len(all_ids) + 1:
        assert find_ids(db, "mixed", smarts="[#7,Os]", limit=limit) == all_ids[:limit]
    assert find_ids(db, "mixed", smarts="[#7,Os]", where="compound = ANY('{m250,m254}')") == ["m250"]


def test_substructure_is_read_as_a_molecule(db, name, route):
    compounds = {
        "aniline": "Nc1ccccc1",
        "methylaniline": "CNc1ccccc1",
        "salt": "[Na+].[O-]C(=O)CCCCCCC",
        "ester": "COC(=O)CC",
        "ammonium": "C[N+](C)(C)CCCCCC",
    }
    db.register(compounds, library=name)
    assert find_ids(db, name, "C1=CC=CC=C1N") == ["aniline", "methylaniline"]
    assert find_ids(db, name, "[H]N([H])c1ccccc1") == find_ids(db, name, "[H][N+]([H])([H])c1ccccc1") == ["aniline"]
    assert find_ids(db, name, "*Nc1ccccc1") == ["methylaniline"]
    assert find_ids(db, name, "CC(=O)[O-]") == ["salt", "ester"]
    assert find_ids(db, name, "CC(=O)O[H]") == find_ids(db, name, "CC(=O)[O-]", as_drawn=True) == ["salt"]
    assert find_ids(db, name, "C[N+](C)(C)C") == ["ammonium"]
    assert find_ids(db, name, "[Na+]") == find_ids(db, name, smarts="[O-]") == []
    assert find_ids(db, name, "[Na+].C=O", as_drawn=True) == ["salt"]


def test_limits_of_the_kernels_leave_compounds_to_rdkit(db, mixed_smiles, monkeypatch):
    monkeypatch.setattr(matcher, "STEPS_PER_CALL", 60)
    queries = [("substructure", "c1ccccc1"), ("smarts", "[$(*=O)]~*~*")]
    assert list_differences(db, "mixed", queries, as_drawn=False)[0] == []
    monkeypatch.setattr(graphs, "MAX_ATOM_TYPES", 64)
    assert list_differences(db, "mixed", queries, as_drawn=True)[0] == []


def test_kernel_that_differs_from_rdkit_is_disabled(db, mixed_smiles, monkeypatch, caplog):
    monkeypatch.setattr(batch_graphs, "encode_structure", lambda *_: ([0], []))
    try:
        assert list_differences(db, "mixed", [("substructure", "CN")], as_drawn=False)[0] == []
        assert "differs from the installed RDKit" in caplog.text
    finally:
        batch_fingerprints.kernel_disabled.clear()


def test_cached_index_follows_the_library(db, name, nci):
    db.register(dict(list(nci.items())[:150]) | {"first": "C1CC1[Si](C)(C)C"}, library=name)
    query = "C1CC1[Si](C)(C)C"
    assert find_ids(db, name, query) == ["first"]
    first_segment = get_cached_index(db, name).segments[0]
    for index in range(8):
        db.register({f"new{index}": query + "C" * (index + 1)}, library=name)
        assert db.search_substructure(query, library=name, count=True) == index + 2
    db.withdraw(name, [f"new{index}" for index in range(1, 8)])
    db.register({"first": "CCO"}, library=name, replace=True)
    db.sql(f"SELECT molclust.register('{name}', 'queued', '{query}O')")
    assert find_ids(db, name, query) == ["new0", "queued"]
    segments = get_cached_index(db, name).segments
    assert segments[0] is first_segment
    assert len(segments) <= 4
    db.drop("library", name)
    db.register({"other": query}, library=name)
    assert find_ids(db, name, query) == ["other"]


def test_keys_can_be_limited_to_those_after_a_watermark(db, name):
    db.register({"old": "c1ccncc1"}, library=name)
    old_libraries = synchronise_libraries(db.store, [name])
    db.register({"miss": "CCO", "new": "Cc1ccncc1"}, library=name)
    libraries = synchronise_libraries(db.store, [name])
    with db.store.open_transaction() as session:
        new_keys, _ = read_key_changes_since(session, libraries, get_watermarks(old_libraries))
    query = SubstructureQuery("smarts", "n")
    for warm in False, True:
        keys = find_substructure_keys(db.store, libraries, query, keys=new_keys, warm=warm)
        assert keys.tolist() == [libraries[0].get_compound_key(3)]
    keys = find_substructure_keys(db.store, old_libraries, query, warm=True)  # older than the cached index
    assert keys.tolist() == [libraries[0].get_compound_key(1)]


def test_hits_of_several_libraries_have_their_clusters(db, nci, name, tmp_path):
    name += "%'"
    db.register({"=own": "Cc1ccncc1", "miss": "CCO"}, library=name)
    hits = db.search_substructure("c1ccncc1", library=[name, "nci"])
    cluster_ids = {row["compound"]: row["cluster_id"] for row in db.members("nci")}
    assert [row["cluster_id"] for row in hits] == [cluster_ids.get(compound) for compound in hits["compound"]]
    assert (hits[0]["clustering"], hits[-1]["compound"], hits[-1]["clustering"]) == ("nci", "=own", None)

    by_cluster = db.search_substructure("c1ccncc1", library=[name, "nci"], by_cluster=True)
    assert {row["cluster_id"]: row["hits"] for row in by_cluster} == {
        cluster_id: hits["cluster_id"].count(cluster_id) for cluster_id in hits["cluster_id"]
    }
    assert by_cluster[0]["hit_fraction"] == max(by_cluster["hits"]) / by_cluster[0]["size"]
    assert by_cluster[-1]["cluster_id"] is None

    for file_name, options in ("hits.csv", {}), ("hits.sdf", {}), ("clusters.csv", {"by_cluster": True}):
        summary = db.search_substructure("c1ccncc1", library=[name, "nci"], out=tmp_path / file_name, **options)
        assert summary.rows == len(by_cluster if options else hits)
    rows = list(csv.DictReader((tmp_path / "hits.csv").read_text().splitlines()))
    assert [row["cluster_id"] for row in rows] == [str(cluster_id or "") for cluster_id in hits["cluster_id"]]
    assert len(Chem.SDMolSupplier(str(tmp_path / "hits.sdf"))) == len(hits)


@pytest.mark.parametrize("options", [{"substructure": "CC(=O)O[H]"}, {"smarts": "[OH]"}])
def test_drawings_highlight_the_match(db, name, options):
    db.register(["[Na+].[O-]C(=O)CCCCCCC", "OC(=O)Cc1ccccc1"], library=name)
    hits = db.search_substructure(library=name, **options)
    assert hits._repr_html_() and hits.grid().svg.count(f'stroke="{HIGHLIGHT_COLOUR}"') == 2
    assert 'd=""' not in hits[:1].grid().svg


def test_slow_query_stops_at_its_timeout(db, mixed_smiles, route, monkeypatch):
    monkeypatch.setenv("MOLCLUSTDB_SEARCH_TIMEOUT", "0.3")
    start_time = time.monotonic()
    with pytest.raises(SearchTimeoutError, match=r"timeout of 0.3 seconds.*raise `timeout`"):
        db.search_substructure(smarts=".".join("C" * 12) + ".*~1~*~*~*~*~*~*~*~*1", library="mixed")
    assert time.monotonic() - start_time < 9  # less than the limit for one molecule in RDKit


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"substructure": "[F,Cl]c"}, InputError, r"`substructure` '\[F,Cl\]c'.*pass it as `smarts`"),
        ({"substructure": "c1ccnc1"}, InputError, "kekulize.*pass it as `smarts`"),
        ({"substructure": "C1CC"}, InputError, "'C1CC': the SMILES has an unclosed ring. Correct"),
        ({"smarts": "[C"}, InputError, r"`smarts` '\[C'"),
        ({"smarts": "CC O"}, InputError, "followed by a space"),
        ({"smarts": "CC–O"}, InputError, "contains the character"),
        ({"smarts": "C" * 10_001}, InputError, "the limit is 10,000"),
        ({"smarts": "[" + "C," * 3000 + "N]"}, InputError, "nested too deeply"),
        ({"substructure": " "}, UsageError, "Pass a query"),
        ({"substructure": "C", "smarts": "C"}, UsageError, "not both"),
        ({"smarts": "C", "limit": 1, "count": True}, UsageError, "only one of"),
        ({"smarts": "C", "timeout": 0}, UsageError, "`timeout` must be"),
        ({"smarts": "C", "by_cluster": True}, UsageError, "no clustering of mixed"),
        ({"smarts": "C", "clustering": "nci"}, UsageError, "is a clustering of nci, not of mixed"),
        ({"smarts": "C", "library": "absent"}, NotFoundError, "no library named 'absent'"),
    ],
)
def test_invalid_input_error_names_the_cause(db, mixed_smiles, options, error_type, message):
    with pytest.raises(error_type, match=message):
        db.search_substructure(**{"library": "mixed"} | options)


def test_library_without_structures_is_refused(db, name, write_fps):
    db.import_files(write_fps(np.ones((2, 64), bool)), library=name)
    with pytest.raises(ConflictError, match="no structures"):
        db.search_substructure("C", library=name)


def test_command_counts_hits_and_refuses_options_of_other_searches(db, nci, common_url):
    def run_search(*arguments, status=0):
        return run_command("search", "--library", "nci", *arguments, url=common_url, status=status)

    expected = db.search_substructure(smarts="[OH]c", library="nci", count=True)
    assert json.loads(run_search("--smarts", "[OH]c", "--count", "--json").stdout) == {"count": expected}
    assert "--top does not apply" in run_search("--smarts", "C", "--top", "3", status=2).stderr
    assert "--count applies only" in run_search("CCO", "--count", status=2).stderr
