from concurrent.futures import ThreadPoolExecutor

import pytest

from molclustdb.chem.batch_fingerprints import KernelMismatchError, kernel_disabled
from molclustdb.chem.fingerprints import fingerprint_structure
from molclustdb.config.fingerprints import Fingerprint
from molclustdb.db.queries.libraries import get_library
from molclustdb.errors import ConflictError, ResourceError
from molclustdb.operations.compounds.fingerprint_backfill import ensure_fingerprints, fingerprint_remote_job
from molclustdb.operations.compounds.import_files import import_files
from molclustdb.operations.compounds.register import register_compounds


def get_libraries(store, *names):
    with store.open_transaction() as session:
        return [get_library(session, name) for name in names]


def fetch_fingerprints(sql, recipe_id):
    query = """SELECT smiles, substring(varbit_send(bits) FROM 5) FROM molclust.compound
               JOIN molclust.fingerprint USING (compound_key) WHERE recipe_id = %s ORDER BY compound_key"""
    return sql(query, recipe_id)


def compute_expected_fingerprints(fingerprint, *smiles):
    return [(text, fingerprint_structure(text, "smiles", fingerprint)) for text in smiles]


@pytest.mark.parametrize("map_function", [None, map])
def test_backfill_runs_once_and_extends_to_new_compounds(store, sql, map_function):
    fingerprint = Fingerprint("torsion", 1001, as_drawn=True)
    register_compounds(store, ["CCCCN.Cl", "CCCCO"], library="x")
    register_compounds(store, ["CCCCS"], library="y")
    libraries = get_libraries(store, "x", "y")
    with ThreadPoolExecutor(3) as executor:
        (recipe_id,) = set(
            executor.map(
                lambda _: ensure_fingerprints(store, libraries, fingerprint, map_function=map_function), range(3)
            )
        )
    register_compounds(store, ["CCCCF"], library="y")
    assert ensure_fingerprints(store, get_libraries(store, "y"), fingerprint, map_function=map_function) == recipe_id
    assert fetch_fingerprints(sql, recipe_id) == compute_expected_fingerprints(
        fingerprint, "CCCCN.Cl", "CCCCO", "CCCCS", "CCCCF"
    )


def test_recipes_of_different_rdkit_versions_are_never_mixed(store, sql):
    register_compounds(store, ["CCO"], library="x")
    sql("UPDATE molclust.recipe SET probes = 'older'; UPDATE molclust.fingerprint SET bits = ~bits")
    (library,) = get_libraries(store, "x")
    old_recipe_id = library.recipe_id
    assert ensure_fingerprints(store, [library], Fingerprint(), preferred_recipe_id=old_recipe_id) == old_recipe_id
    new_recipe_id = ensure_fingerprints(store, [library], Fingerprint())
    assert old_recipe_id != new_recipe_id == get_libraries(store, "x")[0].recipe_id
    assert ensure_fingerprints(store, [library], Fingerprint(), preferred_recipe_id=new_recipe_id) == new_recipe_id
    register_compounds(store, ["CCN"], library="x")
    assert (
        ensure_fingerprints(store, get_libraries(store, "x"), Fingerprint(), preferred_recipe_id=old_recipe_id)
        == new_recipe_id
    )
    assert fetch_fingerprints(sql, new_recipe_id) == compute_expected_fingerprints(Fingerprint(), "CCO", "CCN")
    assert len(fetch_fingerprints(sql, old_recipe_id)) == 1


def test_import_migrates_library_to_installed_rdkit(store, sql):
    register_compounds(store, ["CCO"], library="x")
    sql("UPDATE molclust.recipe SET probes = 'older'")
    register_compounds(store, ["CCN"], library="x")
    assert fetch_fingerprints(sql, get_libraries(store, "x")[0].recipe_id) == compute_expected_fingerprints(
        Fingerprint(), "CCO", "CCN"
    )


def test_remote_worker_with_different_probe_digest_raises():
    with pytest.raises(ResourceError, match="differ"):
        fingerprint_remote_job(Fingerprint(), "older", False, True, (1, ["CCO"]))


def test_backfill_is_repeated_after_a_kernel_mismatch(store, sql):
    def map_with_mismatch(function, jobs):
        yield from map(function, jobs)
        if not kernel_disabled.is_set():
            raise KernelMismatchError("The kernel differs.")

    fingerprint = Fingerprint("ecfp6")
    register_compounds(store, ["CCO"], library="x")
    try:
        recipe_id = ensure_fingerprints(store, get_libraries(store, "x"), fingerprint, map_function=map_with_mismatch)
        assert kernel_disabled.is_set()
    finally:
        kernel_disabled.clear()
    assert fetch_fingerprints(sql, recipe_id) == compute_expected_fingerprints(fingerprint, "CCO")


def test_fps_libraries_require_a_common_recipe(store, write_file):
    for name, software in ("f", "A/1"), ("g", "A/1"), ("h", "A/2"):
        import_files(
            store, write_file(f"{name}.fps", "#FPS1", "#num_bits=8", "#type=T", f"#software={software}", "01\ta")
        )
    register_compounds(store, ["C"], library="s")
    fps, same_software, other_software, structures = get_libraries(store, "f", "g", "h", "s")
    assert (
        ensure_fingerprints(store, [fps, same_software], fps.fingerprint, require_current_rdkit=True) == fps.recipe_id
    )
    conflicts = [
        ([fps, other_software], fps.fingerprint),
        ([fps, structures], fps.fingerprint),
        ([structures], fps.fingerprint),
        ([fps], structures.fingerprint),
    ]
    for libraries, fingerprint in conflicts:
        with pytest.raises(ConflictError):
            ensure_fingerprints(store, libraries, fingerprint)
