"""Names and notes of clusters, through runs, exports and reports."""

import csv

import psycopg
import pytest

import molclustdb
from molclustdb.db.queries import large_results
from molclustdb.errors import NotFoundError, PermissionDeniedError, UsageError

FAMILIES = {
    "phenol": ["Oc1ccccc1" + "C" * length for length in range(4, 9)],
    "aniline": ["Nc1ccccc1" + "C" * length for length in range(4, 8)],
    "bromide": ["Brc1ccccc1" + "C" * length for length in range(4, 7)],
    "salt": ["FS(F)(F)(F)(F)F"],
}
PHENOLS, ANILINES, BROMIDES, SINGLETON = 1, 2, 3, 4
MARKUP = '=1+1 <img src=x onerror="alert(1)">\'; -- 5%s {0}'


@pytest.fixture
def families(db):
    rows = [(f"{name}{index}", text) for name, texts in FAMILIES.items() for index, text in enumerate(texts)]
    db.register(rows, library="lib", threads=1)
    assert db.cluster("lib", method="butina", similarity=0.75).clusters == 4
    return db


def merge_families(db):
    assert db.cluster("lib", similarity=0.3, rebuild=True).clusters == 2


def get_names(db):
    return {row["cluster_id"]: row["name"] for row in db.clusters("lib")}


def get_annotations(db):
    rows = db.sql("SELECT cluster_id, name, note, status FROM molclust.annotations ORDER BY annotated_cluster_id")
    return list(map(tuple, rows.iter_rows()))


def test_annotations_follow_merges_rollbacks_and_retirement(families):
    db = families
    first_run = db.runs("lib")[0]["run_id"]
    for cluster_id, name in ((PHENOLS, "Phenols"), (ANILINES, "Anilines"), (SINGLETON, "SF6")):
        db.annotate_cluster("lib", cluster_id, name=name, note=name.lower())
    original = get_annotations(db)
    assert db.clusters("lib").columns[-1] == "name"
    merge_families(db)
    assert get_names(db) == {PHENOLS: "Phenols", SINGLETON: "SF6"}
    assert get_annotations(db)[1] == (PHENOLS, "Anilines", "anilines", "merged")
    db.rollback("lib", first_run)
    assert get_annotations(db) == original
    merge_families(db)
    db.withdraw("lib", ["salt0"])
    db.cluster("lib")
    db.prune("lib", keep=1)
    assert get_annotations(db) == [
        (PHENOLS, "Phenols", "phenols", "current"),
        (PHENOLS, "Anilines", "anilines", "merged"),
        (SINGLETON, "SF6", "sf6", "retired"),
    ]
    result = db.annotate_cluster("lib", PHENOLS, name="")
    assert (result.name, result.note, len(result.annotations)) == (None, "phenols", 2)
    assert get_names(db) == {PHENOLS: "Anilines"}
    db.drop("clustering", "lib")
    assert get_annotations(db) == []
    history = db.sql("SELECT name FROM molclust.annotation_history WHERE is_dropped ORDER BY annotation_id")
    assert history["name"] == ["Phenols", "Anilines", "SF6", ""]


def test_annotation_that_commits_after_a_merge_follows_it(families, url):
    with psycopg.connect(url) as client:
        client.execute("SELECT molclust.annotate_cluster('lib', %s, 'Anilines')", [ANILINES])
        merge_families(families)
    families.annotate_cluster("lib", BROMIDES, note="after the merge")
    assert get_names(families)[PHENOLS] == "Anilines"
    assert get_annotations(families)[1] == (PHENOLS, None, "after the merge", "merged")


def test_exports_and_report_show_annotations_as_text(families, tmp_path, monkeypatch, open_page):
    db = families

    def export_rows(**options):
        db.export(tmp_path / "out.csv", **options)
        with (tmp_path / "out.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    assert "cluster_name" not in export_rows(clustering="lib")[0]
    db.pick("plate", clustering="lib", count=4)
    db.annotate_cluster("lib", PHENOLS, name=MARKUP, note="first\n$$$$\nsecond")
    db.annotate_cluster("lib", ANILINES, name="Anilines")
    db.annotate_cluster("lib", SINGLETON, name="Retired name")
    merge_families(db)
    rows = export_rows(clustering="lib")
    assert rows[0]["cluster_name"] == "'" + MARKUP
    assert rows[0]["cluster_note"] == "first\n$$$$\nsecond\nIncludes cluster 2 (Anilines)."
    assert [row["cluster_name"] for row in export_rows(pick="plate")] == ["'" + MARKUP] * 3 + ["Retired name"]
    assert export_rows(clustering="lib", smarts="*") == rows
    with monkeypatch.context() as patch:
        patch.setattr(large_results, "MIN_BULK_ROWS", 1)
        assert export_rows(clustering="lib") == rows
    db.export(tmp_path / "out.sdf", clustering="lib", threads=1)
    assert (tmp_path / "out.sdf").read_text().count("\n$$$$\n") == len(rows)

    db.withdraw("lib", ["salt0"])
    db.cluster("lib")
    page = open_page(db.report("lib", out=tmp_path / "report.html", threads=1).path)
    assert MARKUP in page.inner_text(".card h3") and MARKUP in page.inner_text("#table")
    assert "Retired name" in page.inner_text("#annotations")
    page.fill("#search", "onerror")
    page.click("#table tbody tr")
    page.wait_for_selector("#members[open]")
    assert "Includes cluster 2 (Anilines)." in page.inner_text("#members-body")


def test_invalid_annotations_store_nothing(families, new_role):
    for arguments, options, error_class, message in [
        (("lib", 1), {}, UsageError, "note"),
        (("lib", 1), {"name": "a\nb"}, UsageError, "one line"),
        (("lib", 1), {"note": "a" * 10_001}, UsageError, "10000"),
        (("lib", 1), {"note": "a\0"}, UsageError, "NUL"),
        (("lib", 99), {"name": "a"}, NotFoundError, "no cluster 99"),
        (("lob", 1), {"name": "a"}, NotFoundError, "lib"),
    ]:
        with pytest.raises(error_class, match=message):
            families.annotate_cluster(*arguments, **options)
    role, role_url = new_role()
    families.grant(role, "reader")
    with molclustdb.connect(role_url) as other:
        with pytest.raises(PermissionDeniedError):
            other.annotate_cluster("lib", 1, name="a")
        assert not other.sql("SELECT * FROM molclust.annotation_history")
        families.annotate_cluster("lib", 1, name="a")
        assert get_names(other)[1] == "a"
        families.grant(role, "analyst")
        assert other.annotate_cluster("lib", 1, note="b").annotations["author"] == [role]
