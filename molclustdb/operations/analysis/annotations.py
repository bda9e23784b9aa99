"""The `annotate` operation: give a cluster a name or a note."""

from dataclasses import dataclass

from molclustdb.config.validation import MAX_CLUSTER_ID, check_integer
from molclustdb.db.queries.annotations import Annotation, fetch_annotations, insert_annotation
from molclustdb.db.queries.clusterings import get_clustering
from molclustdb.db.store import Store
from molclustdb.errors import UsageError
from molclustdb.parameter_names import format_parameter
from molclustdb.results.table import Result, Table


@dataclass(frozen=True)
class AnnotationResult(Result):
    """The `name` and `note` that `cluster_id` now has. `annotations` also has those that merged clusters brought."""

    clustering: str
    cluster_id: int
    name: str | None
    note: str | None
    annotations: Table

    def __str__(self) -> str:
        verb = "Annotated" if self.name or self.note else "Cleared the annotation of"
        heading = f"{verb} cluster {self.cluster_id} of {self.clustering}."
        return f"{heading}\n{self.annotations}" if self.annotations else heading


def annotate_cluster(
    store: Store, clustering: str, cluster_id: int, *, name: str | None = None, note: str | None = None
) -> AnnotationResult:
    """Set the `name` or the `note` of a cluster. None leaves a value unchanged, and empty text clears it."""
    cluster_id = check_integer("cluster_id", cluster_id, 1, MAX_CLUSTER_ID)
    if name is None and note is None:
        raise UsageError(f"Pass {format_parameter('name')}, {format_parameter('note')} or both.")
    for parameter, text in (("name", name), ("note", note)):
        if text and ("\0" in text or text.encode(errors="replace").decode() != text):
            raise UsageError(
                f"{format_parameter(parameter)} contains a NUL character or invalid Unicode. Check its encoding."
            )
    with store.open_transaction() as session:
        get_clustering(session, clustering)  # its error suggests similar names
        insert_annotation(session, clustering, cluster_id, name, note)
        annotations = fetch_annotations(session, clustering)
    own = next((row for row in annotations if row.annotated_cluster_id == cluster_id), None)
    current_id = own.cluster_id if own else cluster_id
    rows = Table(Annotation._fields, (row for row in annotations if row.cluster_id == current_id))
    return AnnotationResult(clustering, cluster_id, own.name if own else None, own.note if own else None, rows)
