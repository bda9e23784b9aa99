CREATE OR REPLACE VIEW molclust.fingerprint_failures AS
SELECT l.name AS library, c.name AS compound, c.smiles, r.kind AS fingerprint, r.bits, r.as_drawn, r.software,
       f.reason, f.attempts, f.last_attempt_at, f.next_attempt_at
FROM molclust.fingerprint_failure f
JOIN molclust.compound c USING (compound_key)
JOIN molclust.library l ON l.library_id = f.library_id
JOIN molclust.recipe r ON r.recipe_id = f.recipe_id
WHERE f.repaired_after_run IS NULL AND c.withdrawn_revision IS NULL
  AND NOT EXISTS (
      SELECT FROM molclust.recipe newer JOIN molclust.fingerprint p USING (recipe_id)
      WHERE p.compound_key = f.compound_key AND newer.recipe_id > r.recipe_id
        AND (newer.kind, newer.bits, newer.as_drawn) = (r.kind, r.bits, r.as_drawn));
COMMENT ON VIEW molclust.fingerprint_failures IS
    'Fingerprints that could not be computed, with the reason. Each is empty until a retry succeeds.';
