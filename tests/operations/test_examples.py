import pytest

from molclustdb.errors import ConflictError
from molclustdb.operations.admin.examples import copy_example_files


def test_example_files_never_replace_other_content(tmp_path):
    (tmp_path / "screen_results.csv").write_text("mine")
    with pytest.raises(ConflictError, match="has other content"):
        copy_example_files(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    (tmp_path / "screen_results.csv").unlink()
    assert copy_example_files(tmp_path) == copy_example_files(tmp_path)
    assert len((tmp_path / "screen.smi").read_text().splitlines()) == 1017
