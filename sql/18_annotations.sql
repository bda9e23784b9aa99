-- Annotations are never moved or changed. The views derive their cluster from the lineage, which `prune` keeps, so an
-- annotation needs no lock and is not affected by a run that commits at the same time.
CREATE OR REPLACE FUNCTION molclust.find_successor(clustering_id integer, cluster_id bigint) RETURNS bigint
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    successor_id bigint := find_successor.cluster_id;
BEGIN
    -- The loop ends, because a successor was current in the run that last retired its predecessor.
    WHILE successor_id IS NOT NULL AND NOT EXISTS (
        SELECT FROM molclust.cluster k
        WHERE k.clustering_id = find_successor.clustering_id AND k.cluster_id = successor_id
    ) LOOP
        SELECT f.new_cluster_id INTO successor_id FROM molclust.flow f JOIN molclust.run r USING (run_id)
        WHERE f.old_cluster_id = successor_id AND f.event IN ('merged', 'retired')
          AND r.clustering_id = find_successor.clustering_id
        ORDER BY f.run_id DESC, f.shared DESC, f.new_cluster_id LIMIT 1;
    END LOOP;
    RETURN successor_id;
END
$$;
COMMENT ON FUNCTION molclust.find_successor IS
    'Private: the cluster itself if it is current, else the current cluster that it was mostly merged into, else null.';

CREATE OR REPLACE VIEW molclust.annotations AS
SELECT g.name AS clustering, coalesce(a.successor_id, a.cluster_id) AS cluster_id, a.name, a.note, a.author,
       a.updated_at, a.cluster_id AS annotated_cluster_id,
       CASE WHEN a.successor_id = a.cluster_id THEN 'current' WHEN a.successor_id IS NULL THEN 'retired'
            ELSE 'merged' END AS status
FROM (
    SELECT clustering_id, cluster_id, molclust.find_successor(clustering_id, cluster_id) AS successor_id,
{% for column in ["name", "note"] %}
           nullif((array_agg({{ column }} ORDER BY annotation_id DESC) FILTER (WHERE {{ column }} IS NOT NULL))[1], '')
               AS {{ column }},
{% endfor %}
           (array_agg(author ORDER BY annotation_id DESC))[1] AS author, max(created_at) AS updated_at
    FROM molclust.annotation GROUP BY clustering_id, cluster_id
) AS a
JOIN molclust.clustering g ON g.clustering_id = a.clustering_id
WHERE a.name IS NOT NULL OR a.note IS NOT NULL;
COMMENT ON VIEW molclust.annotations IS
    'The latest name and note of each annotated cluster. After a merge, cluster_id is the cluster that received most '
    'of its members, so a cluster can have several rows. The status is current, merged or retired.';

CREATE OR REPLACE VIEW molclust.annotation_history AS
SELECT a.clustering, a.cluster_id, a.name, a.note, a.author, a.created_at, a.annotation_id,
       g.clustering_id IS NULL AS is_dropped
FROM molclust.annotation a
LEFT JOIN molclust.clustering g ON g.clustering_id = a.clustering_id;
COMMENT ON VIEW molclust.annotation_history IS
    'Each name and note as it was given, also for dropped clusterings. Null is unchanged, and empty text is cleared.';

CREATE OR REPLACE FUNCTION molclust.annotate_cluster(
    clustering text, cluster_id bigint, name text DEFAULT NULL, note text DEFAULT NULL
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target record;
BEGIN
    IF annotate_cluster.name IS NULL AND annotate_cluster.note IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'An annotation needs a name or a note.';
    ELSIF length(annotate_cluster.name) > 200 OR annotate_cluster.name ~ '[\x01-\x1f\x7f]' THEN
        RAISE invalid_parameter_value
            USING MESSAGE = 'A cluster''s name must be one line of at most 200 characters.',
                  HINT = 'Put longer text in the note.';
    ELSIF length(annotate_cluster.note) > 10000 THEN
        RAISE invalid_parameter_value
            USING MESSAGE = format('A note is limited to 10000 characters, got %s.', length(annotate_cluster.note)),
                  HINT = 'Shorten it.';
    END IF;
    SELECT g.clustering_id, molclust.find_successor(g.clustering_id, annotate_cluster.cluster_id) AS successor_id,
           EXISTS (SELECT FROM molclust.annotation a
                   WHERE (a.clustering_id, a.cluster_id) = (g.clustering_id, annotate_cluster.cluster_id))
               AS is_annotated
    INTO target FROM molclust.clustering g WHERE g.name = annotate_cluster.clustering;
    IF NOT FOUND THEN
        RAISE undefined_object
            USING MESSAGE = format('There is no clustering named %L.', annotate_cluster.clustering),
                  HINT = 'The view molclust.runs lists them.';
    ELSIF target.successor_id IS NULL AND NOT target.is_annotated THEN
        RAISE undefined_object
            USING MESSAGE = format('%s has no cluster %s.', annotate_cluster.clustering,
                                   coalesce(annotate_cluster.cluster_id::text, 'NULL')),
                  HINT = 'The view molclust.clusters lists its clusters.';
    END IF;
    INSERT INTO molclust.annotation (clustering_id, clustering, cluster_id, name, note, author, created_at)
    VALUES (target.clustering_id, annotate_cluster.clustering, annotate_cluster.cluster_id,
            btrim(annotate_cluster.name), annotate_cluster.note,
            coalesce(nullif(current_setting('role'), 'none'), session_user), clock_timestamp());
END
$$;
COMMENT ON FUNCTION molclust.annotate_cluster IS
    'Sets the name or the note of a cluster. Null leaves a value unchanged, and empty text clears it. '
    'Earlier values remain in molclust.annotation_history.';
