"""Writing and reading the names and notes of clusters."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from psycopg import errors

from molclustdb.db.session import Session, get_server_message
from molclustdb.errors import NotFoundError, UsageError


class Annotation(NamedTuple):
    """A row of the view `annotations`, without its clustering."""

    cluster_id: int
    name: str | None
    note: str | None
    author: str
    updated_at: datetime
    annotated_cluster_id: int
    status: str


class ClusterLabel(NamedTuple):
    """The `name` that the view `clusters` shows, and a `note` with all other text of the cluster's annotations."""

    name: str | None
    note: str | None


def insert_annotation(session: Session, clustering: str, cluster_id: int, name: str | None, note: str | None) -> None:
    """Call `molclust.annotate_cluster`, and raise its argument errors as `NotFoundError` or `UsageError`."""
    try:
        session.execute(
            "SELECT molclust.annotate_cluster(%(clustering)s, %(cluster_id)s, %(name)s, %(note)s)",
            clustering=clustering,
            cluster_id=cluster_id,
            name=name,
            note=note,
        )
    except (errors.UndefinedObject, errors.InvalidParameterValue) as error:
        error_class = NotFoundError if isinstance(error, errors.UndefinedObject) else UsageError
        raise error_class(f"{get_server_message(error)}. {error.diag.message_hint or ''}".strip()) from error


def fetch_annotations(session: Session, clustering: str) -> list[Annotation]:
    """Return the annotations of `clustering` by cluster: its own first, and then the inherited ones, latest first."""
    return session.fetch_all_as(
        Annotation,
        f"""SELECT {", ".join(Annotation._fields)} FROM molclust.annotations WHERE clustering = %(clustering)s
            ORDER BY cluster_id, status = 'merged', updated_at DESC, annotated_cluster_id""",
        clustering=clustering,
    )


def fetch_cluster_labels(session: Session, clustering: str) -> dict[int, ClusterLabel]:
    """Return the label of each annotated cluster of `clustering`, by cluster id. Retired clusters are included."""
    annotations_by_id = defaultdict(list)
    for annotation in fetch_annotations(session, clustering):
        annotations_by_id[annotation.cluster_id].append(annotation)
    return {
        cluster_id: ClusterLabel(
            name=next((annotation.name for annotation in annotations if annotation.name), None),
            note="\n".join(filter(None, map(_format_note, annotations))) or None,
        )
        for cluster_id, annotations in annotations_by_id.items()
    }


def fetch_selection_labels(session: Session, kind: str, name: str) -> dict[int, ClusterLabel]:
    """Return the current labels of the clusters of the pick or split `name`, by the ids that it stores."""
    selection = session.fetch_one(
        """SELECT selection_id, clustering, clustering_id FROM molclust.selection s JOIN molclust.run USING (run_id)
           WHERE (s.kind, s.name) = (%(kind)s, %(name)s)""",
        kind=kind,
        name=name,
    )
    labels = fetch_cluster_labels(session, selection.clustering) if selection else {}
    if not labels:
        return {}
    rows = session.fetch_all(
        """SELECT cluster_id, coalesce(molclust.find_successor(%(clustering_id)s, cluster_id), cluster_id) AS current_id
           FROM molclust.selected WHERE selection_id = %(selection_id)s GROUP BY cluster_id""",
        clustering_id=selection.clustering_id,
        selection_id=selection.selection_id,
    )
    return {cluster_id: labels[current_id] for cluster_id, current_id in rows if current_id in labels}


def _format_note(annotation: Annotation) -> str | None:
    if annotation.status != "merged":
        return annotation.note
    name = f" ({annotation.name})" if annotation.name else ""
    return f"Includes cluster {annotation.annotated_cluster_id}{name}" + (
        f": {annotation.note}" if annotation.note else "."
    )
