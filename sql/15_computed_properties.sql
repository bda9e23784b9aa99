CREATE OR REPLACE VIEW molclust.computed_properties AS
SELECT l.name AS library, s.name, s.software, s.computed_at
FROM molclust.computed_set s JOIN molclust.library l USING (library_id);
COMMENT ON VIEW molclust.computed_properties IS
    'The sets (identifiers, descriptors, alerts) that are computed for each library. Each covers all its compounds.';

CREATE OR REPLACE FUNCTION molclust.warn_if_not_computed(set_name text) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    library_names text := (
        SELECT string_agg(quote_literal(l.name), ', ' ORDER BY l.name)
        FROM molclust.library l JOIN molclust.recipe r USING (recipe_id)
        WHERE NOT starts_with(r.kind, 'fps:') AND NOT EXISTS (
            SELECT FROM molclust.computed_set s WHERE (s.library_id, s.name) = (l.library_id, set_name)));
BEGIN
    IF library_names IS NOT NULL THEN
        RAISE WARNING 'molclust.% omits the libraries for which it is not computed: %', set_name, library_names
            USING HINT = format('To include one, run `molclustdb compute LIBRARY %s`.', set_name);
    END IF;
    RETURN true;
END $$;
COMMENT ON FUNCTION molclust.warn_if_not_computed IS
    'Private: warns of the libraries that the view of a computed set omits, and returns true.';

{# The subquery makes the warning a one-time filter, which runs once whatever the plan is. #}
{% macro from_table(table, set_name, join="") %}
FROM molclust.compounds c JOIN molclust.{{ table }} t USING (compound_key) {{ join }}
WHERE (SELECT molclust.warn_if_not_computed('{{ set_name }}'))
{% endmacro %}

CREATE OR REPLACE VIEW molclust.identifiers AS
SELECT c.library, c.compound, t.canonical_smiles, t.canonical_parent_smiles, t.inchikey, t.parent_inchikey, t.error,
       c.compound_key
{{ from_table("identifier", "identifiers") }};
COMMENT ON VIEW molclust.identifiers IS
    'The canonical SMILES and standard InChIKey of each compound, as drawn and of its parent. error explains nulls.';

CREATE OR REPLACE VIEW molclust.descriptors AS
SELECT c.library, c.compound, t.mw, t.logp, t.tpsa, t.hbd, t.hba, t.rotatable_bonds, t.rings, t.aromatic_rings,
       t.fraction_csp3, t.qed, t.scaffold, t.error, c.compound_key
{{ from_table("descriptor", "descriptors") }};
COMMENT ON VIEW molclust.descriptors IS 'RDKit''s descriptors of the parent of each compound. error explains nulls.';

CREATE OR REPLACE VIEW molclust.alerts AS
SELECT c.library, c.compound, a.catalog, a.alert, t.error, c.compound_key
{{ from_table("alert", "alerts", "LEFT JOIN unnest(t.catalogs, t.alerts) AS a (catalog, alert) ON true") }}
  AND t.has_alert IS NOT FALSE;
COMMENT ON VIEW molclust.alerts IS
    'Each PAINS, Brenk or NIH alert that the parent of a compound matches. A compound that could not be checked has '
    'one row with a null alert and an error.';
