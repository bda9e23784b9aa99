"""A stateful property test of changes and runs, against a model of the registered compounds and run members."""

from itertools import count

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from molclustdb.errors import DatabaseError, NotFoundError
from molclustdb.operations.admin.drop import drop_object
from molclustdb.operations.admin.user_sql import execute_sql
from molclustdb.operations.clustering.cluster import rollback_clustering, run_clustering
from molclustdb.operations.clustering.history import diff_runs, prune_runs
from molclustdb.operations.clustering.verify import verify_clustering
from molclustdb.operations.compounds.register import register_compounds
from molclustdb.operations.compounds.withdraw import withdraw_compounds
from tests.support.registry import ANALOGUES, fetch_members, fetch_rows, get_consistent_run_id

LIBRARIES = ["left", "right"]
SETTINGS = [
    {"method": "bitbirch", "similarity": 0.35, "refine": 0.6},
    {"method": "butina", "similarity": 0.5},
    {"method": "bitbirch", "similarity": "auto", "refine": "off"},
    {"method": "bitbirch", "similarity": 0.55, "refine": 0.7, "merge": "radius", "fingerprint": "rdkit5"},
    {"method": "butina", "distance": 0.4, "reorder": True, "attach_singletons": True, "as_drawn": True},
    {"method": "bitbirch", "similarity": 0.3, "refine": 0.5, "merge": "tolerance-diameter", "classic": True},
    {"method": "jarvis-patrick", "neighbours": 5, "shared": 2},
    {"method": "leiden", "neighbours": 4, "resolution": 0.05},
]
NO_FLUORINE = "smiles NOT LIKE '%F%'"

# There are few structures, so that duplicates are common. H2 has an empty path fingerprint.
smiles_strategy = st.builds(str.__add__, st.sampled_from([*ANALOGUES[:54], "[H][H]"]), st.sampled_from(["", "", ".Cl"]))
library_strategy = st.sampled_from(LIBRARIES)
scope_strategy = st.tuples(st.sampled_from([LIBRARIES, ["left"]]), st.sampled_from(["", NO_FLUORINE]))


class RegistryMachine(RuleBasedStateMachine):
    def __init__(self, store, first_settings, name):
        super().__init__()
        self.store = store
        self.first_settings = first_settings
        self.name = name
        self.compound_ids = (f"c{index}" for index in count())
        self.compounds = {}  # (library, compound id) -> SMILES
        self.runs = {}  # id of an unpruned run -> ((libraries, where), members)
        self.used_cluster_ids = set()
        self.removed_compounds = set()  # withdrawn or replaced since the current run

    def teardown(self):
        if self.runs:
            drop_object(self.store, "clustering", self.name)
        for library in fetch_rows(self.store, "SELECT name FROM molclust.library"):
            drop_object(self.store, "library", library.name)

    @initialize(first_smiles=st.lists(smiles_strategy, max_size=40), start=st.integers(0, 54), scope=scope_strategy)
    def build_clustering(self, first_smiles, start, scope):
        self.register_batch("left", [*first_smiles, *ANALOGUES[start:54]], use_sql=False)
        self.register_batch("right", ANALOGUES[:1], use_sql=False)
        self.rebuild_clustering(self.first_settings, scope)

    @rule(library=library_strategy, new_smiles=st.lists(smiles_strategy, min_size=1, max_size=8), use_sql=st.booleans())
    def register_batch(self, library, new_smiles, use_sql):
        self._store_compounds(library, {next(self.compound_ids): smiles for smiles in new_smiles}, use_sql)

    @precondition(lambda self: self.compounds)
    @rule(data=st.data(), smiles=smiles_strategy, use_sql=st.booleans())
    def replace_structure(self, data, smiles, use_sql):
        library, compound = data.draw(st.sampled_from(list(self.compounds)))
        self._store_compounds(library, {compound: smiles}, use_sql)
        self.removed_compounds.add((library, compound))

    @precondition(lambda self: self.compounds)
    @rule(data=st.data(), use_sql=st.booleans(), prefer_representatives=st.booleans())
    def withdraw_batch(self, data, use_sql, prefer_representatives):
        representative_ids = [
            row[:2] for row in self.current_members if (row.is_medoid or row.is_centre) and row[:2] in self.compounds
        ]
        candidates = representative_ids if prefer_representatives and representative_ids else list(self.compounds)
        for library, compound in data.draw(st.lists(st.sampled_from(candidates), min_size=1, max_size=6, unique=True)):
            if use_sql:
                execute_sql(self.store, "SELECT molclust.withdraw(%s, %s)", [library, compound])
            else:
                withdraw_compounds(self.store, library, compound)
            del self.compounds[library, compound]
            self.removed_compounds.add((library, compound))

    @rule()
    def update_clustering(self):
        previous_members = self.current_members
        removed_compounds = set(self.removed_compounds)
        last_run_id = max(self.runs)
        run = run_clustering(self.store, self.name)
        assert run.changed == (run.run_id != last_run_id)
        self._record_run(run, self.runs[last_run_id][0])
        assert run.changed or self.current_members == previous_members
        if run.kind == "update":
            shrunken_cluster_ids = {row.cluster_id for row in previous_members if row[:2] in removed_compounds}
            assignments = {row[:2]: (row.cluster_id, row.subcluster_id) for row in self.current_members}
            # With `attach_singletons`, an unattached false singleton may be attached to an added centre.
            for row in previous_members:
                if row.cluster_id not in shrunken_cluster_ids and not (
                    run.settings.get("attach_singletons") and row.is_centre
                ):
                    assert assignments[row[:2]] == (row.cluster_id, row.subcluster_id)

    @rule()
    def refresh_clustering(self):
        self._record_run(run_clustering(self.store, self.name, refresh=True), self.runs[max(self.runs)][0])

    @rule(new_settings=st.none() | st.none() | st.sampled_from(SETTINGS), scope=scope_strategy)
    def rebuild_clustering(self, new_settings, scope):
        self._record_run(
            run_clustering(self.store, self.name, rebuild=True, library=scope[0], where=scope[1], **new_settings or {}),
            scope,
        )

    @rule(data=st.data())
    def roll_back(self, data):
        # Draw an index, because run ids differ from one replay to the next.
        target_run_id = list(self.runs)[data.draw(st.integers(0, len(self.runs) - 1))]
        scope, recorded_members = self.runs[target_run_id]
        run = rollback_clustering(self.store, self.name, target_run_id)
        self._record_run(run, scope)
        run_diff = diff_runs(self.store, self.name, target_run_id, run.run_id)
        assert run_diff.settings == {}
        assert run_diff.added or run_diff.removed or self.current_members == recorded_members

    @rule(keep=st.integers(1, 4))
    def prune_history(self, keep):
        pruned_run_ids = list(self.runs)[:-keep]
        assert prune_runs(self.store, self.name, keep=keep).pruned == len(pruned_run_ids)
        for run_id in pruned_run_ids:
            del self.runs[run_id]
            with pytest.raises(DatabaseError, match="was pruned"):
                self._fetch_members_at(run_id)
            with pytest.raises(NotFoundError, match="was pruned"):
                rollback_clustering(self.store, self.name, run_id)

    @invariant()
    def check_published_history(self):
        assert get_consistent_run_id(self.store) == max(self.runs)
        assert fetch_members(self.store) == self.current_members
        for run_id, (_, recorded_members) in self.runs.items():
            assert self._fetch_members_at(run_id) == recorded_members
            for last_member in recorded_members[-1:]:
                cluster_members = [member for member in recorded_members if member.cluster_id == last_member.cluster_id]
                assert self._fetch_members_at(run_id, last_member.cluster_id) == cluster_members

    @property
    def current_members(self):
        return self.runs[max(self.runs)][1] if self.runs else []

    def _fetch_members_at(self, run_id, cluster_id="NULL"):
        return fetch_members(self.store, f"molclust.members_at('{self.name}', {run_id}, {cluster_id})")

    def _store_compounds(self, library, compounds, use_sql):
        if use_sql:
            query = """SELECT molclust.register(%s, id, smiles, replace => true)
                       FROM unnest(%s::text[], %s::text[]) AS new (id, smiles)"""
            execute_sql(self.store, query, [library, list(compounds), list(compounds.values())])
        else:
            register_compounds(self.store, compounds, library=library, replace=True)
        self.compounds |= {(library, compound): smiles for compound, smiles in compounds.items()}

    def _record_run(self, run, scope):
        previous_cluster_ids = {row.cluster_id for row in self.current_members}
        self.runs[run.run_id] = scope, fetch_members(self.store)
        self.removed_compounds.clear()
        verify_clustering(self.store, self.name)
        verify_clustering(self.store, self.name, run=min(self.runs))
        assert {row[:2]: row.smiles for row in self.current_members} == {
            key: smiles
            for key, smiles in self.compounds.items()
            if key[0] in scope[0] and not (scope[1] and "F" in smiles)
        }
        cluster_ids = {row.cluster_id for row in self.current_members}
        if run.kind != "rollback":
            assert not (cluster_ids - previous_cluster_ids) & self.used_cluster_ids
        self.used_cluster_ids |= cluster_ids
        if run.changed:
            lineage = fetch_rows(self.store, "SELECT * FROM molclust.lineage WHERE run_id = %(run)s", run=run.run_id)
            assert {row.old_cluster_id for row in lineage} >= (
                previous_cluster_ids - cluster_ids if run.kind == "update" else previous_cluster_ids
            )
            assert {row.new_cluster_id for row in lineage} >= cluster_ids - previous_cluster_ids


@pytest.mark.parametrize("first_settings", SETTINGS[:2], ids=["bitbirch", "butina"])
def test_any_operation_sequence_passes_verify_and_preserves_history(owner, first_settings):
    names = (f"all{index}" for index in count())
    run_state_machine_as_test(
        lambda: RegistryMachine(owner, first_settings, next(names)),
        # Shrinking would replay hundreds of sequences.
        settings=settings(max_examples=settings().max_examples // 16, stateful_step_count=25, phases=[Phase.generate]),
    )
