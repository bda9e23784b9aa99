import openpyxl
import pandas as pd
import pytest
from rdkit import Chem

import molclustdb
from molclustdb.config.plates import list_wells
from molclustdb.errors import UsageError
from tests.conftest import create_temporary_database


@pytest.fixture(scope="module")
def picked_db(server_url, template_database):
    """A connection with the pick `hits` of 100 compounds, which have a property `well`, and the pick `few`."""
    smiles = ["C" * (index % 10 + 1) + "N" + "C" * (index // 10) + "CO" for index in range(99)] + ["C" * 300]
    frame = pd.DataFrame({"id": [f"M{index}" for index in range(100)], "smiles": smiles, "well": "P24"})
    with create_temporary_database(server_url, template_database) as url, molclustdb.connect(url) as db:
        db.register(frame, library="lib", threads=1)
        db.pick("hits", library="lib", count=100)
        db.pick("few", library="lib", count=3, where="compound IN ('M1', 'M50', 'M99')")
        yield db


@pytest.mark.parametrize(("well_count", "last_well"), [(96, "H12"), (384, "P24"), (1536, "AF48")])
def test_wells_cover_the_plate(well_count, last_well):
    wells = list_wells(well_count)
    assert (len(set(wells)), wells[:2], wells[-1]) == (well_count, ["A01", "A02"], last_well)


@pytest.mark.parametrize("extension", ["csv", "parquet", "sdf"])
def test_pick_fills_plates_in_rank_order(picked_db, tmp_path, extension):
    path = tmp_path / f"plates.{extension}"
    assert picked_db.export(path, pick="hits", plate=96, threads=1).plates == 2
    if extension == "sdf":
        frame = pd.DataFrame(molecule.GetPropsAsDict() for molecule in Chem.SDMolSupplier(str(path)))
    else:
        frame = pd.read_csv(path) if extension == "csv" else pd.read_parquet(path)
    assert list(frame.compound) == picked_db.picks("hits")["compound"]
    positions = list(zip(frame.plate, frame.well, strict=True))
    assert positions[11:13] + positions[95:97] == [(1, "A12"), (1, "B01"), (1, "H12"), (2, "A01")]
    assert set(frame["property:well"]) == {"P24"}


def test_workbook_has_a_drawing_in_each_row(picked_db, tmp_path):
    picked_db.export(tmp_path / "plate.xlsx", pick="few", plate=384, threads=1)
    sheet = openpyxl.load_workbook(tmp_path / "plate.xlsx").active
    header, *rows = sheet.values
    assert header[:5] == ("compound", "drawing", "smiles", "plate", "well")
    assert [row[4] for row in rows] == ["A01", "A02", "A03"]
    assert [row[1] for row in rows if row[0] == "M99"] == ["too large to draw (300 atoms)"]
    anchors = [(image.anchor._from.row, image.anchor.to.row, image.anchor.to.col) for image in sheet._images]
    assert anchors == [(index, index, 1) for index, row in enumerate(rows, 1) if row[0] != "M99"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.csv", {"pick": "hits", "plate": 100}, "96, 384 or 1536, got 100"),
        ("a.csv", {"library": "lib", "plate": 96}, "requires"),
        ("a.fps", {"pick": "hits", "plate": 96}, "cannot hold wells"),
    ],
)
def test_invalid_plate_export_writes_nothing(picked_db, tmp_path, name, options, message):
    with pytest.raises(UsageError, match=message):
        picked_db.export(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())
