CREATE OR REPLACE FUNCTION molclust.get_library_marks(library_names text[]) RETURNS jsonb LANGUAGE sql STABLE
RETURN (
    SELECT coalesce(jsonb_object_agg(l.library_id, jsonb_build_array(l.last_serial, l.revision, l.recipe_id, (
        SELECT count(f.repaired_after_run) FROM molclust.fingerprint_failure f WHERE f.library_id = l.library_id))), '{}')
    FROM molclust.library l WHERE l.name = ANY(library_names));
COMMENT ON FUNCTION molclust.get_library_marks IS
    'Private: a value that changes whenever the hits of a search of these libraries may change.';

CREATE OR REPLACE VIEW molclust.search_hits AS
SELECT s.name AS search, l.name AS library, c.name AS compound, c.smiles, h.similarity,
       (ARRAY['structure', 'parent', 'tautomer', 'stereoisomer'])[h.level_index + 1] AS match, h.compound_key
FROM molclust.search s
JOIN molclust.search_hit h ON h.search_id = s.search_id
JOIN molclust.compound c ON c.compound_key = h.compound_key
JOIN molclust.library l ON l.library_id = c.library_id
WHERE c.withdrawn_revision IS NULL;
COMMENT ON VIEW molclust.search_hits IS
    'The hits of each saved search. similarity is null except in a similarity search, and match except in an exact one.';

CREATE OR REPLACE VIEW molclust.searches AS
SELECT s.name AS search, s.kind, s.query,
       CASE WHEN s.error IS NOT NULL THEN 'failed'
            WHEN s.searched_at IS NULL THEN 'pending'
            WHEN s.marks IS DISTINCT FROM molclust.get_library_marks(s.libraries)
                OR EXISTS (SELECT FROM molclust.queued q WHERE q.library = ANY(s.libraries)) THEN 'outdated'
            ELSE 'current' END AS status,
       s.libraries,
       CASE WHEN s.version IS NOT NULL THEN (
           SELECT count(*) FROM molclust.search_hit h WHERE h.search_id = s.search_id) END AS hits,
       s.error, s.min_similarity, s.top, s.fingerprint, s.bits, s.level, s.as_drawn, s.use_chirality, s.timeout,
       s.author, s.created_at, s.searched_at
-- The subquery keeps the view from being updatable.
FROM (TABLE molclust.search) s;
COMMENT ON VIEW molclust.searches IS
    'The saved searches. The status is pending, current, outdated or failed. hits is their number at searched_at.';

-- This replaces a foreign key, which would make storing many hits several times slower.
CREATE OR REPLACE FUNCTION molclust.delete_search_hits() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM molclust.search_hit WHERE search_id = OLD.search_id;
    NOTIFY molclust_searches;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION molclust.delete_search_hits IS 'Private: deletes the hits of a deleted search.';
CREATE OR REPLACE TRIGGER delete_search_hits AFTER DELETE ON molclust.search
FOR EACH ROW EXECUTE FUNCTION molclust.delete_search_hits();

CREATE OR REPLACE FUNCTION molclust.drop_search(name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM molclust.search s WHERE s.name = drop_search.name;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('There is no search named %L.', name),
            HINT = 'The view molclust.searches lists them.';
    END IF;
END $$;
COMMENT ON FUNCTION molclust.drop_search IS 'Deletes a saved search and its hits.';

CREATE OR REPLACE FUNCTION molclust.check_can_commit(commit_error text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    COMMIT;  -- always fails in a function, which gives the message to compare with in the server's language
EXCEPTION WHEN invalid_transaction_termination THEN
    IF SQLERRM = commit_error THEN
        RAISE active_sql_transaction USING
            MESSAGE = 'save_search cannot run inside a transaction, because the worker would not see the search.',
            HINT = 'Send the CALL alone with autocommit on, or use molclust.request_search, which does not wait.';
    END IF;
END $$;
COMMENT ON FUNCTION molclust.check_can_commit IS
    'Private: raises if commit_error is the error of a COMMIT in a function or in a transaction block.';

{% set options = [
    ("smiles", "text"), ("substructure", "text"), ("smarts", "text"), ("min_similarity", "float8"),
    ("timeout", "float8"), ("top", "bigint"), ("exact", "boolean"), ("level", "text"), ("as_drawn", "boolean"),
    ("use_chirality", "boolean"), ("fingerprint", "text"), ("bits", "integer")] %}
{% for library_type in ["text", "text[]"] %}
{% set parameters %}name text, library {{ library_type }}
    {%- for name, type in options %}, {{ name }} {{ type }} DEFAULT NULL{% endfor %}{% endset %}
{% set signature %}text, {{ library_type }}{% for _, type in options %}, {{ type }}{% endfor %}{% endset %}
CREATE OR REPLACE FUNCTION molclust.request_search({{ parameters }}) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    library_names text[] := {{ "ARRAY[library]" if library_type == "text" else "ARRAY(SELECT unnest(library))" }};
    library_name text;
    query text := btrim(coalesce(smiles, substructure, smarts), E' \t\r\n');
    kind text := CASE WHEN smarts IS NOT NULL THEN 'smarts' WHEN substructure IS NOT NULL THEN 'substructure'
                      WHEN exact THEN 'exact' ELSE 'similarity' END;
    inapplicable_option text := CASE
{% for name in ["min_similarity", "top", "fingerprint", "bits"] %}
        WHEN {{ name }} IS NOT NULL AND kind <> 'similarity' THEN '{{ name }}'
{% endfor %}
        WHEN exact AND kind <> 'exact' THEN 'exact'
        WHEN level IS NOT NULL AND kind <> 'exact' THEN 'level'
        WHEN as_drawn IS NOT NULL AND kind = 'exact' THEN 'as_drawn'
        WHEN use_chirality AND smiles IS NOT NULL THEN 'use_chirality' END;
    error_message text := CASE
        WHEN name IS NULL OR btrim(name) = '' OR length(name) > 200 OR name ~ '[\x01-\x1f\x7f]'
            THEN 'A search needs a name of 1 to 200 printable characters.'
        WHEN cardinality(library_names) = 0 THEN 'A search needs at least one library.'
        WHEN num_nonnulls(smiles, substructure, smarts) <> 1 OR query = ''
            THEN 'Pass exactly one of smiles, substructure and smarts.'
        WHEN length(query) > 100000 THEN 'The query has more than 100,000 characters.'
        WHEN inapplicable_option IS NOT NULL
            THEN format('%s does not apply to a search of the kind %s. Omit it.', inapplicable_option, kind)
        WHEN min_similarity NOT BETWEEN 0 AND 1 THEN format('min_similarity must be from 0 to 1, got %s.', min_similarity)
        WHEN top < 1 THEN format('top must be at least 1, got %s.', top)
        WHEN timeout NOT BETWEEN 0.001 AND 1000000
            THEN format('timeout must be from 0.001 to 1000000 seconds, got %s.', timeout) END;
    new_search_id integer;
BEGIN
    IF error_message IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = error_message;
    END IF;
    FOREACH library_name IN ARRAY library_names LOOP
        IF NOT EXISTS (SELECT FROM molclust.library l WHERE l.name = library_name
                       UNION ALL SELECT FROM molclust.queued q WHERE q.library = library_name) THEN
            RAISE undefined_object USING MESSAGE = format('There is no library named %L.', library_name);
        END IF;
    END LOOP;
    IF kind = 'similarity' AND min_similarity IS NULL THEN
        top := coalesce(top, 10);
    END IF;
    INSERT INTO molclust.search AS s (
        name, kind, query, libraries, min_similarity, top, fingerprint, bits, level, as_drawn, use_chirality, timeout)
    VALUES (
        name, kind, query, library_names, min_similarity, top, fingerprint, bits, level, as_drawn, use_chirality, timeout)
    RETURNING s.search_id INTO new_search_id;
    NOTIFY molclust_searches;
    RETURN new_search_id;
END $$;
COMMENT ON FUNCTION molclust.request_search({{ signature }}) IS
    'Like save_search, but works inside a transaction and does not wait. The view searches shows the outcome.';

-- A procedure that commits can have neither SECURITY DEFINER nor a SET clause, so this one runs as its caller.
CREATE OR REPLACE PROCEDURE molclust.save_search({{ parameters }}) LANGUAGE plpgsql AS $$
#variable_conflict use_variable
DECLARE
    deadline timestamptz;
    new_search_id integer;
    new_search molclust.search;
BEGIN
    BEGIN
        COMMIT;  -- always fails in a block with a handler, but with another message if the caller is in a transaction
    EXCEPTION WHEN invalid_transaction_termination THEN
        PERFORM molclust.check_can_commit(SQLERRM);
    END;
    new_search_id := molclust.request_search(name, library{% for name, _ in options %}, {{ name }}{% endfor %});
    IF NOT EXISTS (TABLE molclust.workers) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'No worker is connected, so the search was not saved.',
            HINT = 'Start one with `molclustdb worker`, or run `molclustdb search` with --save.';
    END IF;
    deadline := pg_catalog.clock_timestamp() + timeout * interval '1 second';
    LOOP
        COMMIT;  -- also renews the snapshots of the tables and of pg_stat_activity
        SELECT * INTO new_search FROM molclust.search s WHERE s.search_id = new_search_id;
        IF NOT FOUND THEN
            RAISE object_not_in_prerequisite_state
                USING MESSAGE = pg_catalog.format('The search %L was dropped or replaced before it finished.', name);
        ELSIF new_search.searched_at IS NOT NULL THEN
            RETURN;
        ELSIF new_search.error IS NOT NULL OR pg_catalog.clock_timestamp() > deadline THEN
            DELETE FROM molclust.search s WHERE s.search_id = new_search_id AND s.searched_at IS NULL;
            CONTINUE WHEN NOT FOUND;
            COMMIT;
            IF new_search.error IS NOT NULL THEN
                RAISE data_exception USING MESSAGE = new_search.error, DETAIL = 'The search was not saved.';
            END IF;
            RAISE query_canceled USING HINT = 'Make the query more specific, or raise timeout.',
                MESSAGE = pg_catalog.format(
                    'The search %L exceeded its timeout of %s seconds, so it was not saved.', name, timeout);
        ELSIF NOT EXISTS (TABLE molclust.workers) THEN
            RAISE object_not_in_prerequisite_state
                USING MESSAGE = pg_catalog.format('The worker disconnected before it finished the search %L.', name),
                      HINT = 'The search stays pending until a worker connects. See molclust.searches.';
        END IF;
        PERFORM pg_catalog.pg_sleep(0.05);
    END LOOP;
END $$;
COMMENT ON PROCEDURE molclust.save_search({{ signature }}) IS
    'Saves a similarity, exact or substructure search, replacing any of the same name, and returns once the worker '
    'has stored its hits in search_hits. timeout is in seconds. It commits, so it cannot run inside a transaction.';
{% endfor %}
