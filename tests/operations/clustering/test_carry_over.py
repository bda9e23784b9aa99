"""Cluster ids across a change of recipe, a repaired fingerprint, and a withdrawal that is undone."""

import random

import pytest

import molclustdb
from molclustdb.chem.record_processing import probe_rdkit
from molclustdb.config.fingerprints import Fingerprint

METHOD_OPTIONS = [
    {},
    {"classic": True, "similarity": 0.3},
    {"refine": "off"},
    {"method": "butina", "similarity": 0.4},
    {"method": "butina", "similarity": 0.4, "attach_singletons": True},
    {"method": "jarvis-patrick"},
    {"method": "leiden", "neighbours": 12},
]
parametrize_methods = pytest.mark.parametrize("options", METHOD_OPTIONS, ids=lambda options: "-".join(options))


@pytest.fixture
def read_cluster_ids(read_assignments):
    return lambda **options: {compound: ids[0] for compound, ids in read_assignments(**options).items()}


def simulate_recipe_change(sql, smiles_by_id):
    """Make the stored recipe an outdated one, computed from other structures than `smiles_by_id`."""
    sql("UPDATE molclust.recipe SET probes = 'outdated ' || recipe_id")
    for compound_id, smiles in smiles_by_id.items():
        sql("UPDATE molclust.compound SET smiles = %s WHERE name = %s", smiles, compound_id)


@parametrize_methods
def test_recipe_change_assigns_only_changed_compounds_again(db, sql, nci_compounds, read_cluster_ids, options):
    db.register(nci_compounds[:400], library="lib", threads=1)
    first_run = db.cluster("lib", **options)
    before = read_cluster_ids()
    medoid = db.clusters("lib")[0]["medoid"]
    duplicate, (original, original_smiles) = nci_compounds[7][0], nci_compounds[300]
    changes = {medoid: "F[Te](F)(F)(F)(F)F", duplicate: original_smiles + ".Cl", nci_compounds[90][0]: "CCOc1ccccc1"}
    simulate_recipe_change(sql, changes)

    run = db.cluster("lib")
    after = read_cluster_ids()
    assert run.changed and run.kind == ("build" if "jarvis-patrick" in options.values() else "update")
    assert (run.added, run.removed) == (0, 0) and after[medoid] != before[medoid]
    assert after[duplicate] == after[original]
    if run.kind == "update":
        changed_cluster_ids = {before[compound] for compound in changes}
        assert all(after[name] == before[name] for name in before if before[name] not in changed_cluster_ids)
    assert run.moved <= (40 if "method" in options else 5) and not db.cluster("lib").changed
    assert sql("SELECT heavy_atoms, is_inorganic FROM molclust.compounds WHERE compound = %s", medoid) == [(7, True)]
    assert sql("SELECT parent_smiles ~ '\\.' FROM molclust.compounds WHERE compound = %s", duplicate) == [(False,)]
    db.verify("lib")
    db.verify("lib", run=first_run.run_id)
    db.rollback("lib", first_run.run_id)
    db.verify("lib")
    assert sum(read_cluster_ids()[name] != before[name] for name in [medoid, original]) == 1


def test_recipe_change_of_every_fingerprint_keeps_most_ids(db, sql, nci_compounds, read_cluster_ids):
    db.register(nci_compounds[:400], library="lib", threads=1)
    sql("UPDATE molclust.fingerprint SET bits = substring(bits FROM 9) || substring(bits FOR 8)")
    db.cluster("lib")
    before = read_cluster_ids()
    simulate_recipe_change(sql, {})
    assert db.cluster("lib").kind == "update"
    assert len(before.items() & read_cluster_ids().items()) >= 0.97 * len(before)
    db.verify("lib")


def test_where_uses_the_flags_of_the_new_recipe(db, sql):
    db.register({"a": "CCO", "b": "CCCO"}, library="lib")
    db.cluster("lib", where="NOT is_inorganic", fingerprint="maccs")
    simulate_recipe_change(sql, {"b": "[Na+].[Cl-]"})
    assert db.cluster("lib").removed == 1


def test_library_as_drawn_gets_the_parents_of_a_new_standardisation(db, sql):
    db.register({"salt": "CCN.Cl"}, library="lib", as_drawn=True)
    db.cluster("lib")
    released_digest = probe_rdkit(Fingerprint(as_drawn=True))[1]  # the release probed only the fingerprints as drawn
    sql("UPDATE molclust.recipe SET probes = %s", released_digest)
    sql("UPDATE molclust.compound SET parent_smiles = 'Cl', heavy_atoms = 1")
    assert db.cluster("lib").moved == 0
    assert sql("SELECT parent_smiles, heavy_atoms FROM molclust.compounds") == [("CCN", 3)]


def test_reader_can_search_and_assign_before_the_recipe_is_updated(clustered_db, sql, nci_compounds, new_role):
    role, reader_url = new_role()
    clustered_db.grant(role, "reader")
    simulate_recipe_change(sql, {})
    smiles = nci_compounds[0][1]
    with molclustdb.connect(reader_url) as reader:
        for db in reader, clustered_db:
            assert db.assign("lib", smiles).column("similarity") == [1]
            assert db.search(smiles, library="lib", top=1).column("similarity") == [1]
            assert sql("SELECT count(*) FROM molclust.recipe") == [(1 if db is reader else 2,)]


def test_empty_fingerprint_of_an_outdated_recipe_is_replaced(db, sql, read_cluster_ids):
    db.register({"a": "CCOc1ccccc1", "salt": "CCOc1ccccc1.Cl"}, library="lib")
    sql("UPDATE molclust.fingerprint SET bits = bits & ~bits, popcount = 0 WHERE compound_key % 2 = 0")
    assert db.cluster("lib").clusters == 2
    simulate_recipe_change(sql, {})
    assert db.cluster("lib").clusters == 1


def test_failed_fingerprint_is_listed_and_retried_with_backoff(db, sql, read_cluster_ids):
    db.register({"a": "CCOc1ccccc1", "b": "CCOc1ccccc1.Cl", "c": "C1CCNCC1"}, library="lib")
    sql("UPDATE molclust.compound SET smiles = 'C(' WHERE name = 'b'")
    failures_query = "SELECT compound, fingerprint, attempts, reason > '' FROM molclust.fingerprint_failures"
    first_run = db.cluster("lib", fingerprint="torsion")
    assert sql(failures_query) == [("b", "torsion", 1, True)]
    for _ in range(2):
        assert not db.cluster("lib").changed
        assert sql(failures_query) == [("b", "torsion", 2, True)]
    assert db.search("CCOc1ccccc1", library="lib", fingerprint="torsion", similarity=1).column("compound") == ["a"]

    sql("UPDATE molclust.compound SET smiles = 'CCOc1ccccc1.Cl' WHERE name = 'b'")
    sql("UPDATE molclust.fingerprint_failure SET next_attempt_at = now()")
    run = db.cluster("lib")
    assert (run.kind, run.moved, sql(failures_query)) == ("update", 1, [])
    assert read_cluster_ids()["a"] == read_cluster_ids()["b"] and not db.cluster("lib").changed
    assert len(db.search("CCOc1ccccc1", library="lib", fingerprint="torsion", similarity=1)) == 2
    db.verify("lib")
    db.verify("lib", run=first_run.run_id)
    db.rollback("lib", first_run.run_id)
    assert db.verify("lib").clusters == 2


@parametrize_methods
def test_withdrawn_compounds_return_to_their_cluster_ids(db, nci_compounds, read_assignments, options):
    compounds = nci_compounds[:400]
    db.register(compounds, library="lib", threads=1)
    db.cluster("lib", **options)
    before = read_assignments()
    withdrawn = random.Random(0).sample(compounds, 100)
    withdrawn_ids = [compound_id for compound_id, _ in withdrawn]

    db.withdraw("lib", withdrawn_ids)
    db.register(withdrawn, library="lib", threads=1)
    db.cluster("lib")
    assert read_assignments() == before
    db.verify("lib")

    db.withdraw("lib", withdrawn_ids)
    db.cluster("lib")
    db.verify("lib")
    for part in withdrawn[:50], withdrawn[50:]:
        db.register(part, library="lib", threads=1)
        db.cluster("lib")
        db.verify("lib")
    after = read_assignments()
    # Jarvis-Patrick is rebuilt by each run, and a Butina compound cannot return if its centre has moved too far away.
    min_returned_count = {None: 99, "butina": 90, "jarvis-patrick": 80, "leiden": 100}[options.get("method")]
    assert sum(after[name][0] == before[name][0] for name in withdrawn_ids) >= min_returned_count


@parametrize_methods
def test_linked_table_that_is_emptied_and_refilled_keeps_all_ids(db, sql, nci_compounds, read_assignments, options):
    sql("CREATE TABLE stock (id text, smiles text, in_stock bool DEFAULT true)")
    sql(
        "INSERT INTO stock SELECT * FROM unnest(%s::text[], %s::text[])",
        *map(list, zip(*nci_compounds[:200], strict=True)),
    )
    query = "SELECT id, smiles FROM public.stock WHERE in_stock"
    db.link("lib", query=query)
    db.cluster("lib", **options)
    before = read_assignments()
    for in_stock in False, True:
        sql("UPDATE stock SET in_stock = %s", in_stock)
        db.link("lib", query=query, accept_shrink=True)
        db.cluster("lib")
    assert read_assignments() == before
    db.verify("lib")


def test_compound_that_satisfies_where_again_returns_and_a_changed_structure_does_not(db, sql, read_cluster_ids):
    db.register({"a": "CCO", "b": "c1ccccc1", "c": "C1CCNCC1"}, library="lib")
    sql("CREATE TABLE excluded (id text)")
    db.cluster("lib", where="compound NOT IN (TABLE public.excluded)")
    before = read_cluster_ids()
    sql("INSERT INTO excluded VALUES ('a')")
    db.withdraw("lib", "b")
    db.cluster("lib")
    sql("TRUNCATE excluded")
    db.register({"b": "F[Te](F)(F)(F)(F)F"}, library="lib")
    db.cluster("lib")
    assert read_cluster_ids() == before | {"b": 4}


@parametrize_methods
def test_random_changes_returns_and_rollbacks_pass_verification(db, sql, nci_compounds, options):
    generator = random.Random(1)
    structures = [smiles for _, smiles in nci_compounds[100:190]]
    smiles_by_id = {f"C{index}": generator.choice(structures) for index in range(120)}
    db.register(smiles_by_id, library="lib", threads=1)
    run_ids = [db.cluster("lib", **options).run_id]
    absent_ids = set()
    for step in range(6):
        toggled_ids = set(generator.sample(sorted(smiles_by_id), 40))
        db.withdraw("lib", sorted(toggled_ids - absent_ids))
        if returning_ids := sorted(toggled_ids & absent_ids):
            db.register({name: smiles_by_id[name] for name in returning_ids}, library="lib", threads=1)
        absent_ids ^= toggled_ids
        if step % 2:
            changes = {name: generator.choice(structures) for name in generator.sample(sorted(smiles_by_id), 15)}
            smiles_by_id |= changes
            simulate_recipe_change(sql, changes)
        action = generator.choice(["update", "update", "update", "refresh", "rollback", "skip"])
        if action == "rollback":
            run_ids.append(db.rollback("lib", generator.choice(run_ids)).run_id)
        elif action != "skip":
            run_ids.append(db.cluster("lib", refresh=action == "refresh").run_id)
        db.verify("lib")
