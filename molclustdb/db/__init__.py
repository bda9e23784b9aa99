"""PostgreSQL access: connections, the schema, all SQL statements, bulk transfer and the embedded server."""
