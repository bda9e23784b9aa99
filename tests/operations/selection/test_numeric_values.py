"""The numeric value of a property, in SQL, in `rank_by` and in reports."""

import json
import random
import statistics
from pathlib import Path

from molclustdb.db.queries.clusterings import get_clustering
from molclustdb.db.queries.numeric_values import build_numeric_value_sql
from molclustdb.db.queries.property_statistics import fetch_property_aggregates

REPLICATES_PATH = Path(__file__).parents[2] / "data" / "regressions" / "replicates.csv"
NUMBERS_BY_TEXT = {
    **{
        "5.10": 5.1,
        "007": 7,
        "<1": 1,
        ">10000": 10000,
        "~5": 5,
        "<= 0.5": 0.5,
        "≥1e3": 1000,
        "=−2": -2,
        " > -.5 ": -0.5,
    },
    **{">10,000": 10000, "> 1 000 000": 1e6, "<0,125": 0.125, "<2,5": 2.5, "1e-400": 0},
    **dict.fromkeys(["", "n.d.", "NaN", "Infinity", "5 nM", "1-2", "<", "<<1", "1,2", "<1,250", "0x10", "1_0", "٣"]),
    **dict.fromkeys(["1e400", "1e99999999999", "9" * 350, "9" * 200_000, "0." + "0" * 20_000 + "1"]),
}
NUMBERS_BY_JSON = {
    **{"7": 7, "-0.25": -0.25, "1e300": 1e300, "1e-400": 0},
    **dict.fromkeys(["1e400", "-1e400", "9" * 5_000, "true", "null", "[1]", '{"a": 1}', None]),
    **{json.dumps(text): number for text, number in NUMBERS_BY_TEXT.items()},
}


def test_to_number_gives_the_number_or_null(db):
    query = "SELECT molclust.to_number(value::jsonb) AS number FROM unnest(%s::text[]) AS value"
    assert db.sql(query, [list(NUMBERS_BY_JSON)])["number"] == list(NUMBERS_BY_JSON.values())
    assert db.sql("""SELECT molclust.to_number('"x"') AS a, molclust.to_number('1e400') AS b""")[0] == {
        "a": None,
        "b": None,
    }


def test_to_number_never_raises(db):
    generator = random.Random(1)
    texts = ["".join(generator.choices("0019.,e+-−<>=~ ", k=generator.randint(1, 7))) for _ in range(20_000)]
    query = "SELECT count(molclust.to_number(to_jsonb(value))) FROM unnest(%s::text[]) AS value"
    assert 1_000 < db.sql(query, [texts])[0]["count"] < 10_000


def test_rank_by_and_reports_use_medians_and_bounds(db, name):
    db.import_files(REPLICATES_PATH, library=name)
    pick = db.pick(name, library=name, count=2, method="sphere", rank_by="IC50", ascending=True)
    assert (pick["compound"], pick["value"]) == (["B", "A"], ["<1", 6])
    assert pick["properties"] == [{"IC50": "<1"}, {"IC50": 9000}]
    db.cluster(name)
    with db.store.open_transaction() as session:
        aggregates = fetch_property_aggregates(session, get_clustering(session, name).clustering_id, "IC50")
    (overall,) = [aggregate for aggregate in aggregates if aggregate.cluster_id is None]
    assert (overall.number_count, overall.quantiles[::2]) == (4, [1, 253, 800])


def test_numeric_value_is_the_median_of_the_latest_source(db, name, tmp_path):
    generator = random.Random(2)
    numbers_by_cell = {"1": 1, "2.5": 2.5, "40": 40, "<3": 3, ">100": 100, "n.d.": None}
    expected = {}
    for file_number in range(4):
        rows = [(f"c{generator.randrange(60)}", generator.choice([*numbers_by_cell, ""])) for _ in range(60)]
        path = tmp_path / f"{file_number}.csv"
        path.write_text("id,smiles,IC50\n" + "".join(f"{compound},CCCO,{cell}\n" for compound, cell in rows))
        db.import_files(path, library=name, threads=1)
        for compound, _ in rows:
            cells = [cell for other, cell in rows if other == compound and cell]
            numbers = [numbers_by_cell[cell] for cell in cells if cell != "n.d."]
            expected[compound] = statistics.median(numbers) if numbers else None if cells else expected.get(compound)
    for expression in "molclust.numeric_value(compound_key, 'IC50')", build_numeric_value_sql("c", "'IC50'"):
        rows = db.sql(f"SELECT compound, {expression} AS value FROM molclust.compounds c WHERE library = %s", [name])
        assert dict(rows.iter_rows()) == expected
