CREATE OR REPLACE VIEW molclust.enrichment AS
SELECT g.name AS clustering, t.name, t.run_id, k.cluster_id, k.tested, k.actives,
       k.actives::float8 / k.tested AS hit_rate, k.odds_ratio, k.p_value, k.q_value, k.rank,
       t.run_id = g.run_id AS is_current, t.active_condition, t.where_condition, t.created_at
FROM molclust.clustering g
JOIN molclust.triage t ON t.clustering_id = g.clustering_id
JOIN molclust.triage_cluster k ON k.triage_id = t.triage_id;
COMMENT ON VIEW molclust.enrichment IS
    'The results of `triage`: each cluster with a tested member, with its hypergeometric p and Benjamini-Hochberg q. '
    'A cluster is enriched if q_value < 0.05. The rows describe the run run_id and the values at created_at.';
