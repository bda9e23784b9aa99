{% set qualifier = "(?:[<>]=?|[=~≤≥≈])" %}
CREATE OR REPLACE FUNCTION molclust.parse_number(value text) RETURNS numeric
LANGUAGE plpgsql IMMUTABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- The limits on the length and the exponent keep the cast from overflowing.
    RETURN CASE
        WHEN length(value) > 400 THEN NULL
        WHEN value ~ '^ *{{ qualifier }}? *[-+−]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})? *$'
            THEN translate(value, '−<>=~≤≥≈ ', '-')
        -- An import resolves the separators of plain numbers only. These are the unambiguous forms of a bound.
        WHEN value ~ '^ *{{ qualifier }} *[1-9][0-9]{0,2}(?:[, ][0-9]{3})*[, ]000 *$'
            THEN translate(value, ',<>=~≤≥≈ ', '')
        WHEN value ~ '^ *{{ qualifier }} *[-−]?(?:0,[0-9]+|[0-9]+,[0-9]{1,2}) *$'
            THEN translate(value, '−,<>=~≤≥≈ ', '-.')
    END;
END $$;
COMMENT ON FUNCTION molclust.parse_number IS 'Private: the number in a text such as 5.0 or <1, else null.';

-- These functions have no SET clause and are not STRICT, so that the planner inlines them. A RETURN body is bound when
-- it is created, so it does not depend on the caller's search_path.
CREATE OR REPLACE FUNCTION molclust.to_float(value numeric) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN abs(value) < 1e-300 THEN 0 WHEN abs(value) <= 1e300 THEN value::float8 END;
COMMENT ON FUNCTION molclust.to_float IS 'Private: a cast to float8 that gives null on overflow, and 0 on underflow.';

CREATE OR REPLACE FUNCTION molclust.to_number(value jsonb) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE jsonb_typeof(value)
    WHEN 'number' THEN molclust.to_float(value::numeric)
    WHEN 'string' THEN molclust.to_float(molclust.parse_number(value #>> '{}'))
END;
COMMENT ON FUNCTION molclust.to_number IS
    'The number in a property value, else null. A qualified value such as <1 gives its bound. It never raises.';

CREATE OR REPLACE FUNCTION molclust.numeric_value(compound_key bigint, property text) RETURNS float8
LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
BEGIN
    RETURN coalesce(
        (SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY molclust.to_number(latest.value))
         FROM (SELECT r.properties -> property AS value FROM molclust.record r
               WHERE r.compound_key = compound_key AND r.properties ? property
               ORDER BY r.load_number DESC FETCH FIRST ROW WITH TIES) latest),
        -- A compound with a single record stores it inline.
        (SELECT molclust.to_number(c.properties -> property) FROM molclust.compound c
         WHERE c.compound_key = compound_key));
END $$;
COMMENT ON FUNCTION molclust.numeric_value IS
    'The median of the numbers that a compound has for a property, in the latest source that gave the property.';
