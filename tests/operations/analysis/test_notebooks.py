"""The display of results in a notebook, and their conversion to DataFrames."""

import base64
import io
import re
from xml.etree import ElementTree

import pandas as pd
import polars as pl
import pytest
from PIL import Image

from molclustdb.errors import NotFoundError, UsageError
from molclustdb.results.table import Table


def extract_svg(html):
    return ElementTree.fromstring(base64.b64decode(re.search(r"base64,([^\"]+)", html)[1]))


def count_structures(svg):
    return len(svg.findall(".//*[@stroke-linecap='round']"))


def test_results_display_and_convert(built_db):
    tables = built_db.clusters("lib"), built_db.members("lib", 1), built_db.picks("plate")
    hits = built_db.search("c1ccccc1O", library="lib", top=5)
    for result in *tables, hits:
        assert count_structures(extract_svg(result._repr_html_())) == min(24, len(result.to_table())) > 0
    assert "<table>" in built_db.runs("lib")._repr_html_()
    for result in *tables, hits, built_db.runs("lib"), built_db.cluster("lib"), built_db.tune("lib"):
        table = result.to_table()
        for frame in result.to_pandas(), result.to_polars():
            assert (list(frame.columns), len(frame)) == (table.columns, len(table))
            assert list(frame[table.columns[0]]) == table.column(table.columns[0])
    assert pd.DataFrame(tables[0]).shape == pl.DataFrame(tables[0]).shape == (len(tables[0]), len(tables[0].columns))


def test_numbers_mixed_with_text_are_preserved():
    table = Table(["properties"], [[{"IC50": 3}], [{"IC50": ">10000"}], [{}]])
    assert table.spread().to_polars()["IC50"].to_list() == ["3", ">10000", None]
    assert table.spread().to_pandas()["IC50"].tolist() == [3, ">10000", None]
    assert table.to_polars().unnest("properties")["IC50"].to_list() == ["3", ">10000", None]


def test_values_are_escaped():
    table = Table(["compound", "smiles"], [["<b>&\x1b[2J", "CCO"], ["bad", "C1C"]])
    html = table._repr_html_()
    assert "<b>" not in html and "\x1b" not in html + str(table)
    assert {"<b>&\\x1b[2J", "the SMILES has an unclosed ring"} <= set(extract_svg(html).itertext())
    with pytest.raises(NotFoundError, match="compound, smiles"):
        table.grid(legend=["size"])


def test_figures_save_as_svg_and_png(built_db, tmp_path):
    report = built_db.report("lib", out=tmp_path / "a.html", property="potency", structures=0)
    assert report.figures.keys() == {"sizes", "ranks", "medoids", "violins", "property", "property_by_size"}
    assert report.to_polars()["compounds"].to_list() == [report.compounds]
    assert "a.html" in report._repr_html_()
    grid = built_db.members("lib", 1).grid(6, legend=["compound", "potency"])
    for figure in grid, *report.figures.values(), *built_db.tune("lib").figures.values():
        assert ElementTree.parse(figure.save(tmp_path / "a.svg")).getroot().get("width") == str(figure.width)
        image = Image.open(io.BytesIO(figure.save(tmp_path / "a.png", scale=1).read_bytes()))
        assert image.size == (figure.width, figure.height) and image.convert("L").getextrema()[0] < 120
    with pytest.raises(UsageError, match=r"\.svg or \.png"):
        grid.save(tmp_path / "a.jpg")


@pytest.mark.parametrize("options", [{"count": 0}, {"columns": 0}, {"columns": "4"}, {"legend": 7}])
def test_invalid_grid_arguments_are_named(options):
    with pytest.raises(UsageError, match=f"`{next(iter(options))}` must be"):
        Table(["smiles"], [["CCO"]]).grid(**options)
