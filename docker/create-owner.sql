-- Runs once, when the volume is new. The worker gets a role that owns the schema and nothing else.
\getenv password MOLCLUSTDB_PASSWORD
SET log_min_error_statement = panic;
CREATE ROLE molclustdb LOGIN PASSWORD :'password';
CREATE SCHEMA molclust AUTHORIZATION molclustdb;
