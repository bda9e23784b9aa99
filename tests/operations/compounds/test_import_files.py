import csv
import gzip
import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from molclustdb.chem.fingerprints import fingerprint_structure
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.errors import ConflictError, InputError, UsageError
from molclustdb.formats import record_batches
from molclustdb.operations.compounds.import_files import import_files

OUTCOMES = "added", "unchanged", "replaced", "rejected"


def get_outcome_counts(summary):
    assert summary.records == summary.added + summary.unchanged + summary.replaced + summary.rejected
    return summary.added, summary.unchanged, summary.replaced, summary.rejected


def test_every_record_is_counted_and_reimport_writes_nothing(store, sql, write_file, row_versions):
    rows = "a,CCO,1", "b,CCN.Cl,2", "a,OCC,3", "a,CCC,4", "c,C1C,5", "d,CCO,", "a,CCO,3"
    path = write_file("set.csv", "id,smiles,value", *rows)
    summary = import_files(store, path)
    assert (get_outcome_counts(summary), summary.repeats) == ((3, 2, 0, 2), 2)
    assert sql("SELECT compound, smiles, parent_smiles, properties FROM molclust.compounds ORDER BY compound_key") == [
        ("a", "CCO", "CCO", {"value": 3}),
        ("b", "CCN.Cl", "CCN", {"value": 2}),
        ("d", "CCO", "CCO", {}),
    ]
    assert sql("SELECT record FROM molclust.records WHERE compound = 'a' ORDER BY 1") == [(1,), (3,), (7,)]
    assert sql("SELECT record, compound, text FROM molclust.rejects ORDER BY 1") == [(4, "a", "CCC"), (5, "c", "C1C")]
    initial_row_versions = row_versions()
    assert get_outcome_counts(import_files(store, path)) == (0, 5, 0, 2)
    assert row_versions() == initial_row_versions


@pytest.mark.parametrize("seed", range(6))
def test_random_files_match_reference_model(store, sql, write_file, row_versions, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(record_batches, "MAX_CHUNK_RECORDS", (1, 3, 1000)[seed % 3])
    structure_by_smiles = {"CCO": "ethanol", "OCC": "ethanol", "CCN": "amine", "C1C": None}
    model = {}  # compound id -> (structure, row counts by source name and value)
    for _ in range(5):
        name = rng.choice(["one.csv", "two.csv"])
        rows = [(rng.choice("abcdef"), rng.choice(list(structure_by_smiles)), rng.randrange(3)) for _ in range(14)]
        path = write_file(name, "id,smiles,value", *(",".join(map(str, row)) for row in rows))
        expected = Counter()
        seen_counts = Counter()
        for compound, smiles, value in rows:
            structure = structure_by_smiles[smiles]
            if structure is None or model.get(compound, [structure])[0] != structure:
                expected["rejected"] += 1
                continue
            expected["unchanged" if compound in model else "added"] += 1
            stored_counts = model.setdefault(compound, (structure, Counter()))[1]
            seen_counts[compound, value] += 1
            stored_counts[name, value] = max(stored_counts[name, value], seen_counts[compound, value])
        assert get_outcome_counts(import_files(store, path, library="x")) == tuple(
            expected[outcome] for outcome in OUTCOMES
        )
        assert Counter(sql("SELECT compound, source, properties->'value' FROM molclust.records")) == {
            (compound, *row): count
            for compound, (_, stored_counts) in model.items()
            for row, count in stored_counts.items()
        }
        initial_row_versions = row_versions()
        import_files(store, path, library="x")
        assert row_versions() == initial_row_versions


def test_reimport_applies_edited_and_reverted_properties(store, sql, write_file):
    for value in 1, 2, 1:
        import_files(store, write_file("set.csv", "id,smiles,value", f"a,CCO,{value}"))
        assert sql("SELECT properties FROM molclust.compounds") == [({"value": value},)]


@pytest.mark.parametrize("chunk_size", [1, 1000])
def test_replace_creates_a_new_version(store, sql, write_file, row_versions, monkeypatch, chunk_size):
    monkeypatch.setattr(record_batches, "MAX_CHUNK_RECORDS", chunk_size)
    original = write_file("old.smi", "CCO a", "C[C@H](F)Cl b")
    import_files(store, original, library="x")
    path = write_file("new.smi", "CCN a", "C[C@@H](F)Cl b", "CCS a")
    assert get_outcome_counts(import_files(store, path, library="x", replace=True)) == (0, 0, 3, 0)
    versions = sql(
        """SELECT compound_key & 255, name, smiles, withdrawn_revision, substring(varbit_send(bits) FROM 5)
           FROM molclust.compound JOIN molclust.fingerprint USING (compound_key) ORDER BY 1"""
    )
    assert [(serial, name, revision) for serial, name, _, revision, _ in versions] == [
        (1, "a", 2), (2, "b", 2), (3, "a", 2), (4, "b", None), (5, "a", None)
    ]  # fmt: skip
    assert all(row[4] == fingerprint_structure(row[2], "smiles", Fingerprint()) for row in versions)
    assert sql("SELECT last_serial, revision, through_serial FROM molclust.library, molclust.coverage") == [(5, 2, 5)]
    initial_row_versions = row_versions()
    assert get_outcome_counts(import_files(store, path, library="x", replace=True)) == (0, 3, 0, 0)
    assert row_versions() == initial_row_versions
    assert get_outcome_counts(import_files(store, original, library="x", replace=True)) == (0, 0, 2, 0)
    assert sql("SELECT smiles FROM molclust.compounds WHERE compound = 'a'") == [("CCO",)]


def test_derived_ids_depend_only_on_the_structure(store, write_file):
    first_summary = import_files(store, write_file("one.smi", "CCO", "CCN", "OCC"), library="x")
    second_summary = import_files(store, write_file("two.smi", "CCC", "NCC", "CCN.Cl"), library="x")
    assert get_outcome_counts(first_summary) == get_outcome_counts(second_summary) == (2, 1, 0, 0)


def test_failed_import_is_rolled_back(store, sql, write_file, tmp_path):
    valid_path = write_file("valid.smi", "CCO a")
    truncated_path = tmp_path / "truncated.smi.gz"
    truncated_path.write_bytes(gzip.compress("".join(f"CCO id{number}\n" for number in range(9000)).encode())[:-40])
    failures = [
        (write_file("invalid.smi", "CCO a", "CCN b", "C1C c"), {"strict": True}, "record 3"),
        (write_file("none.csv", "id,smiles", "a,c1cccc1"), {}, "No record"),
        (write_file("header.csv", "id,smiles"), {}, "header.csv"),
        (tmp_path / "missing.smi", {}, "missing.smi"),
        (truncated_path, {}, "truncated.smi.gz"),
    ]
    for path, options, message in failures:
        with pytest.raises(InputError, match=message):
            import_files(store, [valid_path, path], library="x", **options)
    with pytest.raises(UsageError, match="`library`"):
        import_files(store, [valid_path, truncated_path])
    assert sql("SELECT (SELECT count(*) FROM molclust.library), count(*) FROM molclust.compound") == [(0, 0)]


def test_fps_library_accepts_only_its_own_recipe(store, sql, write_file):
    def write_fps(name, kind, *rows):
        return write_file(name, "#FPS1", "#num_bits=12", f"#type={kind}", *rows)

    path = write_fps("f.fps", "A/1", "0100\ta", "0100\ta", "0200\ta", "00f0\tb", "ff0f\tc")
    assert get_outcome_counts(import_files(store, path)) == (2, 1, 0, 2)
    assert get_outcome_counts(import_files(store, path)) == (0, 3, 0, 2)
    assert sql("SELECT smiles, heavy_atoms FROM molclust.compounds") == [(None, None)] * 2
    import_files(store, write_file("s.smi", "CCO a"))
    for source_path, library in (
        (write_fps("g.fps", "B/1", "0100\td"), "f"),
        (write_file("s.smi", "CCO a"), "f"),
        (path, "s"),
    ):
        with pytest.raises(ConflictError, match="another `library`"):
            import_files(store, source_path, library=library)


def test_first_import_sets_the_default_fingerprint(store, write_file):
    path = write_file("s.smi", "CCO a")
    import_files(store, path, fingerprint="maccs")
    assert import_files(store, path).fingerprint == "maccs, 167 bits"
    with pytest.raises(ConflictError, match="first import"):
        import_files(store, path, fingerprint="ecfp4")


def test_concurrent_imports_create_no_duplicates(store, sql, write_file):
    path = write_file("s.smi", *(f"CCO id{number}" for number in range(1500)))
    with ThreadPoolExecutor(3) as executor:
        assert sorted(executor.map(lambda _: import_files(store, path, threads=1).added, range(3))) == [0, 0, 1500]
    assert sql("SELECT last_serial, revision FROM molclust.library") == [(1500, 1)]


def test_import_withdraw_and_link_commands(cli, sql):
    result = cli("import", "-", "--library", "x", "--json", input="CCO =1+1\nCCN O'Brien;--\n")
    assert json.loads(result.stdout)["added"] == 2
    assert "no compound 'z'" in cli("withdraw", "x", "=1+1", "z", status=1).stderr
    assert "1 compound withdrawn" in cli("withdraw", "x", "=1+1").stdout
    assert "1 added" in cli("link", "y", "--query", "SELECT 7 AS id, 'CCO' AS smiles").stdout
    assert sql("SELECT library, compound FROM molclust.compounds ORDER BY 1") == [("x", "O'Brien;--"), ("y", "7")]


def test_real_world_files_match_manifest_counts(store, sql, shared):
    with (shared / "wild" / "manifest.tsv").open() as manifest:
        for row in csv.DictReader(manifest, delimiter="\t"):
            column = row["structure_column"] if "three_smiles" in row["file"] else None
            summary = import_files(store, shared / "wild" / row["file"], smiles_column=column)
            assert sum(get_outcome_counts(summary)) == int(row["records"]), row
            assert summary.added == int(row["distinct_ids"] or 1), row
    assert sql("SELECT text FROM molclust.rejects WHERE reason NOT LIKE '%another structure%'") == []
