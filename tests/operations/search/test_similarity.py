"""Similarity search, compared with brute force and with RDKit."""

import csv
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import psycopg
import pytest
from rdkit import Chem, DataStructs
from rdkit.Chem import rdFingerprintGenerator

import molclustdb
from molclustdb.algorithms.search import segments
from molclustdb.errors import InputError, NotFoundError, ResourceError, UsageError
from molclustdb.operations.search import fingerprint_index, result_collector
from tests.support.fingerprint_samples import generate_fingerprints
from tests.support.reference_implementations import compute_tanimoto_matrix, find_nearest

MORGAN_GENERATOR = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
SIMILARITY_AND_TOP_CASES = [
    (None, 1),
    (None, 7),
    (0.5, None),
    (0.7, 3),
    (1, None),
    (0, None),
    (0.2, 600),
    (None, 10**30),
]


def search_by_brute_force(queries, bits, similarity, top, ids=None):
    return [
        (f"c{query:04}", rank, f"c{row if ids is None else ids[row]:04}", values[row])
        for query, values in enumerate(compute_tanimoto_matrix(queries, bits))
        for rank, row in enumerate(find_nearest(values, top and min(top, len(bits)), similarity or 0), 1)
    ]


def list_hits(table):
    return [(row["query"], row["rank"], row["compound"], row["similarity"]) for row in table]


@pytest.mark.parametrize("shape", [(20, 0.35), (167, 0.3), (1021, 0.6)])
def test_cached_streamed_and_server_side_searches_equal_brute_force(db, write_fps, name, shape, monkeypatch):
    monkeypatch.setattr(fingerprint_index, "STREAMED_SEGMENT_BYTES", 64 * 400)
    monkeypatch.setattr(segments, "MAX_PAIRS_PER_BATCH", 2000)
    monkeypatch.setattr("molclustdb.operations.search.similarity.MAX_HITS_PER_FETCH", 997)
    bits = generate_fingerprints(2, 700, *shape)
    bits[1] = False
    db.import_files(write_fps(bits), library=name)
    file = write_fps(bits[:5])
    ids = [f"c{row:04}" for row in range(5)]
    for warm in (False, True):
        for similarity, top in SIMILARITY_AND_TOP_CASES:
            options = {"library": name, "similarity": similarity, "top": top, "warm": warm, "threads": 2 if warm else 1}
            expected = search_by_brute_force(bits[:5], bits, similarity, top)
            assert list_hits(db.search(file=file, **options)) == expected
            assert list_hits(db.search(compound=ids, **options)) == expected
            assert list_hits(db.search(compound=ids[0], **options)) == [hit for hit in expected if hit[0] == ids[0]]
    assert db.search(compound=ids[1], library=name) == db.search(compound=ids[1], library=name, similarity=0) == []


def test_cached_index_reflects_additions_and_withdrawals(db, write_fps, name, monkeypatch):
    monkeypatch.setattr(segments, "OPEN_SEGMENT_ROW_LIMIT", 12)
    bits = generate_fingerprints(4, 260, 20, 0.35)
    random = np.random.default_rng(0)
    current_rows = []
    file = write_fps(bits[:4])
    for rows in np.split(np.arange(len(bits)), [1, 3, 40, 44, 46, 55, *range(60, 260, 13)]):
        db.import_files(write_fps(bits[rows], [f"c{row:04}" for row in rows]), library=name)
        current_rows += rows.tolist()
        withdrawn_rows = {current_rows[-1], random.choice(current_rows)}
        db.withdraw(name, [f"c{row:04}" for row in withdrawn_rows])
        current_rows = [row for row in current_rows if row not in withdrawn_rows]
        for similarity, top in [(0.4, None), (None, 9)]:
            hits = db.search(file=file, library=name, similarity=similarity, top=top)
            assert list_hits(hits) == search_by_brute_force(
                bits[:4], bits[current_rows], similarity, top or 999, current_rows
            )


@pytest.mark.parametrize("warm", [False, True])
def test_smiles_search_returns_rdkit_similarities_and_cluster_ids(db, nci, warm):
    fingerprints = {
        compound: MORGAN_GENERATOR.GetFingerprint(Chem.MolFromSmiles(smiles)) for compound, smiles in nci.items()
    }
    members = {row["compound"]: row for row in db.members("nci")}
    for query in ["c1ccccc1O", "CC(=O)Nc1ccccc1", "OC(=O)CCN", "C" * 400]:
        query_fingerprint = MORGAN_GENERATOR.GetFingerprint(Chem.MolFromSmiles(query))
        scores = {
            compound: DataStructs.TanimotoSimilarity(query_fingerprint, target)
            for compound, target in fingerprints.items()
        }
        hits = db.search(query, library="nci", warm=warm)
        assert hits.column("compound") == sorted(scores, key=lambda compound: -scores[compound])[:10]
        for row in hits:
            member = members[row["compound"]]
            assert row["similarity"] == scores[row["compound"]]
            assert all(row[key] == member[key] for key in ("clustering", "cluster_id", "subcluster_id", "smiles"))


def test_cached_search_reflects_changes_from_other_connections(db, common_url, name):
    def search_neighbours():
        return [(row["compound"], row["cluster_id"]) for row in db.search("CCCCO", library=name, similarity=0.3)]

    with molclustdb.connect(common_url) as writer:
        writer.register({"a": "CCCCCCO"}, library=name)
        assert search_neighbours() == search_neighbours() == [("a", None)]
        writer.cluster(name)
        assert search_neighbours() == [("a", 1)]
        writer.register({"b": "CCCCO.Cl"}, library=name)
        assert search_neighbours() == [("b", None), ("a", 1)]
        writer.register({"b": "c1ccccc1"}, library=name, replace=True)
        assert search_neighbours() == [("a", 1)]
        with psycopg.connect(common_url) as client:
            client.execute("SELECT molclust.register(%(l)s, 'c', 'CCCCO'), molclust.withdraw(%(l)s, 'a')", {"l": name})
        assert search_neighbours() == [("c", None)]
        writer.drop("clustering", name)
        writer.drop("library", name)
        with pytest.raises(NotFoundError):
            search_neighbours()
        writer.register({"d": "CCCCO"}, library=name, fingerprint="maccs")
        assert search_neighbours() == [("d", None)]


def test_threads_register_and_search_on_one_connection(db, name):
    def register_and_search(length):
        smiles = f"[{length}CH3]" + "C" * length
        db.register({str(length): smiles}, library=name)
        return db.search(smiles, library=name, similarity=0.01).column("compound")

    with ThreadPoolExecutor(3) as pool:
        for length, hits in enumerate(pool.map(register_and_search, range(1, 13)), 1):
            assert hits.count(str(length)) == 1


def test_fingerprint_and_clustering_options_select_the_results(db, nci, name):
    db.register({"salt": "CCN.Cl", "base": "CCN"}, library=name)
    db.cluster(f"{name} drawn", library=name, as_drawn=True, similarity=0.99)
    db.cluster(name)
    for _ in range(2):
        assert db.search("CCN", library=name, similarity=1).column("cluster_id") == [1, 1]
        assert db.search("CCN", library=name, similarity=1, as_drawn=True).column("compound") == ["base"]
        assert set(db.search("CCN", library=name, clustering=f"{name} drawn").column("cluster_id")) == {1, 2}
        with pytest.raises(UsageError, match="a clustering of nci"):
            db.search("CCN", library=name, clustering="nci")
        with pytest.raises(NotFoundError, match="no clustering"):
            db.search("CCN", library=name, clustering="none")


def test_invalid_query_is_rejected_and_the_others_are_searched(db, nci, tmp_path, caplog):
    file = tmp_path / "queries.csv"
    file.write_text("name,smiles\nfirst,CCO\nbroken,C1CC\nlast,c1ccccc1N\n")
    hits = db.search(file=file, library="nci", top=1)
    assert hits.column("query") == ["first", "last"]
    assert [(row["record"], row["query"], row["smiles"]) for row in hits.rejects] == [(2, "broken", "C1CC")]
    assert "record 2 of queries.csv, 'broken' 'C1CC'" in caplog.text
    for invalid_smiles in ["C1CC", "", "C(" * 200, "C\0C"]:
        with pytest.raises(InputError, match="Cannot use '"):
            db.search(invalid_smiles, library="nci")
    with pytest.raises(InputError, match="No query has a usable structure"):
        db.search(["C1", "C("], library="nci")


def test_python_objects_and_sd_files_are_accepted_as_queries(db, nci, tmp_path):
    molecule = Chem.MolFromSmiles("Oc1ccccc1")
    molecule.SetProp("_Name", "phenol")
    (tmp_path / "q.sdf").write_text(Chem.MolToMolBlock(molecule))
    expected = db.search({"phenol": "c1ccccc1O"}, library="nci")
    assert len(pd.DataFrame(expected)) == 10
    assert db.search(molecule, library="nci") == db.search(file=tmp_path / "q.sdf", library="nci") == expected
    assert db.search(pd.DataFrame({"id": ["phenol"], "smiles": ["Oc1ccccc1"]}), library="nci") == expected
    assert db.search([], library="nci") == []


def test_different_recipes_are_never_compared(db, write_fps, nci, name):
    bits = generate_fingerprints(0, 5, 2048, 0.02)
    db.import_files(write_fps(bits), library=name)
    db.cluster(name)
    for run_query in (lambda **query: db.search(library=name, **query), lambda **query: db.assign(name, **query)):
        with pytest.raises(InputError, match="came from an FPS file"):
            run_query(smiles="CCO")
        for incompatible_file in (
            write_fps(bits, kind="other"),
            write_fps(bits, software="test/2"),
            write_fps(bits[:, :1024]),
        ):
            with pytest.raises(InputError, match="cannot be compared"):
                run_query(file=incompatible_file)
    with pytest.raises(InputError, match="cannot be compared"):
        db.search(file=write_fps(bits), library="nci")


def test_large_result_requires_an_output_file(db, nci, tmp_path, monkeypatch):
    queries = {"=1+1": "CCO", 'a,"b': "c1ccccc1"}
    out = tmp_path / "hits.csv"
    expected = db.search(queries, library="nci")
    monkeypatch.setattr(result_collector, "MAX_RESULT_ROWS", 19)
    with pytest.raises(ResourceError, match="Write it to a file with `out="):
        db.search(queries, library="nci")
    assert db.search(queries, library="nci", out=out).rows == 20
    rows = list(csv.DictReader(out.read_text().splitlines()))
    assert (rows[0]["query"], rows[-1]["query"]) == ("'=1+1", 'a,"b')
    assert [float(row["similarity"]) for row in rows] == expected.column("similarity")
    monkeypatch.setattr(segments, "MAX_HIT_COUNT", 19)
    with pytest.raises(ResourceError, match="over 19 hits"):
        db.search(queries, library="nci", similarity=0, out=tmp_path / "more.csv")
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize(
    "options",
    [
        *({"similarity": value} for value in (-0.1, 1.1, float("nan"), "high")),
        *({"top": value} for value in (0, 1.5)),
        *({"file": "q.smi"}, {"compound": "NCI1"}, {"smiles": None}, {"id_column": "id"}, {"out": "hits.fps"}),
    ],
)
def test_invalid_options_raise_usage_error(db, nci, options):
    with pytest.raises(UsageError):
        db.search(**{"smiles": "CCO", "library": "nci"} | options)


def test_result_tables_are_accepted_as_queries(db, nci, name):
    pick = db.pick(name, clustering="nci", count=4)
    for table in (pick, db.picks(name), db.members("nci")[:4], db.compounds("nci")[:4]):
        expected = db.search(dict(zip(table["compound"], table["smiles"], strict=True)), library="nci", top=2)
        assert len(expected) == 8
        assert db.search(table, library="nci", top=2) == expected
    medoids = db.clusters("nci")[:3]
    hits = db.search(medoids, library="nci", top=1, id_column="medoid", smiles_column="medoid_smiles")
    assert (hits["query"], hits["similarity"]) == (medoids["medoid"], [1, 1, 1])


def test_cached_search_executes_one_statement(db, nci, monkeypatch):
    db.search("CCO", library="nci")
    statements = []
    execute = psycopg.Cursor.execute

    def record_statement(cursor, query, *arguments, **options):
        statements.append(query)
        return execute(cursor, query, *arguments, **options)

    monkeypatch.setattr(psycopg.Cursor, "execute", record_statement)
    assert len(db.search("c1ccccc1O", library="nci")) == 10
    assert len(statements) == 1
    assert db.search("F[Xe]F", library="nci", similarity=0.9) == []
    assert len(statements) == 2
