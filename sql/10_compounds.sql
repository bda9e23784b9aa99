CREATE OR REPLACE VIEW molclust.compounds AS
SELECT l.name AS library, c.name AS compound, c.smiles, coalesce(c.parent_smiles, c.smiles) AS parent_smiles,
       c.properties, c.heavy_atoms, c.is_peptide, c.is_inorganic, c.is_mixture, c.registered_at, c.compound_key
FROM molclust.compound c
JOIN molclust.library l ON l.library_id = c.library_id
    -- Redundant, but lets the planner find a library's compounds by a range scan of the primary key.
    AND c.compound_key BETWEEN l.library_id::bigint << 40 AND (l.library_id::bigint << 40) + l.last_serial
WHERE c.withdrawn_revision IS NULL;
COMMENT ON VIEW molclust.compounds IS
    'Compounds that are not withdrawn. compound_key identifies a version of a compound, and increases with registration.';

CREATE OR REPLACE VIEW molclust.records AS
SELECT l.name AS library, c.name AS compound, s.name AS source, r.record, r.properties, r.load_number
FROM (
    -- The join to source excludes compounds whose records are in record. A WHERE here would prevent index lookups.
    SELECT compound_key, source_id, record, properties, 1 AS load_number FROM molclust.compound
    UNION ALL
    SELECT compound_key, source_id, record, properties, load_number FROM molclust.record
) r
JOIN molclust.compound c USING (compound_key)
JOIN molclust.library l ON l.library_id = c.library_id
JOIN molclust.source s ON s.source_id = r.source_id
WHERE c.withdrawn_revision IS NULL;
COMMENT ON VIEW molclust.records IS
    'Each source record of each compound, including repeated measurements. Among the records of one compound, those '
    'of the latest import or registration have the highest load_number.';

CREATE OR REPLACE VIEW molclust.rejects AS
SELECT l.name AS library, s.name AS source, r.record, r.name AS compound, r.text, r.reason, r.rejected_at
FROM molclust.reject r
JOIN molclust.source s USING (source_id)
JOIN molclust.library l USING (library_id);
COMMENT ON VIEW molclust.rejects IS 'Records that were rejected, with the reason.';
