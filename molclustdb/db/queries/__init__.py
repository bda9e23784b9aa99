"""All SQL statements, grouped by subject."""
