import pytest
from psycopg import errors

from molclustdb.errors import ConflictError, InputError
from molclustdb.operations.compounds.link import link_library
from molclustdb.operations.compounds.pending_changes import apply_pending_changes
from molclustdb.operations.compounds.register import register_compounds

LINK_QUERY = "SELECT structure AS smiles, code AS id, mass, made FROM stock WHERE code NOT LIKE 'x%' -- all but samples"
SELECT_COMPOUNDS = "SELECT compound, smiles, properties FROM molclust.compounds WHERE length(compound) = 1 ORDER BY 1"


@pytest.fixture
def stock(store, sql):
    sql(
        """CREATE TABLE stock (code text, structure text, mass numeric, made date);
           INSERT INTO stock VALUES ('a', 'CCO', 0.1234567890123456789012, '2020-01-02'), ('b', 'CCN', NULL, NULL),
                                    ('c', 'CCC', 3, NULL), ('d', 'C1C', 4, NULL), (NULL, 'C', 5, NULL);
           INSERT INTO stock SELECT 'n' || n, repeat('C', n) FROM generate_series(1, 20) n"""
    )
    return link_library(store, "stock", query=LINK_QUERY)


def test_sync_applies_inserts_updates_and_deletes(store, sql, stock, row_versions):
    assert (stock.records, stock.added, stock.rejected) == (24, 23, 1)
    assert sql(SELECT_COMPOUNDS)[0][2] == {"mass": 0.1234567890123456789012, "made": "2020-01-02"}
    initial_row_versions = row_versions()
    apply_pending_changes(store, "stock")
    assert row_versions() == initial_row_versions
    sql(
        """UPDATE stock SET structure = 'OCC', made = NULL, mass = 1 WHERE code = 'a';
           UPDATE stock SET structure = 'CCS' WHERE code = 'b'; DELETE FROM stock WHERE code = 'c';
           UPDATE stock SET structure = 'C1CC1' WHERE code = 'd'; INSERT INTO stock VALUES ('e', 'O'), ('e', 'O')"""
    )
    apply_pending_changes(store, "stock", sync_link=False)
    assert row_versions() == initial_row_versions
    summary = link_library(store, "stock")
    assert (summary.added, summary.unchanged, summary.replaced, summary.withdrawn) == (2, 21, 1, 1)
    assert sql(SELECT_COMPOUNDS) == [
        ("a", "OCC", {"mass": 1}),
        ("b", "CCS", {}),
        ("d", "C1CC1", {"mass": 4}),
        ("e", "O", {}),
    ]
    assert sql("SELECT count(*) FROM molclust.rejects") == [(0,)]
    assert sql("SELECT properties FROM molclust.records WHERE compound = 'a'") == [({"mass": 1},)]
    initial_row_versions = row_versions()
    apply_pending_changes(store, "stock")
    assert row_versions() == initial_row_versions


def test_ambiguous_or_invalid_row_keeps_the_stored_compound(store, sql, stock, row_versions):
    compounds = sql(SELECT_COMPOUNDS)
    sql("INSERT INTO stock VALUES ('a', 'CCF'); UPDATE stock SET structure = NULL WHERE code = 'b'")
    apply_pending_changes(store, "stock")
    assert sql(SELECT_COMPOUNDS) == compounds
    assert sql("SELECT compound FROM molclust.rejects ORDER BY 1") == [("a",), ("b",), ("d",)]
    initial_row_versions = row_versions()
    apply_pending_changes(store, "stock")
    assert row_versions() == initial_row_versions


def test_compared_reject_reasons_keep_their_stored_text(store, sql, row_versions):
    link_library(store, "x", query="VALUES ('', 'C'), ('a', 'CC'), ('a', 'CCC'), ('b', 'CCO')")
    assert sql("SELECT reason FROM molclust.rejects ORDER BY record") == [
        ("the id is empty",),
        ("the query returns this id more than once, with different values",),
    ]
    initial_row_versions = row_versions()
    assert link_library(store, "x").rejected == 2
    assert row_versions() == initial_row_versions


def test_failed_or_shrunken_query_withdraws_nothing(store, sql, stock):
    def get_count_and_link_error():
        return sql("SELECT (SELECT count(*) FROM molclust.compounds), link_error FROM molclust.library")[0]

    sql("ALTER TABLE stock RENAME TO moved")
    with pytest.raises(InputError, match="does not exist") as exc_info:
        apply_pending_changes(store, "stock")
    assert get_count_and_link_error() == (23, str(exc_info.value))
    sql("ALTER TABLE moved RENAME TO stock")
    apply_pending_changes(store, "stock")
    assert get_count_and_link_error() == (23, None)
    sql("DELETE FROM stock WHERE code LIKE 'n%'")
    with pytest.raises(InputError, match="20 of its 23") as exc_info:
        apply_pending_changes(store, "stock")
    assert get_count_and_link_error() == (23, str(exc_info.value))
    assert link_library(store, "stock", accept_shrink=True).withdrawn == 20
    assert get_count_and_link_error() == (3, None)


@pytest.mark.parametrize(
    "query",
    [
        "",
        "SELECT 1",
        "SELECT 'a' AS id, 'C' AS id",
        "SELECT code, structure FROM stock; DELETE FROM stock",
        "SELECT 1, 2) a, (SELECT 3",
        "DELETE FROM stock RETURNING code, structure",
        "SELECT nextval('counter') AS id, 'C' AS smiles",
        "SELECT code, structure, 1 / (mass - 3) FROM stock",
    ],
)
def test_invalid_query_is_refused(store, sql, query):
    sql("CREATE SEQUENCE counter; CREATE TABLE stock AS SELECT 'a' AS code, 'C' AS structure, 3 AS mass")
    with pytest.raises(InputError, match="linked query"):
        link_library(store, "x", query=query)
    assert sql("SELECT (SELECT count(*) FROM molclust.library), count(*) FROM stock") == [(0, 1)]


def test_linked_library_refuses_direct_registration(store, sql, stock):
    with pytest.raises(ConflictError, match="linked"):
        register_compounds(store, ["CCO"], library="stock")
    with pytest.raises(errors.ObjectNotInPrerequisiteState):
        sql("SELECT molclust.register('stock', 'z', 'C')")
    link_library(store, "stock", off=True)
    assert register_compounds(store, ["CCO"], library="stock").added == 1
    with pytest.raises(InputError, match="1 of its 24"):
        link_library(store, "stock", query=LINK_QUERY)
