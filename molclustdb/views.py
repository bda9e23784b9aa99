"""A SQLAlchemy `Table` for each public view, to select from and to join with your own tables.

    from sqlalchemy import select
    from molclustdb.views import members

    query = select(members.c.cluster_id, assays.c.ic50).join_from(members, assays, members.c.compound == assays.c.id)

The views are read-only, and molclustdb creates them: do not call `metadata.create_all` or `metadata.drop_all`.
"""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, MetaData, Table, Text

from molclustdb.config.computed_properties import DESCRIPTORS, IDENTIFIERS
from molclustdb.db import tables

metadata = MetaData(schema=tables.metadata.schema)


def _copy_columns(table: Table, *names: str) -> list[Column[Any]]:
    """Return new columns with the `names` and types that they have in the private `table`."""
    return [Column(name, table.c[name].type) for name in names]


def _make_text_columns(*names: str) -> list[Column[Any]]:
    return [Column(name, Text) for name in names]


# Compounds

compounds = Table(
    "compounds",
    metadata,
    *_make_text_columns("library", "compound"),
    *_copy_columns(tables.compound, "smiles", "parent_smiles", "properties", "heavy_atoms"),
    *_copy_columns(tables.compound, "is_peptide", "is_inorganic", "is_mixture", "registered_at", "compound_key"),
)

records = Table(
    "records",
    metadata,
    *_make_text_columns("library", "compound", "source"),
    *_copy_columns(tables.record, "record", "properties", "load_number"),
)

rejects = Table(
    "rejects",
    metadata,
    *_make_text_columns("library", "source"),
    *_copy_columns(tables.reject, "record"),
    Column("compound", Text),
    *_copy_columns(tables.reject, "text", "reason", "rejected_at"),
)

fingerprint_failures = Table(
    "fingerprint_failures",
    metadata,
    *_make_text_columns("library", "compound", "smiles", "fingerprint"),
    *_copy_columns(tables.recipe, "bits", "as_drawn", "software"),
    *_copy_columns(tables.fingerprint_failure, "reason", "attempts", "last_attempt_at", "next_attempt_at"),
)

# Computed properties

computed_properties = Table(
    "computed_properties",
    metadata,
    Column("library", Text),
    *_copy_columns(tables.computed_set, "name", "software", "computed_at"),
)

identifiers = Table(
    "identifiers",
    metadata,
    *_make_text_columns("library", "compound"),
    *_copy_columns(tables.identifier, *IDENTIFIERS.public_columns, "error", "compound_key"),
)

descriptors = Table(
    "descriptors",
    metadata,
    *_make_text_columns("library", "compound"),
    *_copy_columns(tables.descriptor, *DESCRIPTORS.public_columns, "error", "compound_key"),
)

alerts = Table(
    "alerts",
    metadata,
    *_make_text_columns("library", "compound", "catalog", "alert"),
    *_copy_columns(tables.alert, "error", "compound_key"),
)

# Clusterings

clusters = Table(
    "clusters",
    metadata,
    Column("clustering", Text),
    *_copy_columns(tables.cluster, "cluster_id", "size"),
    *_make_text_columns("medoid_library", "medoid", "medoid_smiles"),
    *_copy_columns(tables.cluster, "isim", "subclusters"),
    Column("name", Text),
)

annotations = Table(
    "annotations",
    metadata,
    *_copy_columns(tables.annotation, "clustering", "cluster_id", "name", "note", "author"),
    Column("updated_at", tables.TIMESTAMPTZ),
    Column("annotated_cluster_id", BigInteger),
    Column("status", Text),
)

annotation_history = Table(
    "annotation_history",
    metadata,
    *_copy_columns(tables.annotation, "clustering", "cluster_id", "name", "note", "author", "created_at"),
    *_copy_columns(tables.annotation, "annotation_id"),
    Column("is_dropped", Boolean),
)

members = Table(
    "members",
    metadata,
    Column("clustering", Text),
    *_copy_columns(tables.member, "cluster_id", "subcluster_id"),
    *_make_text_columns("library", "compound"),
    *_copy_columns(tables.compound, "smiles", "properties"),
    Column("similarity_to_medoid", Double),
    Column("is_medoid", Boolean),
    *_make_text_columns("centre_library", "centre"),
    Column("similarity_to_centre", Double),
    Column("is_centre", Boolean),
    *_copy_columns(tables.member, "is_false_singleton", "compound_key"),
)

runs = Table(
    "runs",
    metadata,
    Column("clustering", Text),
    *_copy_columns(tables.run, "run_id", "kind", "status", "similarity", "settings", "compounds", "clusters"),
    *_copy_columns(
        tables.run, "singletons", "started_at", "finished_at", "error", "added", "removed", "moved", "drift"
    ),
    Column("is_current", Boolean),
)

lineage = Table(
    "lineage",
    metadata,
    Column("clustering", Text),
    *_copy_columns(tables.flow, "run_id", "old_cluster_id", "new_cluster_id", "shared", "event"),
)

chemotypes = Table(
    "chemotypes",
    metadata,
    Column("clustering", Text),
    *_copy_columns(tables.cluster, "cluster_id", "size"),
    *_copy_columns(tables.chemotype, "examined", "scaffolds", "top_scaffold", "top_scaffold_members"),
    *_copy_columns(tables.chemotype, "substructure", "substructure_atoms", "substructure_members", "timed_out"),
)

enrichment = Table(
    "enrichment",
    metadata,
    Column("clustering", Text),
    *_copy_columns(tables.triage, "name", "run_id"),
    *_copy_columns(tables.triage_cluster, "cluster_id", "tested", "actives"),
    Column("hit_rate", Double),
    *_copy_columns(tables.triage_cluster, "odds_ratio", "p_value", "q_value", "rank"),
    Column("is_current", Boolean),
    *_copy_columns(tables.triage, "active_condition", "where_condition", "created_at"),
)

# Selections


def _make_selection_columns() -> list[Column[Any]]:
    return [
        *_make_text_columns("library", "compound", "smiles"),
        *_copy_columns(tables.selection, "clustering", "run_id"),
        *_copy_columns(tables.selected, "cluster_id"),
        *_copy_columns(tables.compound, "properties", "compound_key"),
    ]


picks = Table(
    "picks",
    metadata,
    Column("pick", Text),
    *_copy_columns(tables.selected, "rank"),
    Column("reason", Text),
    *_make_selection_columns(),
    Column("similarity", Double),
)

splits = Table(
    "splits",
    metadata,
    *_make_text_columns("split", "part"),
    *_make_selection_columns(),
    Column("similarity_to_train", Double),
)

# Saved searches

searches = Table(
    "searches",
    metadata,
    *_make_text_columns("search", "kind", "query", "status"),
    *_copy_columns(tables.search, "libraries"),
    Column("hits", BigInteger),
    *_copy_columns(tables.search, "error", "min_similarity", "top", "fingerprint", "bits", "level", "as_drawn"),
    *_copy_columns(tables.search, "use_chirality", "timeout", "author", "created_at", "searched_at"),
)

search_hits = Table(
    "search_hits",
    metadata,
    *_make_text_columns("search", "library", "compound", "smiles"),
    Column("similarity", Double),
    Column("match", Text),
    Column("compound_key", BigInteger),
)

# Scheduling and monitoring

schedules = Table(
    "schedules",
    metadata,
    *_make_text_columns("clustering", "cron"),
    Column("after", BigInteger),
    *_copy_columns(tables.schedule, "refresh_cron", "timezone", "next_update_at", "next_refresh_at"),
)

requests = Table(
    "requests",
    metadata,
    Column("clustering", Text),
    *_copy_columns(
        tables.request, "request_id", "kind", "requested_at", "attempts", "started_at", "not_before", "error"
    ),
)

backlog = Table(
    "backlog",
    metadata,
    Column("library", Text),
    Column("queued", BigInteger),
    Column("oldest_at", tables.TIMESTAMPTZ),
)

links = Table(
    "links",
    metadata,
    *_make_text_columns("library", "query"),
    Column("changed_at", tables.TIMESTAMPTZ),
    Column("error", Text),
)

workers = Table("workers", metadata, *_make_text_columns("host", "role"), Column("backend_pid", Integer))

schema_version = Table("schema_version", metadata, *_make_text_columns("revision", "digest", "release"))
