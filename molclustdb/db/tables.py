"""The private tables, which are Alembic's `target_metadata`. The public views are defined in `sql/`.

To change a table, edit it here and generate a revision as `migrations/alembic.ini` describes.

Tables with a row for each compound have no foreign keys, because those make a bulk load several times slower.
Their rows are written only under the lock of their library or clustering, and `verify` checks them.
Every table has a primary key, which logical replication needs.
"""

from typing import Any

from sqlalchemy import (
    DDL,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    Double,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    UniqueConstraint,
    event,
    func,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, BIT, JSONB

from molclustdb.config.computed_properties import ALERTS, DESCRIPTORS, IDENTIFIERS, PropertySet

metadata = MetaData(schema="molclust")
TIMESTAMPTZ = DateTime(timezone=True)


def _make_identity(name: str, sql_type: Any = Integer) -> Column[Any]:
    """Return a generated primary key column."""
    return Column(name, sql_type, Identity(), primary_key=True)


def _make_required(name: str, sql_type: Any, default: str | None = None, **options: Any) -> Column[Any]:
    """Return a NOT NULL column. `default` is a SQL expression."""
    return Column(name, sql_type, nullable=False, server_default=None if default is None else text(default), **options)


def _make_timestamp(name: str) -> Column[Any]:
    """Return a NOT NULL timestamp column that defaults to the time of the transaction."""
    return Column(name, TIMESTAMPTZ, nullable=False, server_default=func.now())


def _make_foreign_key(table: str, ondelete: str | None = "CASCADE", primary_key: bool = False) -> Column[Any]:
    """Return the NOT NULL column `<table>_id`, which references the primary key of `table`."""
    reference = ForeignKey(f"{table}.{table}_id", ondelete=ondelete)
    return Column(f"{table}_id", Integer, reference, nullable=False, primary_key=primary_key)


# Compounds

# A fingerprint type, with the software that computed it.
recipe = Table(
    "recipe",
    metadata,
    _make_identity("recipe_id"),
    _make_required("kind", Text),
    _make_required("bits", Integer),
    _make_required("as_drawn", Boolean),
    _make_required("software", Text),
    # A hash of the fingerprints of fixed molecules. Software versions with equal hashes are compatible.
    _make_required("probes", Text),
    _make_timestamp("created_at"),
    # The digest of the installation that last computed `probes`, followed by `probes`. It saves starting RDKit.
    Column("installation", Text),
    UniqueConstraint("kind", "bits", "as_drawn", "probes"),
)

# A writer of compounds locks the library's row first, so serials and revisions increase in commit order.
library = Table(
    "library",
    metadata,
    _make_identity("library_id"),
    _make_required("name", Text, unique=True),
    _make_foreign_key("recipe", ondelete=None),
    _make_required("last_serial", BigInteger, "0"),
    _make_required("revision", BigInteger, "0"),
    Column("link_query", Text),
    Column("link_synced_at", TIMESTAMPTZ),
    Column("link_error", Text),
    _make_timestamp("created_at"),
)

# A file or other input from which a library received records.
source = Table(
    "source",
    metadata,
    _make_identity("source_id"),
    _make_foreign_key("library"),
    _make_required("name", Text),
    Index("source_library", "library_id", "name"),
)

# Each path and content with which a source was imported from a regular file.
source_file = Table(
    "source_file",
    metadata,
    _make_identity("source_file_id"),
    _make_foreign_key("source"),
    _make_required("path", Text),
    _make_required("digest", LargeBinary),  # SHA-256
    Index("source_file_source", "source_id"),
)

# One version of a compound. Its key is library_id * 2^40 + serial, and serials have no gaps.
compound = Table(
    "compound",
    metadata,
    _make_required("compound_key", BigInteger, primary_key=True, autoincrement=False),
    _make_timestamp("registered_at"),
    Column("record", BigInteger),  # with source_id: its only source record; null if they are in the table `record`
    Column("source_id", Integer),
    _make_required("library_id", Integer),
    Column("heavy_atoms", Integer),
    Column("is_peptide", Boolean),
    Column("is_inorganic", Boolean),
    Column("is_mixture", Boolean),
    _make_required("name", Text(collation="C")),
    Column("smiles", Text),
    Column("parent_smiles", Text),  # null if it equals `smiles`
    _make_required("properties", JSONB),
    Column("withdrawn_revision", BigInteger),
    Column("withdrawn_at", TIMESTAMPTZ),
    CheckConstraint("compound_key >> 40 = library_id", name="compound_key_in_library"),
    # Allows one current version of each id. Withdrawn versions are indexed too, because runs still show them.
    Index(
        "compound_name",
        "name",
        "library_id",
        # The line breaks are those that PostgreSQL prints, because Alembic compares the expression as text.
        text("(\nCASE\n WHEN withdrawn_revision IS NULL THEN 0\n ELSE compound_key\nEND)"),
        unique=True,
    ),
    Index(
        "compound_withdrawn",
        "library_id",
        "withdrawn_revision",
        postgresql_where=text("withdrawn_revision IS NOT NULL"),
    ),
)

# The source records of the compounds that do not store theirs in `compound`.
record = Table(
    "record",
    metadata,
    _make_identity("record_id", BigInteger),
    _make_required("compound_key", BigInteger),
    _make_required("record", BigInteger),
    _make_required("source_id", Integer),
    _make_required("properties", JSONB),
    # Orders the imports and registrations of one compound. The rows that the latest one gave have the highest number.
    _make_required("load_number", Integer),
    Index("record_compound", "compound_key"),
)

reject = Table(
    "reject",
    metadata,
    _make_identity("reject_id", BigInteger),
    _make_foreign_key("source"),
    _make_required("record", BigInteger),
    Column("name", Text),
    Column("text", Text),
    _make_required("reason", Text),
    _make_timestamp("rejected_at"),
    Index("reject_source", "source_id", "record"),
)

fingerprint = Table(
    "fingerprint",
    metadata,
    _make_required("compound_key", BigInteger, primary_key=True),
    _make_required("recipe_id", Integer, primary_key=True),
    _make_required("digest", Integer),  # a hash of `bits`, to look up identical fingerprints
    _make_required("popcount", Integer),
    _make_required("bits", BIT(varying=True)),  # whole bytes, as in RDKit's binary text and FPS
    Index("fingerprint_digest", "digest"),
)

# A fingerprint that could not be computed, and is stored empty until a retry succeeds.
fingerprint_failure = Table(
    "fingerprint_failure",
    metadata,
    _make_required("compound_key", BigInteger, primary_key=True),
    _make_required("recipe_id", Integer, primary_key=True),
    _make_foreign_key("library"),
    _make_required("reason", Text),
    _make_required("attempts", Integer, "1"),
    _make_timestamp("last_attempt_at"),
    _make_timestamp("next_attempt_at"),
    Column("repaired_after_run", BigInteger),  # the runs up to this id used the empty fingerprint
)

# Every current compound of the library up to `through_serial` has a fingerprint of the recipe.
coverage = Table(
    "coverage",
    metadata,
    _make_foreign_key("library", primary_key=True),
    _make_foreign_key("recipe", ondelete=None, primary_key=True),
    _make_required("through_serial", BigInteger),
)

# Registrations and withdrawals from SQL clients that have not been applied yet.
queued = Table(
    "queued",
    metadata,
    _make_identity("queued_id", BigInteger),
    _make_required("library", Text),
    _make_required("action", Text),
    _make_required("name", Text),
    Column("smiles", Text),
    _make_required("properties", JSONB, "'{}'"),
    _make_timestamp("queued_at"),
    CheckConstraint("action IN ('register', 'replace', 'withdraw', 'set_properties')", name="queued_action"),
    Index("queued_library", "library", "queued_id"),
)

# Exact search

# The serial number up to which `skeleton_bucket` has the library's skeleton hashes, and their definition.
skeleton_index = Table(
    "skeleton_index",
    metadata,
    _make_foreign_key("library", primary_key=True),
    _make_required("version", Text),
    _make_required("through_serial", BigInteger),
)

# The compound versions of one write whose skeleton hashes have the same low bits.
skeleton_bucket = Table(
    "skeleton_bucket",
    metadata,
    _make_foreign_key("library", primary_key=True),
    _make_required("bucket", Integer, primary_key=True),
    _make_required("first_serial", BigInteger, primary_key=True),
    _make_required("entries", LargeBinary),  # pairs of little-endian uint32: a hash, and serial - first_serial
)
# Hashes do not compress. `Column` has no argument for the storage mode.
event.listen(skeleton_bucket, "after_create", DDL("ALTER TABLE %(fullname)s ALTER COLUMN entries SET STORAGE EXTERNAL"))

# Computed properties

# Every version of a compound of the library has a row in the table of the set `name`.
computed_set = Table(
    "computed_set",
    metadata,
    _make_foreign_key("library", primary_key=True),
    _make_required("name", Text, primary_key=True),
    _make_required("software", Text),
    _make_required("probes", Text),  # a hash of the set's values for fixed molecules
    _make_timestamp("computed_at"),
)


def _make_property_table(property_set: PropertySet, *indexed_columns: str) -> Table:
    sql_types: dict[str, Any] = {
        "text": Text,
        "float8": Double,
        "int4": Integer,
        "int8": BigInteger,
        "bool": Boolean,
        "text[]": ARRAY(Text),
    }
    return Table(
        property_set.table,
        metadata,
        _make_required("compound_key", BigInteger, primary_key=True, autoincrement=False),
        *(Column(name, sql_types[type_name]) for name, type_name in property_set.column_types.items()),
        Column("error", Text),  # why some of the columns are null
        *(Index(f"{property_set.table}_{column}", column) for column in indexed_columns),
    )


identifier = _make_property_table(IDENTIFIERS, "inchikey", "parent_inchikey")
descriptor = _make_property_table(DESCRIPTORS)
alert = _make_property_table(ALERTS)

# Clusterings

clustering = Table(
    "clustering",
    metadata,
    _make_identity("clustering_id"),
    _make_required("name", Text, unique=True),
    Column("run_id", BigInteger),  # the current run, whose settings define the clustering
    Column("recipe_id", Integer, ForeignKey("recipe.recipe_id")),
    _make_required("last_cluster_id", BigInteger, "0"),
    _make_required("last_subcluster_id", BigInteger, "0"),
    _make_timestamp("created_at"),
)

# The last ids of dropped clusterings, so that a new clustering of the same name does not reuse ids.
dropped_clustering = Table(
    "dropped_clustering",
    metadata,
    _make_required("name", Text, primary_key=True),
    _make_required("last_cluster_id", BigInteger),
    _make_required("last_subcluster_id", BigInteger),
)

clustering_library = Table(
    "clustering_library",
    metadata,
    _make_foreign_key("clustering", primary_key=True),
    _make_foreign_key("library", ondelete=None, primary_key=True),
)

run = Table(
    "run",
    metadata,
    _make_identity("run_id", BigInteger),
    _make_foreign_key("clustering"),
    _make_required("kind", Text),
    _make_required("status", Text),
    _make_required("settings", JSONB),
    Column("recipe_id", Integer, ForeignKey("recipe.recipe_id")),
    Column("similarity", Double),
    Column("sigma", Double),
    Column("marks", JSONB),  # watermarks at the time of selection: {library_id: [last_serial, revision]}
    Column("checksum", BigInteger),  # of the selected compound keys
    Column("compounds", BigInteger),
    Column("clusters", BigInteger),
    Column("singletons", BigInteger),
    Column("added", BigInteger),
    Column("removed", BigInteger),
    Column("moved", BigInteger),
    Column("built_from", BigInteger),  # the compound count at the last build
    Column("drift", BigInteger),  # compounds added or removed since the last build or refresh
    _make_required("started_at", TIMESTAMPTZ),
    _make_required("finished_at", TIMESTAMPTZ),
    Column("error", Text),
    CheckConstraint("kind IN ('build', 'update', 'refresh', 'rollback')", name="run_kind"),
    CheckConstraint("status IN ('done', 'failed', 'pruned')", name="run_status"),
    Index("run_clustering", "clustering_id", "run_id"),
)


def _make_cluster_columns() -> list[Column[Any]]:
    return [
        _make_required("cluster_id", BigInteger, primary_key=True),
        _make_required("size", BigInteger),
        _make_required("medoid_key", BigInteger),
        _make_required("isim", Double),
        _make_required("subclusters", BigInteger),
        _make_required("since_run", BigInteger),
        _make_required("centroid", LargeBinary),  # new compounds are compared with it; for Butina, it is the centre
    ]


def _make_member_columns() -> list[Column[Any]]:
    return [
        _make_required("clustering_id", Integer),
        _make_required("compound_key", BigInteger),
        _make_required("cluster_id", BigInteger),
        _make_required("subcluster_id", BigInteger),
        _make_required("centre_key", BigInteger),
        _make_required("since_run", BigInteger),
        _make_required("is_false_singleton", Boolean),
    ]


# A run moves the rows that it changes to the `past_` tables, where they are valid for since_run <= run < until_run.
cluster = Table(
    "cluster", metadata, _make_required("clustering_id", Integer, primary_key=True), *_make_cluster_columns()
)

past_cluster = Table(
    "past_cluster",
    metadata,
    _make_required("clustering_id", Integer, primary_key=True),
    *_make_cluster_columns(),
    _make_required("until_run", BigInteger, primary_key=True),
)

member = Table(
    "member",
    metadata,
    *_make_member_columns(),
    PrimaryKeyConstraint("clustering_id", "compound_key"),
    Index("member_cluster", "clustering_id", "cluster_id"),
)

past_member = Table(
    "past_member",
    metadata,
    *_make_member_columns(),
    _make_required("until_run", BigInteger),
    PrimaryKeyConstraint("clustering_id", "until_run", "compound_key"),
)

# The rows of the view `lineage`: how many compounds a run moved from an old cluster to a new one.
flow = Table(
    "flow",
    metadata,
    _make_required("run_id", BigInteger),
    Column("old_cluster_id", BigInteger),
    Column("new_cluster_id", BigInteger),
    _make_required("shared", BigInteger),
    _make_required("event", Text),
    _make_identity("flow_id", BigInteger),
    Index("flow_run", "run_id"),
    Index("flow_retirement", "old_cluster_id", postgresql_where=text("event IN ('merged', 'retired')")),
)

# One call of `annotate`. Rows are only ever added. A null `name` or `note` is unchanged, and empty text is cleared.
annotation = Table(
    "annotation",
    metadata,
    _make_identity("annotation_id", BigInteger),
    Column("clustering_id", Integer, ForeignKey("clustering.clustering_id", ondelete="SET NULL")),
    _make_required("clustering", Text),
    _make_required("cluster_id", BigInteger),
    Column("name", Text),
    Column("note", Text),
    _make_required("author", Text),
    _make_timestamp("created_at"),
    Index("annotation_cluster", "clustering_id", "cluster_id"),
)

# A cluster's scaffolds and common substructure. A row is valid only while `checksum` matches the cluster's members.
chemotype = Table(
    "chemotype",
    metadata,
    _make_foreign_key("clustering", primary_key=True),
    _make_required("cluster_id", BigInteger, primary_key=True),
    _make_required("checksum", BigInteger),  # of the members' keys
    _make_required("examined", BigInteger),  # the number of members whose scaffolds were counted
    _make_required("scaffolds", BigInteger),
    Column("top_scaffold", Text),
    _make_required("top_scaffold_members", BigInteger),
    Column("substructure", Text),
    _make_required("substructure_atoms", Integer),
    _make_required("substructure_members", BigInteger),
    _make_required("timed_out", Boolean),
)

# The latest `triage` of a clustering under one name. The conditions are a record, and are never evaluated again.
triage = Table(
    "triage",
    metadata,
    _make_identity("triage_id"),
    _make_foreign_key("clustering"),
    _make_required("name", Text),
    _make_required("run_id", BigInteger),
    _make_required("active_condition", Text),
    Column("where_condition", Text),
    _make_timestamp("created_at"),
    UniqueConstraint("clustering_id", "name"),
)

triage_cluster = Table(
    "triage_cluster",
    metadata,
    _make_foreign_key("triage", primary_key=True),
    _make_required("cluster_id", BigInteger, primary_key=True),
    *(_make_required(name, BigInteger) for name in ("rank", "tested", "actives")),
    *(_make_required(name, Double) for name in ("odds_ratio", "p_value", "q_value")),
)

# Selections (picks and splits). They copy the clustering's name and ids, so later runs or a drop do not change them.

selection = Table(
    "selection",
    metadata,
    _make_identity("selection_id"),
    _make_required("kind", Text),
    _make_required("name", Text),
    Column("clustering", Text),
    Column("run_id", BigInteger),
    _make_required("settings", JSONB),
    _make_timestamp("created_at"),
    CheckConstraint("kind IN ('pick', 'split')", name="selection_kind"),
    UniqueConstraint("kind", "name"),
)

selected = Table(
    "selected",
    metadata,
    _make_required("selection_id", Integer, primary_key=True),
    _make_required("rank", BigInteger, primary_key=True),
    _make_required("compound_key", BigInteger),
    Column("cluster_id", BigInteger),
    Column("similarity", Double),  # to the pick method's reference compound, or to the nearest training compound
    _make_required("label", Text),  # a pick's reason, or a split's part
)

# Saved searches

# A name has several rows while a new definition awaits its first hits. No column holds SQL.
search = Table(
    "search",
    metadata,
    _make_identity("search_id"),
    *(_make_required(name, Text) for name in ("name", "kind", "query")),
    _make_required("libraries", ARRAY(Text)),  # names, so that a search resumes if its library is imported again
    Column("min_similarity", Double),
    Column("top", BigInteger),
    Column("fingerprint", Text),
    Column("bits", Integer),
    Column("level", Text),
    Column("as_drawn", Boolean),
    Column("use_chirality", Boolean),
    Column("timeout", Double),
    _make_required("author", Text, "CURRENT_USER"),
    _make_timestamp("created_at"),
    Column("searched_at", TIMESTAMPTZ),  # of the last successful evaluation
    Column("marks", JSONB),  # `get_library_marks` at the last evaluation; the search is due if they differ now
    Column("version", Text),  # the installation and the recipe that computed the hits; null if there is no result
    Column("error", Text),
    _make_required("attempts", Integer, "0"),
    _make_timestamp("not_before"),
    CheckConstraint("kind IN ('similarity', 'exact', 'substructure', 'smarts')", name="search_kind"),
)

search_hit = Table(
    "search_hit",
    metadata,
    _make_required("search_id", Integer, primary_key=True),
    _make_required("compound_key", BigInteger, primary_key=True),
    Column("similarity", Double),
    Column("level_index", Integer),  # into `IDENTITY_LEVELS`
)

# Scheduling

schedule = Table(
    "schedule",
    metadata,
    _make_foreign_key("clustering", primary_key=True),
    Column("cron", Text),
    Column("refresh_cron", Text),
    _make_required("timezone", Text),
    Column("after_compounds", BigInteger),
    Column("next_update_at", TIMESTAMPTZ),
    Column("next_refresh_at", TIMESTAMPTZ),
)

request = Table(
    "request",
    metadata,
    _make_identity("request_id", BigInteger),
    _make_foreign_key("clustering"),
    _make_required("kind", Text),
    _make_required("attempts", Integer, "0"),
    _make_timestamp("not_before"),
    _make_timestamp("requested_at"),
    Column("started_at", TIMESTAMPTZ),  # of the latest attempt
    Column("error", Text),
    CheckConstraint("kind IN ('update', 'refresh', 'rebuild')", name="request_kind"),
)
