"""The `demo` command: import, cluster, pick and report on the NCI compounds that RDKit installs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from molclustdb.db.queries.catalog import fetch_selection_names, fetch_source_names
from molclustdb.db.queries.clusterings import find_clustering
from molclustdb.db.queries.libraries import find_library
from molclustdb.db.session import Session
from molclustdb.db.store import Store
from molclustdb.errors import ConflictError, InputError
from molclustdb.operations.analysis.report import write_report
from molclustdb.operations.clustering.cluster import run_clustering
from molclustdb.operations.clustering.run_summary import RunSummary
from molclustdb.operations.compounds.import_files import import_files
from molclustdb.operations.compounds.import_summary import ImportSummary
from molclustdb.operations.selection.pick import pick_compounds
from molclustdb.parameter_names import format_parameter
from molclustdb.results.table import Result

DEMO_NAME = "nci"  # of the library and of the clustering
PICK_NAME = "nci_plate"
PICK_COUNT = 96


@dataclass(frozen=True)
class DemoResult(Result):
    """The results of the import, the clustering run and the report. `plate` is the name of the pick."""

    imported: ImportSummary
    run: RunSummary
    plate: str
    report: Any

    def __str__(self) -> str:
        pick_line = f"{self.plate}: {PICK_COUNT} picks, in molclust.picks."
        return f"{self.imported}\n\n{self.run}\n\n{pick_line}\n\n{self.report}"


def run_demo(store: Store, *, out: str | Path = "nci_report.html", overwrite: bool = False) -> DemoResult:
    """Create the library and clustering `nci` and the pick `nci_plate`, and write a report to `out`.

    Running the demo again reuses what it created.
    """
    input_path = _find_nci_file()
    with store.open_transaction(read_only=True, create=True) as session:
        _check_name_available(session, input_path)
        has_pick = PICK_NAME in fetch_selection_names(session, "pick")
    import_summary = import_files(store, input_path, library=DEMO_NAME)
    run_summary = run_clustering(store, DEMO_NAME)
    if not has_pick:
        pick_compounds(store, PICK_NAME, clustering=DEMO_NAME, count=PICK_COUNT)
    return DemoResult(
        import_summary, run_summary, PICK_NAME, write_report(store, DEMO_NAME, out=out, overwrite=overwrite)
    )


def _check_name_available(session: Session, input_path: Path) -> None:
    """Raise `ConflictError` if a library or clustering with the demo's name does not come from `input_path`."""
    existing_object = find_library(session, DEMO_NAME) or find_clustering(session, DEMO_NAME)
    if existing_object and input_path.name not in fetch_source_names(session, DEMO_NAME):
        raise ConflictError(
            f"The demo needs the name {DEMO_NAME}, which this database already uses. "
            f"Specify another database with {format_parameter('target')}."
        )


def _find_nci_file() -> Path:
    from rdkit import RDConfig

    path = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi")
    if not path.is_file():
        raise InputError(f"This RDKit installation lacks {path}. Install RDKit with pip, or import your own file.")
    return path
