"""Tests of reading directories, zip archives and tar archives."""

import gzip
import shutil

import pytest
from rdkit import Chem

from molclustdb.errors import InputError
from molclustdb.formats.column_selection import ColumnRequest
from molclustdb.formats.detection import derive_library_name, open_record_source, open_record_sources

MOLBLOCK = Chem.MolToMolBlock(Chem.MolFromSmiles("CCO"))


def write_container(tmp_path, contents_by_path, archive_format=None):
    directory = tmp_path / "set"
    for relative_path, content in contents_by_path.items():
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (directory / relative_path).write_bytes(content.encode() if isinstance(content, str) else content)
    return shutil.make_archive(directory, archive_format, directory) if archive_format else directory


def read_sources(path, **options):
    """Return the ids by source name without the container's, and all notes."""
    ids_by_name, notes = {}, []
    for source in open_record_sources(path, ColumnRequest(**options)):
        ids_by_name[source.name.partition("/")[2]] = [record.compound_id for record in source.records]
        notes += source.notes
    return ids_by_name, "\n".join(notes)


@pytest.mark.parametrize("archive_format", [None, "zip", "tar", "gztar", "xztar"])
def test_each_member_is_read_or_reported(tmp_path, archive_format):
    contents = {
        "part10.smi.gz": gzip.compress(b"CCO c\n", mtime=0),
        "part2.csv": "id,smiles\na,CCO\nb,CCN\n",
        "sub/more.sdf": f"d{MOLBLOCK}$$$$\ne{MOLBLOCK}$$$$\n",
        "sub/f.mol": MOLBLOCK,
        "g.mol.gz": gzip.compress(MOLBLOCK.encode()),
        "README.txt": "These are the compounds of March.\n",
        "coa.pdf": "%PDF-1.7",
        "pose.xyz": "1\n\nC 0.0 0.0 0.0\n",
        ".DS_Store": "CCO hidden\n",
        "__MACOSX/part2.csv": "CCO hidden\n",
    }
    path = write_container(tmp_path, contents, archive_format)
    ids_by_name, notes = read_sources(path)
    assert list(ids_by_name.items()) == [
        ("", ["g", "f"]),
        ("part2.csv", ["a", "b"]),
        ("part10.smi.gz", ["c"]),
        ("sub/more.sdf", ["d", "e"]),
    ]
    assert all(text in notes for text in ("read 5 of 8", "README.txt", "coa.pdf is a PDF", "pose.xyz is an XYZ"))
    assert derive_library_name(path) == "set"
    with open_record_source(path) as source:
        notations = list(map(source.get_notation, source.records))
    assert notations == 2 * ["molblock"] + 3 * ["smiles"] + 2 * ["molblock"]


@pytest.mark.parametrize(
    ("contents", "expected_ids"),
    [
        ({"1.mol": "a" + MOLBLOCK, "2.mol": "b" + MOLBLOCK}, ["a", "b"]),
        ({"a.mol": "ligand" + MOLBLOCK, "b.mol": "ligand" + MOLBLOCK}, ["a", "b"]),
        ({"a/ligand.sdf": MOLBLOCK, "b/ligand.sdf": MOLBLOCK}, ["a/ligand", "b/ligand"]),
        ({"1.sdf": MOLBLOCK + "> <ID>\na\n\n$$$$\n", "2.sdf": MOLBLOCK + "> <ID>\nb\n\n$$$$\n"}, ["a", "b"]),
    ],
)
def test_molfiles_get_distinct_ids(tmp_path, contents, expected_ids):
    assert read_sources(write_container(tmp_path, contents))[0] == {"": expected_ids}


@pytest.mark.parametrize(
    ("content", "message"),
    [(gzip.compress(b"CCO b\n", mtime=0)[:-5], "truncated"), ("id,a_smiles,b_smiles\n1,CC,CCC\n", "several columns")],
)
def test_unreadable_file_of_compounds_fails_the_container(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_sources(write_container(tmp_path, {"a.smi": "CCO a\n", "b.csv.gz": content}))


def test_members_of_one_format_are_concatenated_for_queries(tmp_path, monkeypatch):
    write_container(tmp_path, {"a.smi": "CCO a\nCCN b\n", "c.csv": "id,smiles\nc,CCC\n"}, "zip")
    monkeypatch.setenv("HOME", str(tmp_path))
    with open_record_source("~/set.zip") as source:
        assert [record[:2] for record in source.records] == [(1, "a"), (2, "b"), (3, "c")]
