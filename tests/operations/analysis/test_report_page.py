"""The report and sweep pages in a browser, compared with the SQL views."""

import re

import pandas as pd
import pytest
from playwright.sync_api import expect

from molclustdb.operations.analysis import report_clusters

POTENCY_SQL = "nullif(ltrim(properties ->> 'potency', '>'), 'n.d.')::float"


@pytest.fixture(scope="module")
def report(built_db, tmp_path_factory):
    return built_db.report(
        "lib", out=tmp_path_factory.mktemp("report") / "lib.html", property="potency", structures=400
    )


def read_data_texts(page, attribute):
    """Return the text of each element that has `data-<attribute>`, keyed by that attribute's value."""
    script = f"elements => elements.map(element => [element.dataset.{attribute}, element.textContent])"
    return dict(page.locator(f"[data-{attribute}]").evaluate_all(script))


def read_table_cells(page, selector):
    rows = page.locator(f"{selector} tbody tr")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.innerText.trim()))")


def read_cluster_table(page):
    """Return the cell texts of the cluster table, clicking through all its pages."""
    return page.evaluate(
        """() => {
            const rows = [], next = document.getElementById("next");
            for (;; next.click()) {
                for (const row of document.querySelectorAll("#table tbody tr"))
                    rows.push([...row.cells].map(cell => (cell.querySelector("span") ?? cell).textContent));
                if (next.disabled) return rows;
            }
        }"""
    )


def read_dialog_members(page):
    expect(page.locator("dialog")).to_be_visible()
    return page.locator("dialog .tile b, dialog td b").all_inner_texts()


def test_counts_match_sql(built_db, report, open_page):
    (expected,) = built_db.sql(
        f"""SELECT compounds, clusters, singletons, added, removed, moved,
                   (SELECT max(size) FROM molclust.clusters) AS largest,
                   (SELECT count({POTENCY_SQL}) FROM molclust.members) AS numbers,
                   (SELECT count(*) FROM molclust.members WHERE properties ->> 'potency' = 'n.d.') AS texts,
                   (SELECT count(*) FROM molclust.members WHERE properties ->> 'potency' IS NULL) AS blanks,
                   (SELECT count(*) FROM molclust.lineage WHERE run_id = r.run_id AND event = 'new') AS new,
                   (SELECT count(*) FROM molclust.lineage WHERE run_id = r.run_id AND event = 'retired') AS retired
            FROM molclust.runs r WHERE is_current"""
    )
    assert all(expected[name] for name in ("added", "removed", "texts", "blanks", "new"))
    page = open_page(report.path)
    stats = read_data_texts(page, "stat")
    assert {name: int(stats[name]) for name in expected} == expected
    assert f"n.d. ({expected['texts']})" in page.inner_text("#property .lead")


def test_cluster_table_matches_sql(built_db, report, open_page):
    expected = built_db.sql(
        f"""SELECT cluster_id, medoid, size, subclusters, isim,
                   percentile_cont(0.5) WITHIN GROUP (ORDER BY {POTENCY_SQL}) AS median, max({POTENCY_SQL}) AS highest,
                   count({POTENCY_SQL}) AS numbers,
                   count(*) FILTER (WHERE properties ->> 'potency' = 'n.d.') AS texts,
                   count(*) FILTER (WHERE compound IN (SELECT compound FROM molclust.picks)) AS picks
            FROM molclust.clusters JOIN molclust.members USING (cluster_id)
            GROUP BY 1, 2, 3, 4, 5 ORDER BY size DESC, cluster_id"""
    )
    actual = read_cluster_table(open_page(report.path))
    assert len(actual) == len(expected) > 100
    for texts, row in zip(actual, expected, strict=True):
        cluster_id, medoid, *number_texts = texts
        values = [float(cluster_id), medoid, *(float(text) if text else None for text in number_texts)]
        assert values == pytest.approx(list(row.values()), abs=0.00501)


def test_cluster_cards_match_sql(built_db, report, open_page):
    page = open_page(report.path)
    expected = built_db.sql(
        """SELECT cluster_id, k.size, scaffolds, subclusters, medoid FROM molclust.clusters k
           JOIN molclust.chemotypes USING (cluster_id) ORDER BY k.size DESC, cluster_id"""
    )
    assert len(expected) == page.locator(".card").count() == 20
    for row in expected:
        card = page.locator(f"[data-cluster='{row['cluster_id']}']")
        fields = read_data_texts(card, "field")
        assert all(int(fields[name]) == row[name] for name in ("size", "scaffolds", "subclusters"))
        assert card.locator(".tile.medoid b").text_content() == row["medoid"]
        assert card.locator(".structure svg").count() == min(8, row["size"])


def test_ranking_picks_and_changes_match_sql(built_db, report, open_page):
    page = open_page(report.path)
    ranked = built_db.sql(
        f"""SELECT cluster_id FROM molclust.members GROUP BY 1 HAVING count({POTENCY_SQL}) >= 5
            ORDER BY percentile_cont(0.5) WITHIN GROUP (ORDER BY {POTENCY_SQL}) DESC, 1 LIMIT 12"""
    )
    assert list(map(int, page.locator("#property .tile a").all_inner_texts())) == ranked.column("cluster_id")

    assert page.locator("#picks .tile b").all_inner_texts() == built_db.picks("plate").column("compound")[:12]
    covered = built_db.sql("SELECT DISTINCT m.cluster_id FROM molclust.members m JOIN molclust.picks USING (compound)")
    assert page.locator("#picks .lead b").all_inner_texts() == ["30 compounds", f"{len(covered)} clusters"]

    old_labels, new_labels = (built_db.members("lib", run=run).column("cluster_id") for run in (1, 2))
    changes = read_table_cells(page, "#size-changes")
    assert len(changes) == 10
    assert abs(int(changes[0][3])) == max(
        abs(new_labels.count(cluster) - old_labels.count(cluster)) for cluster in old_labels + new_labels
    )
    for cluster, old_size, new_size, _ in changes:
        assert (old_size, new_size) == (
            str(old_labels.count(int(cluster)) or "new"),
            str(new_labels.count(int(cluster)) or "retired"),
        )


@pytest.mark.parametrize("width", [1366, 360])
def test_sorting_search_and_member_dialog(built_db, report, open_page, width):
    page = open_page(report.path, width)
    for is_descending in True, False:
        page.get_by_role("button", name="Median potency").click()
        medians = [row[5] for row in read_cluster_table(page)]
        numbers = [float(text) for text in medians if text]
        assert numbers == sorted(numbers, reverse=is_descending)
        assert medians[0] and not medians[-1]

    members = built_db.members("lib", 2)
    compound_id = members[-1]["compound"]
    page.fill("#search", "no such compound")
    expect(page.locator("#result-count")).to_have_text("No cluster matches")
    page.fill("#search", compound_id)
    page.locator("#table tbody tr").first.click()
    assert sorted(read_dialog_members(page)) == sorted(members.column("compound"))
    assert compound_id in page.locator("dialog .search-match b").all_inner_texts()
    tile_texts = page.locator("dialog .tile:not(:has(i:text('medoid')))").all_inner_texts()
    similarities = dict(re.search(r"(N\d+)\s+([\d.]+) to medoid", text).groups() for text in tile_texts)
    expected = {row["compound"]: row["similarity_to_medoid"] for row in members if row["compound"] in similarities}
    assert len(expected) > 3
    assert {name: float(text) for name, text in similarities.items()} == pytest.approx(expected, abs=0.00501)
    assert page.locator(".truncation-note").count() == 0
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()
    page.locator("#table tbody tr").first.click()
    expect(page.locator("dialog")).to_be_visible()


def test_figures_download(report, open_page):
    page = open_page(report.path)
    for name, signature in ("SVG", b"<svg"), ("PNG", b"\x89PNG"):
        with page.expect_download() as download:
            page.locator("[data-name=sizes]").get_by_role("button", name=name).click()
        assert download.value.path().read_bytes().startswith(signature)


def test_truncation_is_reported(built_db, open_page, tmp_path, monkeypatch):
    monkeypatch.setattr(report_clusters, "MAX_LISTED_CLUSTERS", 30)
    monkeypatch.setattr(report_clusters, "MAX_LISTED_MEMBERS", 90)
    page = open_page(built_db.report("lib", out=tmp_path / "part.html", property="outcome", structures=0).path)
    assert len(read_cluster_table(page)) == 30
    assert "only the 30 largest" in page.inner_text("#table-note")
    assert 80 <= int(re.search(r"lists only (\d+) of", page.inner_text("#table-note"))[1]) <= 90
    page.locator(".card h3 a").first.click()
    listed = read_dialog_members(page)
    members = built_db.sql(page.inner_text(".truncation-note code")).column("compound")
    assert set(listed) < set(members)
    assert f"only {len(listed)} of its {len(members)} members" in page.inner_text(".truncation-note")
    active = built_db.sql("SELECT FROM molclust.members WHERE properties ->> 'outcome' = 'active'")
    assert f"active ({len(active)})" in page.inner_text("#property .lead")


@pytest.mark.parametrize("best", [None, "inactive"])
def test_text_property_ranks_by_fraction(built_db, open_page, tmp_path, best):
    page = open_page(built_db.report("lib", out=tmp_path / "a.html", property="outcome", best=best, structures=0).path)
    target_count_sql = f"count(*) FILTER (WHERE properties ->> 'outcome' = '{best or 'active'}')"
    expected = built_db.sql(
        f"""SELECT cluster_id, {target_count_sql} AS target_count, count(*) AS size FROM molclust.members
            GROUP BY 1 ORDER BY {target_count_sql}::float / count(*) DESC, 3 DESC, 1"""
    )
    ranked_ids = [str(row["cluster_id"]) for row in expected if row["size"] >= 5]
    assert page.locator("#property .tile a").all_inner_texts() == ranked_ids[:12]
    assert {int(row[0]): int(row[5]) for row in read_cluster_table(page)} == {
        row["cluster_id"]: row["target_count"] for row in expected
    }


def test_user_text_is_escaped(db, open_page, tmp_path):
    ids = ["</script><b>1", "<img src=x>", "a&amp;b \"c\" 'd'", "{{ 7 * 7 }}", "<!--", "W" * 150]
    name = "<i>it's</i>"
    property = "<u>%s</u>"
    frame = pd.DataFrame({"id": ids, "smiles": [f"c1ccccc1C(=O)NCC{'C' * length}" for length in range(6)]})
    db.register(frame.assign(**{property: [*ids[:5], 1.5]}), library=name, id_column="id", smiles_column="smiles")
    db.cluster(name, where="compound <> '</dd><hr>'")
    db.pick("<s>plate", clustering=name, count=6)
    page = open_page(db.report(name, out=tmp_path / "text.html", property=property).path, 360)
    assert page.inner_text("h1") == name
    assert page.inner_text("#property h2") == f"{property} by cluster"
    assert sorted(page.locator(".card .tile b").all_inner_texts()) == sorted(ids)
    assert "'</dd><hr>'" in page.inner_text("#settings")
    page.fill("#search", "<img")
    page.locator("#table tbody tr").click()
    assert sorted(read_dialog_members(page)) == sorted(ids)
    assert f"{property} <img src=x>" in page.inner_text("dialog")
    assert page.locator("img, u, s, hr, h1 i").count() == 0

    page = open_page(db.tune(name, out=tmp_path / "sweep.html").path)
    assert page.inner_text("h1") == name


def test_degenerate_clusterings_render(db, open_page, tmp_path):
    dissimilar_smiles = ["C", "O", "N", "c1ccccc1", "[Na+].[Cl-]", "C" * 300]
    db.register(
        pd.DataFrame({"id": list("abcdef"), "smiles": dissimilar_smiles, "x": [0.0] * 6}),
        library="edge_cases",
        threads=1,
    )
    (tmp_path / "fps_only.fps").write_text("#FPS1\n#num_bits=16\n0f01\ta\n0f01\tb\n0000\tc\n")
    db.import_files(tmp_path / "fps_only.fps")
    for name, options, sizes in [
        ("single_compound", {"where": "compound = 'a'"}, ["1"]),
        ("empty", {"where": "false"}, []),
        ("singletons", {"method": "butina", "distance": 0.1}, ["1"] * 6),
        ("jarvis_patrick", {"method": "jarvis-patrick", "where": "compound < 'c'"}, ["1"] * 2),
        ("fps_only", {"library": "fps_only"}, ["2", "1"]),
    ]:
        db.cluster(name, **{"library": "edge_cases", **options})
        property = "x" if name in ("single_compound", "singletons") else None
        page = open_page(db.report(name, out=tmp_path / f"{name}.html", property=property).path)
        assert [row[2] for row in read_cluster_table(page)] == sizes
        assert not re.search(r"\bnan\b|\binf\b|undefined", page.inner_html("main"), re.IGNORECASE)
        if name == "singletons":
            assert "too large to draw (300 atoms)" in page.inner_text("#table")
        if sizes:
            page.locator("#table tbody tr").first.click()
            assert len(read_dialog_members(page)) == int(sizes[0])


def test_sweep_page_matches_step_table(built_db, open_page, tmp_path):
    tuning = built_db.tune("lib", out=tmp_path / "sweep.html")
    page = open_page(tuning.path, 360)
    assert [list(map(float, row)) for row in read_table_cells(page, "#steps")] == [
        list(row.values())[:-1] for row in tuning.steps
    ]
    assert page.inner_text(".command") == tuning.command
    assert float(page.inner_text(".recommended td")) == tuning.recommended["similarity"]
    assert page.locator("figure svg").count() == 9


def test_egfr_report(db, shared, open_page, tmp_path):
    db.import_files(shared / "egfr.csv", as_drawn=True)
    db.cluster("egfr")
    report = db.report("egfr", out=tmp_path / "egfr.html", property="IC50", structures=0)
    assert round(report.library_isim, 5) == 0.15934
    page = open_page(report.path)
    assert "lowest first" in page.inner_text("#property .lead")
    assert "timed out" not in page.text_content("#largest")
    page.fill("#search", "CHEMBL63786")
    page.locator("#table tbody tr").first.click()
    assert "CHEMBL63786" in read_dialog_members(page)
