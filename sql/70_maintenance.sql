{% set member_columns = "clustering_id, cluster_id, compound_key, since_run" %}
{% set cluster_columns = "clustering_id, cluster_id, size, since_run" %}
-- SECURITY DEFINER, because ANALYZE skips a table with only a warning unless the table's owner runs it.
CREATE OR REPLACE FUNCTION molclust.analyze_table(table_name text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    CASE table_name
{% for table, columns, related_tables in [
    ("compound", "compound_key, library_id, source_id, name, withdrawn_revision", ", molclust.library"),
    ("fingerprint", "compound_key, recipe_id, digest, popcount", ""),
    ("member", member_columns, ""), ("past_member", member_columns ~ ", until_run", ""),
    ("cluster", cluster_columns, ""), ("past_cluster", cluster_columns ~ ", until_run", "")] %}
    WHEN '{{ table }}' THEN ANALYZE (SKIP_LOCKED) molclust.{{ table }} ({{ columns }}){{ related_tables }};
{% endfor %}
    END CASE;
END $$;
COMMENT ON FUNCTION molclust.analyze_table IS 'Private: updates the planner statistics of a table after a large write.';

-- SECURITY DEFINER, because a row lock needs the UPDATE privilege, which an analyst lacks.
CREATE OR REPLACE FUNCTION molclust.lock_libraries_against_drop(library_ids integer[])
RETURNS SETOF integer LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT library_id FROM molclust.library WHERE library_id = ANY(library_ids) FOR KEY SHARE
$$;
COMMENT ON FUNCTION molclust.lock_libraries_against_drop IS
    'Private: keeps libraries from being dropped until the transaction ends, and returns the ids of those that exist.';
