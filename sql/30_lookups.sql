{% set find_clustering %}
    SELECT g.clustering_id INTO target_clustering_id FROM molclust.clustering g WHERE g.name = clustering;
    IF NOT FOUND THEN
        RAISE no_data_found USING MESSAGE = format('There is no clustering named %L', clustering),
            HINT = 'The view molclust.runs lists them.';
    END IF;
{% endset %}

CREATE OR REPLACE FUNCTION molclust.cluster_mates(clustering text, compound text, library text DEFAULT NULL)
RETURNS SETOF molclust.members LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    target_clustering_id integer;
    library_names text[];
    cluster_ids bigint[];
BEGIN
    {{ find_clustering }}
    SELECT array_agg(l.name ORDER BY l.name), array_agg(m.cluster_id) INTO library_names, cluster_ids
    FROM molclust.compound c
    JOIN molclust.library l ON l.library_id = c.library_id
    JOIN molclust.member m ON (m.clustering_id, m.compound_key) = (target_clustering_id, c.compound_key)
    WHERE c.name = compound AND (library IS NULL OR l.name = library);
    IF library_names IS NULL THEN
        RAISE no_data_found USING MESSAGE = format('Compound %L is not in the clustering %L', compound, clustering),
            HINT = 'Check the id. A new compound appears after the next run.';
    ELSIF cardinality(library_names) > 1 THEN
        RAISE too_many_rows USING
            MESSAGE = format('Compound %L is in several libraries: %s', compound, array_to_string(library_names, ', ')),
            HINT = 'Pass the library as the third argument.';
    END IF;
    RETURN QUERY
        SELECT m.* FROM molclust.members m WHERE m.clustering = clustering AND m.cluster_id = cluster_ids[1]
        ORDER BY m.similarity_to_medoid DESC, m.library, m.compound;
END $$;
COMMENT ON FUNCTION molclust.cluster_mates IS
    'All members of a compound''s cluster, by descending similarity to the medoid.';

CREATE OR REPLACE FUNCTION molclust.check_run(clustering text, run_id bigint)
RETURNS SETOF molclust.members LANGUAGE plpgsql STABLE PARALLEL SAFE ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    target_clustering_id integer;
    run_status text;
BEGIN
    {{ find_clustering }}
    SELECT r.status INTO run_status FROM molclust.run r
    WHERE r.clustering_id = target_clustering_id AND r.run_id = run_id;
    IF run_status IS DISTINCT FROM 'done' THEN
        RAISE no_data_found USING HINT = 'Choose a run whose status in molclust.runs is done.',
            MESSAGE = format('Run %s of %L %s', run_id, clustering, CASE run_status
                WHEN 'pruned' THEN 'was pruned' WHEN 'failed' THEN 'failed' ELSE 'does not exist' END);
    END IF;
END $$;
COMMENT ON FUNCTION molclust.check_run IS 'Private: raises unless the status of the run is done. It returns no rows.';

{% set run_id = "members_at.run_id" %}
{% set find_run %}FROM molclust.clustering g JOIN molclust.run r USING (clustering_id)
        WHERE g.name = members_at.clustering AND r.run_id = {{ run_id }}{% endset %}
{% set membership_columns %}clustering_id, compound_key, cluster_id, subcluster_id, centre_key, is_false_singleton,
        since_run{% endset %}
-- The planner inlines a stable SQL function without a SET clause, unless an argument is a subquery. The caller's
-- conditions can then use indexes, and joins whose columns are not read are removed.
CREATE OR REPLACE FUNCTION molclust.members_at(clustering text, run_id bigint, cluster_id bigint DEFAULT NULL)
RETURNS SETOF molclust.members LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
-- As a branch, the check runs whatever the caller's conditions are. As a WHERE, it would prevent the removal of joins.
SELECT * FROM molclust.check_run(members_at.clustering, members_at.run_id)
{# All clusters and one cluster are separate branches, so that each has a suitable plan when it is not inlined. #}
{% for is_one_cluster in [false, true] %}
UNION ALL
{% set membership %}(SELECT members_at.clustering AS name, (SELECT r.recipe_id {{ find_run }})) g
JOIN (
    -- A WHERE here would prevent index lookups.
    SELECT {{ membership_columns }}, {{ 2**63 - 1 }} AS until_run FROM molclust.member
    UNION ALL
    SELECT {{ membership_columns }}, until_run FROM molclust.past_member
) m ON m.clustering_id = (SELECT clustering_id {{ find_run }})
    AND m.since_run <= {{ run_id }} AND m.until_run > {{ run_id }}
    AND {{ "m.cluster_id = members_at.cluster_id" if is_one_cluster else "members_at.cluster_id IS NULL" }}
LEFT JOIN molclust.cluster unchanged ON (unchanged.clustering_id, unchanged.cluster_id) = (m.clustering_id, m.cluster_id)
    AND unchanged.since_run <= {{ run_id }}
-- With outdated statistics, a join would read all past clusters for each member. A subquery is an index lookup.
CROSS JOIN LATERAL (
    SELECT coalesce(unchanged.medoid_key, (
        SELECT p.medoid_key FROM molclust.past_cluster p
        WHERE (p.clustering_id, p.cluster_id) = (m.clustering_id, m.cluster_id)
          AND p.since_run <= {{ run_id }} AND p.until_run > {{ run_id }}
    )) AS medoid_key
) k
{% endset %}{% include "parts/member_columns.sql" %}
{% if is_one_cluster %}WHERE members_at.cluster_id IS NOT NULL;{% endif %}
{% endfor %}
END;
COMMENT ON FUNCTION molclust.members_at IS
    'The rows of the view members as of an earlier run, for all clusters or one. Properties are the current ones.';

{% set overlap_ratio = "bit_count(f.bits & query)::float8 / (f.popcount + query_popcount)" %}
{% set common_bits = "round(hit.overlap_ratio * hit.popcount_sum)" %}
{% set tanimoto = common_bits ~ " / (hit.popcount_sum - " ~ common_bits ~ ")" %}
-- enable_nestloop is off because, after many withdrawals and before ANALYZE, the planner would compare each
-- fingerprint with each withdrawn compound.
CREATE OR REPLACE FUNCTION molclust.scan_fingerprints(
    library_id integer, last_serial bigint, recipe_id integer, query varbit, min_similarity float8, max_rows bigint,
    after_serial bigint DEFAULT 0
) RETURNS TABLE (compound_key bigint, similarity float8) LANGUAGE plpgsql STABLE ROWS 10
SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan SET jit = off SET enable_nestloop = off AS $$
#variable_conflict use_variable
DECLARE
    query_popcount integer := bit_count(query);
BEGIN
    -- overlap_ratio (common bits / popcount_sum) has the same order as Tanimoto, but needs only one bit_count.
    -- The outer query applies the exact threshold.
    RETURN QUERY
        SELECT hit.compound_key, {{ tanimoto }}
        FROM (
            SELECT f.compound_key, f.popcount + query_popcount AS popcount_sum, {{ overlap_ratio }} AS overlap_ratio
            FROM molclust.fingerprint f
            WHERE query_popcount > 0 AND f.recipe_id = recipe_id
              AND f.compound_key > (library_id::bigint << 40) + after_serial
              AND f.compound_key <= (library_id::bigint << 40) + last_serial
              AND f.popcount BETWEEN floor(min_similarity * query_popcount)::integer
                  AND least(ceil(query_popcount / greatest(min_similarity, 0.00003)), 32768)::integer
              AND (min_similarity = 0 OR {{ overlap_ratio }} > min_similarity / (1 + min_similarity) - 1e-12)
              AND NOT EXISTS (
                  SELECT FROM molclust.compound c WHERE c.compound_key = f.compound_key
                     AND c.library_id = library_id AND c.withdrawn_revision IS NOT NULL)
            ORDER BY 3 DESC, 1 LIMIT max_rows
        ) hit
        WHERE hit.overlap_ratio > 0 AND {{ tanimoto }} >= min_similarity
        ORDER BY hit.overlap_ratio DESC, 1;
END $$;
COMMENT ON FUNCTION molclust.scan_fingerprints IS 'Private: compares one fingerprint with those of a library after after_serial.';

CREATE OR REPLACE FUNCTION molclust.nearest_keys(
    library text, compound text, min_similarity float8, max_rows integer, kind text, bits integer, as_drawn boolean
) RETURNS TABLE (compound_key bigint, similarity float8) LANGUAGE plpgsql STABLE ROWS 10
SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    target_library molclust.library;
    default_recipe molclust.recipe;
    query molclust.fingerprint;
    query_key bigint;
BEGIN
    IF (min_similarity BETWEEN 0 AND 1) IS NOT TRUE OR max_rows < 0 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'min_similarity must be from 0 to 1, and max_rows at least 0';
    END IF;
    SELECT l.* INTO target_library FROM molclust.library l WHERE l.name = library;
    SELECT c.compound_key INTO query_key FROM molclust.compound c
    WHERE c.library_id = target_library.library_id AND c.name = compound AND c.withdrawn_revision IS NULL;
    IF NOT FOUND THEN
        RAISE no_data_found USING MESSAGE = format('There is no compound %L in a library %L', compound, library),
            HINT = 'The view molclust.compounds lists them.';
    END IF;
    SELECT r.* INTO default_recipe FROM molclust.recipe r WHERE r.recipe_id = target_library.recipe_id;
    kind := coalesce(lower(kind), default_recipe.kind);
    SELECT f.* INTO query
    FROM molclust.coverage v
    JOIN molclust.recipe r ON r.recipe_id = v.recipe_id
    JOIN molclust.fingerprint f ON (f.compound_key, f.recipe_id) = (query_key, v.recipe_id)
    WHERE v.library_id = target_library.library_id AND v.through_serial >= target_library.last_serial
      AND r.kind = kind
      AND r.bits = coalesce(
          bits, CASE kind WHEN default_recipe.kind THEN default_recipe.bits WHEN 'maccs' THEN r.bits ELSE 2048 END)
      AND r.as_drawn = coalesce(as_drawn, default_recipe.as_drawn)
    ORDER BY r.recipe_id = default_recipe.recipe_id DESC, r.recipe_id DESC LIMIT 1;
    IF NOT FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('This %s fingerprint is not stored for all compounds of %L', kind, library),
            HINT = 'Run `molclustdb search` with that fingerprint once to compute it.';
    END IF;
    RETURN QUERY SELECT * FROM molclust.scan_fingerprints(
        target_library.library_id, target_library.last_serial, query.recipe_id, query.bits, min_similarity, max_rows);
END $$;
COMMENT ON FUNCTION molclust.nearest_keys IS 'Private: returns the compound keys and similarities for similar_to.';

-- Written in SQL, because PL/pgSQL does not allow a result column with the same name as a parameter.
CREATE OR REPLACE FUNCTION molclust.similar_to(
    library text, compound text, min_similarity float8 DEFAULT 0, max_rows integer DEFAULT 10,
    fingerprint text DEFAULT NULL, bits integer DEFAULT NULL, as_drawn boolean DEFAULT NULL
) RETURNS TABLE (library text, compound text, smiles text, similarity float8, properties jsonb)
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT $1, c.name, c.smiles, hit.similarity, c.properties
    FROM molclust.nearest_keys($1, $2, $3, $4, $5, $6, $7) hit
    JOIN molclust.compound c USING (compound_key)
    ORDER BY hit.similarity DESC, hit.compound_key
$$;
COMMENT ON FUNCTION molclust.similar_to IS
    'The compounds of a library that are most similar to one of them, including itself. A null max_rows returns all.';
