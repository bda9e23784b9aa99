"""The `examples` command: copy the example files of the documentation, which RDKit installs."""

from dataclasses import dataclass
from pathlib import Path

from molclustdb.errors import ConflictError, InputError
from molclustdb.formats.output_files import OutputFile, write_atomically
from molclustdb.formats.paths import expand_home_directory
from molclustdb.results.table import Result

# The paths are relative to RDKit's Contrib directory. The data are ChEMBL's assay CHEMBL2321810 (CC BY-SA 3.0).
SOURCE_PATHS_BY_NAME = {
    "screen.smi": "FreeWilson/data/CHEMBL2321810.smi",
    "screen_results.csv": "FreeWilson/data/CHEMBL2321810_act.csv",
}


@dataclass(frozen=True)
class ExampleFiles(Result):
    """The `paths` of the example files."""

    paths: list[str]

    def __str__(self) -> str:
        return f"Wrote {' and '.join(self.paths)}, from the ChEMBL assay CHEMBL2321810 (CC BY-SA 3.0)."


def copy_example_files(output_directory: str | Path) -> ExampleFiles:
    """Copy the example files to `output_directory`. Write nothing if it has another file with one of their names."""
    from rdkit import RDConfig

    contents_by_path = {}
    for name, relative_path in SOURCE_PATHS_BY_NAME.items():
        source_path, path = Path(RDConfig.RDContribDir, relative_path), expand_home_directory(output_directory) / name
        if not source_path.is_file():
            raise InputError(f"This RDKit installation lacks {source_path}. Install RDKit with pip.")
        contents_by_path[path] = source_path.read_bytes()
        if path.exists() and not (path.is_file() and path.read_bytes() == contents_by_path[path]):
            raise ConflictError(f"{path} exists and has other content. Choose another directory.")
    for path, content in contents_by_path.items():
        with write_atomically(OutputFile(path, path.suffix[1:], None)) as file:
            file.write(content)
    return ExampleFiles(list(map(str, contents_by_path)))
