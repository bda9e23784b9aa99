"""Matching stored compounds against a substructure query, for the searches and the filters of other operations."""
