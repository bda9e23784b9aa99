"""What mypy reports on a user's program."""

import re
import subprocess
import sys

import pytest

CORRECT_PROGRAM = """
from pathlib import Path

import numpy as np

import molclustdb

with molclustdb.connect() as db:
    added_count: int = db.import_files(Path("a.smi"), library="a", replace=True).added
    moved_count: int | None = db.cluster("a", method="butina", similarity=0.3, reorder=True).moved
    db.cluster("b", **db.tune("a", sigmas=[3, 4]).recommended)
    hits = db.search("CCO", library="a", top=5)
    print(hits[0]["smiles"], hits["smiles"][0], hits[:3].spread().to_arrow(), len(hits.rejects))
    row_count: int = db.search(file="a.smi", library="a", out="hits.csv").rows
    db.members("a", 1).grid(12, legend=["compound"]).save("a.png")
    compounds = [row["compound"] for row in db.picks("plate")]
    labels = molclustdb.bitbirch(np.zeros((2, 8), np.uint8), 0.3, classic=True)
"""
# Each statement, and the code of the error that it must cause.
INCORRECT_STATEMENTS = {
    'db.cluster("a", simlarity=0.3)': "call-arg",
    'db.cluster("a", method="buttina")': "arg-type",
    'db.cluster("a").to_pandsa()': "attr-defined",
    'db.members("a")[:3].to_pandsa()': "attr-defined",
    'db.search("C", library="a").to_pandsa()': "attr-defined",
    'db.search("C", library="a", tpo=3)': "call-overload",
    'db.register("C", library="a", replace="false")': "arg-type",
    'db.clutser("a")': "attr-defined",
    "molclustdb.butina([], reordre=True)": "call-arg",
    "molclustdb.conect()": "attr-defined",
}


def test_mypy_flags_only_the_incorrect_statements(tmp_path):
    pytest.importorskip("mypy")
    header = ["import molclustdb", "db = molclustdb.connect()"]
    (tmp_path / "correct.py").write_text(CORRECT_PROGRAM)
    (tmp_path / "incorrect.py").write_text("\n".join([*header, *INCORRECT_STATEMENTS]))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "correct.py", "incorrect.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    expected = {
        ("incorrect.py", str(line_number), code)
        for line_number, code in enumerate(INCORRECT_STATEMENTS.values(), len(header) + 1)
    }
    assert set(re.findall(r"^(\S+):(\d+): error: .*\[([\w-]+)\]$", output, re.MULTILINE)) == expected, output
