"""The embedded server: a PostgreSQL instance in the user's data directory, used when no URL is configured."""
