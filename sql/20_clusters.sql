CREATE OR REPLACE VIEW molclust.clusters AS
SELECT g.name AS clustering, k.cluster_id, k.size, l.name AS medoid_library, c.name AS medoid,
       c.smiles AS medoid_smiles, k.isim, k.subclusters, a.name
FROM molclust.clustering g
JOIN molclust.cluster k ON k.clustering_id = g.clustering_id
LEFT JOIN molclust.compound c ON c.compound_key = k.medoid_key
LEFT JOIN molclust.library l ON l.library_id = c.library_id
LEFT JOIN (
    SELECT clustering, cluster_id,
           (array_agg(name ORDER BY status = 'merged', updated_at DESC, annotated_cluster_id))[1] AS name
    FROM molclust.annotations WHERE name IS NOT NULL GROUP BY clustering, cluster_id
) AS a ON (a.clustering, a.cluster_id) = (g.name, k.cluster_id);
COMMENT ON VIEW molclust.clusters IS
    'The current clusters. A cluster_id is stable across runs and is never reused. '
    'The name is that of the cluster''s own annotation, or else of the latest one that a merge brought.';

CREATE OR REPLACE VIEW molclust.members AS
{% set membership %}molclust.clustering g
JOIN molclust.member m ON m.clustering_id = g.clustering_id
LEFT JOIN molclust.cluster k ON (k.clustering_id, k.cluster_id) = (m.clustering_id, m.cluster_id)
{% endset %}{% include "parts/member_columns.sql" %};
COMMENT ON VIEW molclust.members IS 'Each compound of each clustering, with its cluster and its Butina subcluster.';

CREATE OR REPLACE VIEW molclust.runs AS
SELECT g.name AS clustering, r.run_id, r.kind, r.status, r.similarity, r.settings, r.compounds, r.clusters,
       r.singletons, r.started_at, r.finished_at, r.error, r.added, r.removed, r.moved, r.drift,
       r.run_id = g.run_id AS is_current
FROM molclust.run r
JOIN molclust.clustering g ON g.clustering_id = r.clustering_id;
COMMENT ON VIEW molclust.runs IS 'Each published or failed run. The status is done, failed or pruned.';

CREATE OR REPLACE VIEW molclust.lineage AS
SELECT g.name AS clustering, f.run_id, f.old_cluster_id, f.new_cluster_id, f.shared, f.event
FROM molclust.flow f
JOIN molclust.run r ON r.run_id = f.run_id
JOIN molclust.clustering g ON g.clustering_id = r.clustering_id;
COMMENT ON VIEW molclust.lineage IS
    'How each run moved compounds between clusters. The event is continued, split, merged, new or retired.';

{% for kind, view, label_column, rank_column, similarity_column in [
    ("pick", "picks", "reason", "s.rank, ", "similarity"), ("split", "splits", "part", "", "similarity_to_train")] %}
CREATE OR REPLACE VIEW molclust.{{ view }} AS
SELECT p.name AS {{ kind }}, {{ rank_column }}s.label AS {{ label_column }}, l.name AS library, c.name AS compound, c.smiles,
       p.clustering, p.run_id, s.cluster_id, c.properties, s.compound_key, s.similarity AS {{ similarity_column }}
FROM molclust.selection p
JOIN molclust.selected s ON s.selection_id = p.selection_id
JOIN molclust.compound c ON c.compound_key = s.compound_key
JOIN molclust.library l ON l.library_id = c.library_id
WHERE p.kind = '{{ kind }}';
COMMENT ON VIEW molclust.{{ view }} IS
    'The compounds of each {{ kind }}, with the run and the clusters that they were selected from.';
{% endfor %}
