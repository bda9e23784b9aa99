"""Chemistry with RDKit: parsing, standardisation, fingerprints, depiction, and the process pool that runs them."""
