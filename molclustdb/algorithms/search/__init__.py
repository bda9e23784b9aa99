"""Exact Tanimoto similarity search over fingerprint rows."""
