CREATE OR REPLACE VIEW molclust.chemotypes AS
SELECT g.name AS clustering, t.cluster_id, k.size, t.examined, t.scaffolds, t.top_scaffold, t.top_scaffold_members,
       t.substructure, t.substructure_atoms, t.substructure_members, t.timed_out
FROM molclust.clustering g
JOIN molclust.chemotype t ON t.clustering_id = g.clustering_id
JOIN molclust.cluster k ON (k.clustering_id, k.cluster_id) = (t.clustering_id, t.cluster_id)
WHERE t.checksum = (
    SELECT bit_xor(hashint8extended(m.compound_key, 0)) FROM molclust.member m
    WHERE (m.clustering_id, m.cluster_id) = (t.clustering_id, t.cluster_id)
);
COMMENT ON VIEW molclust.chemotypes IS
    'The Murcko scaffolds and common substructure (SMARTS) of the clusters that `report` or `chemotypes` has examined. '
    'Counts are of the examined members. A row disappears when its cluster''s members change.';
