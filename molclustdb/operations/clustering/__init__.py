"""Clustering operations. A run goes from `cluster` through `run_plan` and `compute` to `publish`."""
