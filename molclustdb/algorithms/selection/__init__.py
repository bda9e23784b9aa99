"""Diversity picking and data set splitting on arrays."""
