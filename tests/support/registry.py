"""Series of analogues to register, and queries that read the published state as a SQL client does."""

from itertools import product

CORES = [
    "COc1cc2ncnc(Nc3cccc({})c3)c2cc1OC",
    "O=C(Nc1ccc({})cc1)C1CCN(S(C)(=O)=O)CC1",
    "Cc1nn(-c2ccccc2)c({})c1C(=O)NCC",
    "c1ccc2[nH]c({})nc2c1",
    "CC(C)NCC(O)COc1ccc({})cc1",
    "NCCCC({})C(=O)O",
]
SUBSTITUENTS = [
    "F",
    "Cl",
    "C",
    "CC",
    "OC",
    "C#N",
    "C(F)(F)F",
    "C(N)=O",
    "N4CCOCC4",
    "c4ccncc4",
    "S(=O)(=O)N4CCCC4",
    "CCCCO",
]
ANALOGUES = [core.format(substituent) for substituent, core in product(SUBSTITUENTS, CORES)]

MEMBER_COLUMNS = """library, compound, smiles, cluster_id, subcluster_id, is_medoid, centre_library, centre, is_centre,
             similarity_to_medoid, similarity_to_centre, is_false_singleton"""

# One statement, so one snapshot: the counts stored with the current run, and the same counts from the views.
RUN_COUNTS_QUERY = """
    SELECT r.run_id, ARRAY[r.compounds, r.compounds, r.compounds, r.clusters, r.clusters, r.clusters] AS stored_counts,
           ARRAY[m.members, m.compounds, k.members, k.clusters, m.clusters, m.medoids] AS actual_counts
    FROM (SELECT count(*) AS members, count(DISTINCT (library, compound)) AS compounds,
                 count(DISTINCT cluster_id) AS clusters, count(*) FILTER (WHERE is_medoid) AS medoids
          FROM molclust.members) m
    CROSS JOIN (SELECT coalesce(sum(size), 0)::bigint AS members, count(*) AS clusters FROM molclust.clusters) k
    LEFT JOIN molclust.runs r ON r.is_current"""


def make_analogues(start, stop):
    """Return `ANALOGUES[start:stop]` as a dict from compound id to SMILES."""
    return {f"c{index}": ANALOGUES[index] for index in range(start, stop)}


def fetch_rows(store, query, **parameters):
    """Return the rows of `query`. It times out if a paused writer holds a conflicting lock."""
    with store.open_transaction(read_only=True) as session:
        session.execute("SET LOCAL lock_timeout = '5s'")
        return session.fetch_all(query, **parameters)


def fetch_members(store, relation="molclust.members"):
    return fetch_rows(store, f"SELECT {MEMBER_COLUMNS} FROM {relation} ORDER BY library, compound")


def get_run_kinds(store):
    return [
        run.kind for run in fetch_rows(store, "SELECT kind FROM molclust.runs WHERE status = 'done' ORDER BY run_id")
    ]


def get_consistent_run_id(store):
    """Assert that the views show exactly the rows of the current run, and return its id (None if there is no run)."""
    ((run_id, stored_counts, actual_counts),) = fetch_rows(store, RUN_COUNTS_QUERY)
    assert actual_counts == [count or 0 for count in stored_counts]
    return run_id
