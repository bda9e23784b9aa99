{% macro check_compound_and_properties(routine) %}
    IF btrim({{ routine }}.compound) = '' OR length({{ routine }}.compound) > 500 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'A compound needs an id of 1 to 500 characters.';
    END IF;
    IF jsonb_typeof(property_values) <> 'object'
        OR jsonb_path_exists(
            property_values, 'strict $.* ? (@.type() == "object" || @.type() == "array")', silent => true)
    THEN
        RAISE invalid_parameter_value
            USING MESSAGE = 'Properties must be a JSON object whose values are text, numbers or booleans.';
    END IF;
{% endmacro %}

CREATE OR REPLACE FUNCTION molclust.register(
    library text, compound text, smiles text, properties jsonb DEFAULT '{}', replace boolean DEFAULT false
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    property_values jsonb := coalesce(nullif(register.properties, 'null'), '{}');
    target record;
BEGIN
    IF register.library IS NULL OR register.compound IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'A registration needs a library and a compound id.';
    END IF;
    IF btrim(register.library) = '' OR length(register.library) > 200 OR register.library ~ '[\x01-\x1f\x7f]' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'A library needs a name of 1 to 200 printable characters.';
    END IF;
    {{ check_compound_and_properties("register") }}
    SELECT l.link_query IS NOT NULL AS is_linked, starts_with(r.kind, 'fps:') AS is_fps INTO target
    FROM molclust.library l JOIN molclust.recipe r USING (recipe_id) WHERE l.name = register.library;
    IF target.is_linked THEN
        RAISE object_not_in_prerequisite_state
            USING MESSAGE = format('The library %L follows a linked query.', register.library),
                  HINT = 'Change the linked table instead.';
    ELSIF target.is_fps THEN
        RAISE object_not_in_prerequisite_state
            USING MESSAGE = format('The library %L came from an FPS file and takes no structures.', register.library),
                  HINT = 'Register to another library.';
    END IF;
    INSERT INTO molclust.queued (library, action, name, smiles, properties)
    VALUES (register.library, CASE WHEN register.replace THEN 'replace' ELSE 'register' END,
            register.compound, register.smiles, property_values);
    PERFORM pg_notify('molclust', register.library);
END
$$;
COMMENT ON FUNCTION molclust.register(text, text, text, jsonb, boolean) IS
    'Queues a compound inside the caller''s transaction. The worker, or the next clustering run, registers it and '
    'creates the library if needed. An invalid SMILES is then recorded in molclust.rejects, as is an existing id '
    'with a different structure unless replace is true.';

CREATE OR REPLACE FUNCTION molclust.withdraw(library text, compound text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target record;
BEGIN
    IF withdraw.library IS NULL OR withdraw.compound IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'A withdrawal needs a library and a compound id.';
    END IF;
    -- One statement has one snapshot, so a compound that is being moved from the queue to the library is not missed.
    SELECT l.library_id IS NOT NULL OR EXISTS (SELECT FROM molclust.queued q WHERE q.library = withdraw.library)
               AS has_library,
           l.link_query IS NOT NULL AS is_linked,
           coalesce(
               (SELECT q.action <> 'withdraw' FROM molclust.queued q
                WHERE q.library = withdraw.library AND q.name = withdraw.compound AND q.action <> 'set_properties'
                ORDER BY q.queued_id DESC LIMIT 1),
               EXISTS (SELECT FROM molclust.compound c
                       WHERE c.name = withdraw.compound COLLATE "C" AND c.library_id = l.library_id
                         AND c.withdrawn_revision IS NULL)
           ) AS has_compound
    INTO target FROM (SELECT) AS single_row LEFT JOIN molclust.library l ON l.name = withdraw.library;
    IF NOT target.has_library THEN
        RAISE undefined_object USING MESSAGE = format('There is no library named %L.', withdraw.library);
    ELSIF target.is_linked THEN
        RAISE object_not_in_prerequisite_state
            USING MESSAGE = format('The library %L follows a linked query.', withdraw.library),
                  HINT = 'Change the linked table instead.';
    ELSIF NOT target.has_compound THEN
        RAISE no_data_found
            USING MESSAGE = format('The library %L has no compound %L.', withdraw.library, withdraw.compound);
    END IF;
    INSERT INTO molclust.queued (library, action, name) VALUES (withdraw.library, 'withdraw', withdraw.compound);
    PERFORM pg_notify('molclust', withdraw.library);
END
$$;
COMMENT ON FUNCTION molclust.withdraw(text, text) IS
    'Queues the removal of a compound from later runs, inside the caller''s transaction. Earlier runs and picks keep '
    'it. An unknown library or id raises an error.';

CREATE OR REPLACE FUNCTION molclust.set_properties(library text, compound text, properties jsonb)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    property_values jsonb := coalesce(nullif(set_properties.properties, 'null'), '{}');
    target record;
BEGIN
    IF set_properties.library IS NULL OR set_properties.compound IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'Property values need a library and a compound id.';
    END IF;
    {{ check_compound_and_properties("set_properties") }}
    SELECT l.library_id IS NOT NULL OR EXISTS (SELECT FROM molclust.queued q WHERE q.library = set_properties.library)
               AS has_library,
           l.link_query IS NOT NULL AS is_linked
    INTO target FROM (SELECT) AS single_row LEFT JOIN molclust.library l ON l.name = set_properties.library;
    IF NOT target.has_library THEN
        RAISE undefined_object USING MESSAGE = format('There is no library named %L.', set_properties.library);
    ELSIF target.is_linked THEN
        RAISE object_not_in_prerequisite_state
            USING MESSAGE = format('The library %L follows a linked query.', set_properties.library),
                  HINT = 'Change the linked table instead.';
    END IF;
    INSERT INTO molclust.queued (library, action, name, properties)
    VALUES (set_properties.library, 'set_properties', set_properties.compound, property_values);
    PERFORM pg_notify('molclust', set_properties.library);
END
$$;
COMMENT ON FUNCTION molclust.set_properties(text, text, jsonb) IS
    'Queues property values for a known compound, inside the caller''s transaction. The worker, or the next command '
    'that uses the library, applies them. An unknown id is then recorded in molclust.rejects.';
