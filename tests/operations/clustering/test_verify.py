import pytest

from molclustdb.errors import VerificationError


def build_key_query(condition, order_by="compound_key"):
    return f"(SELECT compound_key FROM molclust.members WHERE {condition} ORDER BY {order_by} LIMIT 1)"


def build_ordinary_member_query(cluster_id):
    """Return a subquery for the key of the least similar member that is neither a medoid nor a centre."""
    return build_key_query(f"cluster_id = {cluster_id} AND NOT is_medoid AND NOT is_centre", "similarity_to_medoid")


def build_move_statement(member_query, target_query):
    """Return SQL that moves one member into the subcluster of another, and corrects the cluster sizes."""
    return f"""UPDATE molclust.member m SET (cluster_id, subcluster_id, centre_key) = (
                   SELECT cluster_id, subcluster_id, centre_key FROM molclust.member
                   WHERE compound_key = {target_query})
               WHERE compound_key = {member_query};
               UPDATE molclust.cluster k
               SET size = (SELECT count(*) FROM molclust.member m WHERE m.cluster_id = k.cluster_id)"""


# Subqueries for one member of cluster 1 and one of cluster 2.
FIRST_MEMBER = build_ordinary_member_query(1)
SECOND_MEMBER = build_ordinary_member_query(2)

CORRUPTIONS_BY_MESSAGE = {
    "missing from the members": f"DELETE FROM molclust.member WHERE compound_key = {FIRST_MEMBER}",
    "did not select": f"UPDATE molclust.member SET compound_key = 5 WHERE compound_key = {FIRST_MEMBER}",
    "does not exist": f"UPDATE molclust.member SET cluster_id = 99999 WHERE compound_key = {FIRST_MEMBER}",
    "not in the cluster of their": f"UPDATE molclust.member SET cluster_id = 2 WHERE compound_key = {FIRST_MEMBER}",
    "not in the subcluster": f"UPDATE molclust.member SET subcluster_id = 0 WHERE compound_key = {FIRST_MEMBER}",
    "is not a centre": f"UPDATE molclust.member SET centre_key = 7 WHERE compound_key = {FIRST_MEMBER}",
    "several centres": "UPDATE molclust.member SET subcluster_id = 1",
    "medoid is not a member": f"UPDATE molclust.cluster SET medoid_key = {SECOND_MEMBER} WHERE cluster_id = 1",
    "not the most typical": f"UPDATE molclust.cluster SET medoid_key = {FIRST_MEMBER} WHERE cluster_id = 1",
    "wrong size": "UPDATE molclust.cluster SET size = size + 1 WHERE cluster_id = 3",
    "wrong number of subclusters": "UPDATE molclust.cluster SET subclusters = 0 WHERE cluster_id = 3",
    "wrong iSIM": "UPDATE molclust.cluster SET isim = 'NaN' WHERE cluster_id = 3",
    "wrong centroid": "UPDATE molclust.cluster SET centroid = set_bit(centroid, 9, 1 - get_bit(centroid, 9))",
    "counts in molclust.runs": "UPDATE molclust.run SET singletons = 0",
    "below the threshold": "UPDATE molclust.run SET similarity = 0.9",
    "too far from their centre": build_move_statement(FIRST_MEMBER, SECOND_MEMBER),
    "identical fingerprint": build_move_statement(build_key_query("compound = 'duplicate'"), SECOND_MEMBER),
}


def test_each_corruption_is_reported(clustered_db):
    clustered_db.register([("duplicate", clustered_db.members("lib", 1)[0]["smiles"])], library="lib")
    clustered_db.cluster("lib")
    tables = "member", "cluster", "run"
    clustered_db.sql("".join(f"CREATE TABLE public.{table} AS TABLE molclust.{table};" for table in tables))
    restore_statements = "".join(
        f"DELETE FROM molclust.{table}; INSERT INTO molclust.{table} TABLE public.{table};" for table in tables
    )
    for message, corruption in CORRUPTIONS_BY_MESSAGE.items():
        clustered_db.verify("lib")
        clustered_db.sql(corruption)
        with pytest.raises(VerificationError, match=message):
            clustered_db.verify("lib")
        clustered_db.sql(restore_statements)


def test_where_clustering_is_verified_against_stored_checksum(clustered_db):
    clustered_db.cluster("lib", where="heavy_atoms > 10", rebuild=True)
    clustered_db.sql("UPDATE molclust.compound SET heavy_atoms = 0")
    clustered_db.verify("lib")
    clustered_db.sql(CORRUPTIONS_BY_MESSAGE["missing from the members"])
    with pytest.raises(VerificationError, match="that it selected"):
        clustered_db.verify("lib")


@pytest.mark.parametrize("message", ["missing from the members", "does not exist", "wrong size"])
def test_verify_command_fails_and_rebuild_repairs(clustered_db, cli, message):
    clustered_db.sql(CORRUPTIONS_BY_MESSAGE[message])
    assert message in cli("verify", "lib", status=1).stderr
    clustered_db.cluster("lib", rebuild=True)
    assert clustered_db.verify("lib").compounds == 600
