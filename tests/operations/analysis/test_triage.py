"""`triage`, `report(active=...)` and the pick method "enriched", on one synthetic screen."""

import logging
from functools import partial

import pandas as pd
import pytest
from rdkit import Chem
from scipy import stats

import molclustdb
from molclustdb.errors import InputError, MolclustError, UsageError
from tests.conftest import create_temporary_database

ACTIVE = "inhibition > 50"


def make_inhibition(index, smiles):
    """Nitro and sulfonyl compounds are mostly active, others rarely, and each eleventh compound is untested."""
    if index % 11 == 0:
        return None
    is_active = index % 5 > 0 if "[N+]" in smiles or "S(" in smiles else index % 23 == 0
    return 60 * is_active + index * 37 % 400 / 10


@pytest.fixture(scope="module")
def screen(server_url, template_database, nci_frame):
    frame = nci_frame[["id", "smiles"]].assign(
        inhibition=[make_inhibition(*item) for item in enumerate(nci_frame.smiles)]
    )
    flags = [None if pd.isna(value) else bool(value > 50) for value in frame.inhibition]
    frame = frame.assign(
        is_hit=flags,
        hit=["n.d." if flag is None else int(flag) for flag in flags],
        fraction=(frame.inhibition / 90).clip(0.1, 1) - 0.1 * (frame.inhibition < 9),
    )
    with create_temporary_database(server_url, template_database) as url, molclustdb.connect(url) as db:
        db.register(frame, library="screen", threads=1)
        db.cluster("screen", similarity=0.2)
        yield db


@pytest.fixture(scope="module")
def members(screen):
    return screen.members("screen").spread().to_pandas()


def compute_expected_enrichment(members, is_active):
    table = is_active.groupby(members.cluster_id).agg(tested="size", actives="sum")
    table["p_value"] = stats.hypergeom.sf(table.actives - 1, len(members), is_active.sum(), table.tested)
    table["q_value"] = stats.false_discovery_control(table.p_value)
    return table


def assert_same_enrichment(table, expected):
    actual = table.to_pandas().set_index("cluster_id").sort_index()[expected.columns]
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-9, atol=0, check_dtype=False)


def test_triage_equals_scipy_and_is_stored(screen, members):
    tested = members.dropna(subset="inhibition")
    result = screen.triage_clusters("screen", active=ACTIVE)
    expected = compute_expected_enrichment(tested, tested.inhibition > 50)
    assert_same_enrichment(result, expected)
    assert f"Enriched (q < 0.05): {(expected.q_value < 0.05).sum()} of {len(expected)} clusters" in str(result)
    stored = screen.sql("SELECT * FROM molclust.enrichment WHERE name = 'default' AND is_current ORDER BY rank")
    for column in "cluster_id", "tested", "actives", "hit_rate", "odds_ratio", "p_value", "q_value":
        assert stored[column] == result[column]


def test_where_limits_the_population_and_a_name_is_replaced(screen, members):
    screen.triage_clusters("screen", active="inhibition > 10", name="other")
    screen.triage_clusters("screen", active=ACTIVE, where="inhibition > 20", name="other")
    tested = members[members.inhibition > 20]
    stored = screen.sql("SELECT * FROM molclust.enrichment WHERE name = 'other'")
    assert_same_enrichment(stored, compute_expected_enrichment(tested, tested.inhibition > 50))
    screen.drop("triage", "screen/other")
    assert not screen.sql("SELECT * FROM molclust.enrichment WHERE name = 'other'")


@pytest.mark.parametrize("extension", ["csv", "xlsx", "parquet"])
def test_triage_command_writes_a_file(screen, run_command, tmp_path, extension):
    path = tmp_path / f"enrichment.{extension}"
    rows = run_command(screen, f"molclustdb triage screen --active '{ACTIVE}' --out {path}")
    read_excel = partial(pd.read_excel, engine="openpyxl")
    frame = {"csv": pd.read_csv, "xlsx": read_excel, "parquet": pd.read_parquet}[extension](path)
    pd.testing.assert_frame_equal(frame, pd.DataFrame(rows), check_dtype=False)


@pytest.mark.parametrize("operation", ["triage", "report", "pick"])
def test_condition_that_none_or_all_meet_gives_the_counts(screen, members, tmp_path, operation):
    tested_count = members.inhibition.count()
    run = {
        "triage": lambda active: screen.triage_clusters("screen", active=active, name="bad"),
        "report": lambda active: screen.report("screen", active=active, out=tmp_path / "bad.html"),
        "pick": lambda active: screen.pick("bad", clustering="screen", method="enriched", active=active, count=5),
    }[operation]
    with pytest.raises(InputError, match=f"No compound .* true for 0, false for {tested_count} and null for 64"):
        run("inhibition > 1000")
    with pytest.raises(InputError, match=f"Every tested .* true for {tested_count}, false for 0 and null for 64"):
        run("inhibition >= 0")
    with pytest.raises(InputError, match=r"active.* no property or column named 'inhibiton'"):
        run("inhibiton > 50")
    with pytest.raises(InputError, match=r"active.* failed on the compound"):
        run("(properties ->> 'hit')::int = 1")


def test_reader_gets_results_and_drop_deletes_stored_ones(db, new_role, nci_frame):
    db.register(nci_frame[:60], library="lib", threads=1)
    db.cluster("lib")
    role, reader_url = new_role()
    db.grant(role, "reader")
    with molclustdb.connect(reader_url) as reader:
        rows = reader.triage_clusters("lib", active="outcome = 'active'")
        assert not reader.sql("SELECT * FROM molclust.enrichment")
        with pytest.raises(MolclustError, match="permission denied"):
            reader.triage_clusters("lib", active="outcome = 'active'", name="mine")
    assert db.triage_clusters("lib", active="outcome = 'active'") == rows
    db.drop("clustering", "lib")
    assert not db.sql("SELECT * FROM molclust.triage_cluster")


def test_enriched_pick_follows_the_ranking(screen, members):
    ranking = screen.triage_clusters("screen", active=ACTIVE)
    options = {"clustering": "screen", "method": "enriched", "active": ACTIVE, "replace": True}
    pick = screen.pick("hits", count=60, per_cluster=3, rank_by="inhibition", where="inhibition < 95", **options)
    candidates = members[(members.inhibition > 50) & (members.inhibition < 95)]
    expected = [
        (row["cluster_id"], "enriched" if row["q_value"] < 0.05 else "active", value)
        for row in ranking
        for value in candidates.inhibition[candidates.cluster_id == row["cluster_id"]].nlargest(3)
    ]
    assert list(zip(pick["cluster_id"], pick["reason"], pick["value"], strict=True)) == expected[:60]
    assert set(pick["reason"]) == {"enriched", "active"}


def test_enriched_pick_spreads_over_subclusters(screen, members, caplog):
    with caplog.at_level(logging.INFO, "molclustdb"):
        pick = screen.pick("spread", clustering="screen", method="enriched", active=ACTIVE, count=1000)
    assert "each cluster gave at most 5" in caplog.text
    actives = members[members.inhibition > 50]
    picked = members[members.compound.isin(pick["compound"])].groupby("cluster_id").subcluster_id
    available = actives.groupby("cluster_id").subcluster_id
    assert picked.size().equals(available.size().clip(upper=5))
    assert picked.nunique().equals(available.nunique().clip(upper=5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "enriched"}, "needs .*active"),
        ({"active": ACTIVE}, "does not apply"),
        ({"method": "enriched", "active": ACTIVE, "per_cluster": 0}, "at least 1"),
    ],
)
def test_enriched_pick_checks_its_options(screen, options, message):
    with pytest.raises(UsageError, match=message):
        screen.pick("bad", clustering="screen", count=5, **options)


def test_report_lists_the_enriched_series_first(screen, members, open_page, tmp_path):
    enriched = [row for row in screen.triage_clusters("screen", active=ACTIVE) if row["q_value"] < 0.05]
    report = screen.report("screen", active=ACTIVE, out=tmp_path / "screen.html", structures=0, threads=1)
    assert report.enriched_clusters == len(enriched) > 1
    page = open_page(report.path)
    cards = page.locator("main > section:first-child [data-series]").all()
    assert [int(card.get_attribute("data-series")) for card in cards] == [row["cluster_id"] for row in enriched]
    for card, row in zip(cards, enriched, strict=True):
        actives = members[(members.cluster_id == row["cluster_id"]) & (members.inhibition > 50)]
        assert card.locator("[data-field=actives]").text_content() == f"{row['actives']} of {row['tested']}"
        assert card.locator(".tile svg").count() == min(8, len(actives))
        assert set(card.locator(".tile b").all_text_contents()) <= set(actives.compound)
        core = Chem.MolFromSmarts(card.locator("[data-field=core]").text_content())
        assert sum(Chem.MolFromSmiles(smiles).HasSubstructMatch(core) for smiles in actives.smiles) > len(actives) / 2
    assert "Brenk alert: nitro_group" in page.locator("#enriched").text_content()
    assert cards[1].locator(".tile").first.bounding_box()["y"] < 550  # it fits on the first screen
    assert page.locator("#table tbody a").first.text_content() == str(enriched[0]["cluster_id"])


@pytest.mark.parametrize(
    ("options", "active"),
    [
        ({"property": "hit"}, ACTIVE),
        ({"property": "is_hit"}, ACTIVE),
        ({"property": "hit", "best": "low"}, "inhibition <= 50"),
        ({"property": "fraction"}, None),
    ],
)
def test_binary_property_is_ranked_by_enrichment(screen, open_page, tmp_path, options, active):
    report = screen.report("screen", out=tmp_path / "screen.html", structures=0, threads=1, **options)
    if active is None:
        assert report.enriched_clusters is None
        return
    ranking = screen.triage_clusters("screen", active=active)
    assert report.enriched_clusters == sum(q_value < 0.05 for q_value in ranking["q_value"])
    ranked_ids = open_page(report.path).locator("#property .tile a").all_text_contents()
    assert list(map(int, ranked_ids)) == [row["cluster_id"] for row in ranking if row["actives"]][:12]


def test_hiv_azt_series_ranks_high(db, shared):
    frame = pd.read_csv(shared / "hiv.csv.gz")
    db.register(frame[::4], library="hiv")
    db.cluster("hiv")
    members = db.members("hiv").spread().to_pandas()
    result = db.triage_clusters("hiv", active="active = 1")
    assert_same_enrichment(result, compute_expected_enrichment(members, members.active == 1))
    thymidine = Chem.MolFromSmarts("Cc1cn(C2CCCO2)c(=O)nc1=O")
    assert any(Chem.MolFromSmiles(smiles).HasSubstructMatch(thymidine) for smiles in result["medoid_smiles"][:3])
