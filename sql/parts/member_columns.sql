{# The query of the view `members`. The variable `membership` is a FROM list with the clustering `g`, its members `m`
   and their clusters `k`. The planner removes each outer join whose columns are not read. #}
{% macro tanimoto(a, b) -%}
coalesce(bit_count({{ a }}.bits & {{ b }}.bits)::float8
         / nullif({{ a }}.popcount + {{ b }}.popcount - bit_count({{ a }}.bits & {{ b }}.bits), 0), 0)
{%- endmacro %}
SELECT g.name AS clustering, m.cluster_id, m.subcluster_id, l.name AS library, c.name AS compound, c.smiles,
       c.properties, {{ tanimoto("member_fp", "medoid_fp") }} AS similarity_to_medoid,
       m.compound_key = k.medoid_key AS is_medoid, centre_library.name AS centre_library, centre_compound.name AS centre,
       {{ tanimoto("member_fp", "centre_fp") }} AS similarity_to_centre,
       m.compound_key = m.centre_key AS is_centre, m.is_false_singleton, m.compound_key
FROM {{ membership }}
JOIN molclust.compound c ON c.compound_key = m.compound_key
JOIN molclust.library l ON l.library_id = c.library_id
LEFT JOIN molclust.compound centre_compound ON centre_compound.compound_key = m.centre_key
LEFT JOIN molclust.library centre_library ON centre_library.library_id = centre_compound.library_id
LEFT JOIN molclust.fingerprint member_fp
    ON (member_fp.compound_key, member_fp.recipe_id) = (m.compound_key, g.recipe_id)
LEFT JOIN molclust.fingerprint medoid_fp
    ON (medoid_fp.compound_key, medoid_fp.recipe_id) = (k.medoid_key, g.recipe_id)
LEFT JOIN molclust.fingerprint centre_fp
    ON (centre_fp.compound_key, centre_fp.recipe_id) = (m.centre_key, g.recipe_id)
