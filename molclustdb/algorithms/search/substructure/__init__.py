"""Substructure search on arrays: query patterns, molecular graphs, a screen, and exact matching."""
