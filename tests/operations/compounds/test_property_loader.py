"""Values by id: files and DataFrames without structures, and `molclust.set_properties`."""

import random

import openpyxl
import pandas as pd
import psycopg
import pytest

import molclustdb
from molclustdb.db.queries import numeric_values
from molclustdb.errors import InputError, MolclustError, UsageError
from molclustdb.operations.compounds import property_loader

SMILES_BY_ID = {f"M-{index}": "C" * index + "O" for index in range(1, 7)}


@pytest.fixture
def db(url):
    with molclustdb.connect(url) as connection:
        frame = pd.DataFrame({"id": list(SMILES_BY_ID), "smiles": list(SMILES_BY_ID.values()), "vendor": "acme"})
        connection.register(frame, library="lib", threads=1)
        yield connection


@pytest.fixture
def import_text(db, tmp_path):
    def import_file(text, name="results.csv", library="lib", **options):
        (tmp_path / name).write_text(text)
        return db.import_files(tmp_path / name, library=library, threads=1, **options)

    return import_file


def get_values(db, name, library="lib"):
    rows = db.sql(
        "SELECT compound, molclust.numeric_value(compound_key, %s) FROM molclust.compounds WHERE library = %s",
        [name, library],
    )
    return {compound: value for compound, value in rows.iter_rows() if value is not None}


def get_state(db, library="lib"):
    queries = (
        "SELECT compound, properties FROM molclust.compounds WHERE library = %s ORDER BY 1",
        "SELECT compound, record, properties, load_number FROM molclust.records WHERE library = %s ORDER BY 1, 4, 2",
    )
    return [list(db.sql(query, [library])) for query in queries]


def test_file_adds_values_and_rejects_unknown_ids(db, import_text):
    text = "well,Sample ID,ic50\nA1,M-1,1\nA2,M-1,9\nA3,M-1,2\nA4,X-9,4\nA5,M-2,>10\nA6,,3\n"
    summary = import_text(text)
    assert (summary.records, summary.matched, summary.repeats, summary.rejected, summary.added) == (6, 4, 2, 2, 0)
    assert "4 matched a compound, 2 rejected" in str(summary)
    assert get_values(db, "ic50") == {"M-1": 2, "M-2": 10}
    state = get_state(db)
    assert state[0][0]["properties"] == {"vendor": "acme", "well": "A3", "ic50": 2}
    sources = db.sql("SELECT source FROM molclust.records WHERE compound = 'M-1' ORDER BY load_number")["source"]
    assert sources == ["python", *["results.csv"] * 3]
    assert [(row["compound"], row["reason"]) for row in db.rejects("lib")] == [
        ("X-9", "the library has no compound with this id"),
        (None, "the id is missing"),
    ]
    import_text(text)
    assert get_state(db) == state and len(db.rejects("lib")) == 2
    with pytest.raises(InputError, match="X-9"):
        import_text("id,ic50\nM-3,1\nX-9,1\n", strict=True)
    assert get_state(db) == state


def test_values_by_id_equal_values_with_structures(db, import_text, monkeypatch):
    monkeypatch.setattr(property_loader, "MAX_BLOCK_RECORDS", 3_000)
    db.register(SMILES_BY_ID, library="by_id", threads=1)
    db.register(SMILES_BY_ID, library="reference", threads=1)
    generator = random.Random(0)
    for file_number, row_count in [(1, 3), (2, 9_500), (1, 12), (3, 5), (1, 3)]:
        rows = [
            (generator.choice(list(SMILES_BY_ID)), generator.randrange(4), generator.choice("ab "))
            for _ in range(row_count)
        ]
        lines = [f"{compound},{number},{text}" for compound, number, text in rows]
        import_text("\n".join(["id,x,y", *lines]), f"a{file_number}.csv", "by_id")
        lines = [f"{SMILES_BY_ID[line[:3]]},{line}" for line in lines]
        import_text("\n".join(["smiles,id,x,y", *lines]), f"b{file_number}.csv", "reference")
        assert get_state(db, "by_id") == get_state(db, "reference")


def test_layout_variants_give_the_same_values(db, import_text, tmp_path):
    texts = [
        "id;a0;b\nM-1;1,5;2,5\nM-2;3,5;4,5\n",
        "Screen of 3 May, plate 7, run 2\n\nCompound\ta1\nM-1\t1.5\n\nM-2\t3.5\n",
        "row,code,a2,hit\n1,M-1,1.5,N\n2,M-2,3.5,Y\n",
        "Molecule,a3\nM-1,1.5\nMolecule,a3\nM-2,3.5\n",
        "hit,id,a4\nN,M-1,1.5\nN,M-2,3.5\n",
        '{"id": "M-1", "a5": 1.5}\n{"id": "M-2", "a5": 3.5}\n',
    ]
    for index, text in enumerate(texts):
        assert import_text(text, f"results{index}.txt").rejected == 0, text
    workbook = openpyxl.Workbook()
    for row in ("Assay", "HIV-1"), ("Date", "May"):
        workbook.active.append(row)
    sheet = workbook.create_sheet("results")
    for row in ("ID", "a6"), ("M-1", 1.5), ("M-2", 3.5):
        sheet.append(row)
    workbook.save(tmp_path / "results.xlsx")
    pd.DataFrame({"id": ["M-1", "M-2"], "a7": [1.5, 3.5]}).to_parquet(tmp_path / "results.parquet")
    db.import_files([tmp_path / "results.xlsx", tmp_path / "results.parquet"], library="lib", threads=1)
    db.register(pd.DataFrame({"a8": [1.5, 3.5, None]}, index=["M-1", "M-2", "M-3"]), library="lib", threads=1)
    db.register([{"id": "M-1", "a9": 1.5}, {"id": "M-2", "a9": 3.5}], library="lib", threads=1)
    for index in range(10):
        assert get_values(db, f"a{index}") == {"M-1": 1.5, "M-2": 3.5}, index


def test_refused_files_change_nothing(db, import_text):
    db.register({"1": "CCN", "2": "CCCN"}, library="lib", threads=1)
    state = get_state(db)
    for text, message in [
        ("id,count\nm1,1\nm2,2\n", "'id' has 'm1', 'm2', whereas lib has 'M-1', 'M-2', 'M-3'"),
        ("id,Structure,ic50\nM-1,#VALUE!,1\nM-2,,2\n", "'Structure' seems to be meant"),
        ("id,col,ic50\nM-1,c1ccc(cc1,1\nM-2,CC(=O)Oc1cc,2\n", "'col' seems to be meant"),
        ("id,smiles,ic50\nM-1,,1\nM-2,oops,2\n", "No record has a usable structure"),
        ("M-1,5.1\nM-2,6.3\n", "Add a header"),
        ("id\nM-1\nM-2\n", "Found no SMILES"),
    ]:
        with pytest.raises(InputError, match=message):
            import_text(text)
    with pytest.raises(UsageError, match="Several columns"):
        import_text("first,second,ratio\nM-1,M-2,1.5\nM-3,M-4,2.5\n")
    with pytest.raises(InputError, match="Its columns are 'id', 'ic50'"):
        import_text("id,ic50\nM-1,1\n", library="new")
    assert get_state(db) == state and not db.rejects("lib")
    assert db.sql("SELECT name FROM molclust.library")["name"] == ["lib"]


@pytest.mark.parametrize("max_listed_repeats", [1, 100])
def test_condition_uses_the_median_of_repeats(db, import_text, monkeypatch, max_listed_repeats):
    monkeypatch.setattr(numeric_values, "MAX_LISTED_REPEATS", max_listed_repeats)
    import_text("id,ic50\nM-1,1\nM-1,2\nM-1,9\nM-2,8\nM-2,9\nM-2,1\nM-3,1\nM-4,9\n")
    assert sorted(db.pick("potent", library="lib", count=6, where="ic50 < 5")["compound"]) == ["M-1", "M-3"]


def test_clustering_follows_new_values(db, import_text):
    import_text("id,ic50\nM-1,1\nM-2,1\nM-3,9\n")
    db.cluster("potent", library="lib", where="ic50 < 5")
    import_text("id,ic50\nM-2,8\nM-4,2\n", "retest.csv")
    db.sql("""SELECT molclust.set_properties('lib', 'M-5', '{"ic50": 3}')""")
    db.cluster("potent")
    assert sorted(db.members("potent")["compound"]) == ["M-1", "M-4", "M-5"]


def test_set_properties_is_queued_in_order(db, new_role):
    role, role_url = new_role()
    db.grant(role, "registrar")
    with psycopg.connect(role_url) as connection:
        connection.execute("SELECT molclust.register('lib', 'N-1', 'CCN')")
        for compound, value in ("M-1", 1), ("M-1", 3), ("M-2", 7), ("N-1", 4), ("X-9", 5):
            connection.execute("SELECT molclust.set_properties('lib', %s, %s)", [compound, f'{{"ic50": {value}}}'])
        connection.commit()
        connection.execute("""SELECT molclust.set_properties('lib', 'M-2', '{"ic50": 9}')""")
    for statement, message in [
        ("withdraw('lib', 'X-9')", "has no compound"),
        ("set_properties('other', 'M-1', '{}')", "no library named"),
        ("set_properties('lib', 'M-1', '[1]')", "must be a JSON object"),
    ]:
        with pytest.raises(MolclustError, match=message):
            db.sql(f"SELECT molclust.{statement}")
    db.cluster("lib")
    assert get_values(db, "ic50") == {"M-1": 2, "M-2": 9, "N-1": 4}
    assert db.rejects("lib")["compound"] == ["X-9"]
