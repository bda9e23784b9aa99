"""Validated settings and arguments: fingerprints, method options, clustering definitions and the environment."""
