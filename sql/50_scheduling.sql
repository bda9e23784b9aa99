CREATE OR REPLACE FUNCTION molclust.request_run(clustering text, kind text DEFAULT 'update') RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    new_request_id bigint;
BEGIN
    IF kind IS NULL OR kind NOT IN ('update', 'refresh', 'rebuild') THEN
        RAISE 'Unknown kind of run %', quote_nullable(kind)
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Choose from: update, refresh, rebuild.';
    END IF;
    -- Never reuse an equal request: a worker may start it before the caller's other changes commit.
    INSERT INTO molclust.request (clustering_id, kind)
    SELECT c.clustering_id, request_run.kind FROM molclust.clustering c WHERE c.name = request_run.clustering
    RETURNING request_id INTO new_request_id;
    IF NOT FOUND THEN
        RAISE 'There is no clustering named %', quote_nullable(clustering)
            USING ERRCODE = 'undefined_object', HINT = 'The view molclust.runs lists them.';
    END IF;
    NOTIFY molclust;
    RETURN new_request_id;
END
$$;
COMMENT ON FUNCTION molclust.request_run IS
    'Requests an update, refresh or rebuild when the transaction commits. Returns the id in molclust.requests.';

CREATE OR REPLACE VIEW molclust.schedules AS
SELECT c.name AS clustering, s.cron, s.after_compounds AS after, s.refresh_cron, s.timezone,
       s.next_update_at, s.next_refresh_at
FROM molclust.schedule s
JOIN molclust.clustering c USING (clustering_id);
COMMENT ON VIEW molclust.schedules IS
    'The schedule of each clustering. A next time that is long overdue means that no worker is running.';

CREATE OR REPLACE VIEW molclust.requests AS
SELECT c.name AS clustering, r.request_id, r.kind, r.requested_at, r.attempts, r.started_at, r.not_before, r.error
FROM molclust.request r
JOIN molclust.clustering c USING (clustering_id);
COMMENT ON VIEW molclust.requests IS
    'Requested runs that are queued, in progress or waiting for a retry. A row is deleted when its run is done.';

CREATE OR REPLACE VIEW molclust.backlog AS
SELECT library, count(*) AS queued, min(queued_at) AS oldest_at FROM molclust.queued GROUP BY library;
COMMENT ON VIEW molclust.backlog IS 'Counts of the registrations and withdrawals that are still queued.';

CREATE OR REPLACE VIEW molclust.links AS
SELECT name AS library, link_query AS query, link_synced_at AS changed_at, link_error AS error
-- PostgreSQL would pass INSERT, UPDATE and DELETE on to the table of a view that reads it without a subquery.
FROM (SELECT name, link_query, link_synced_at, link_error FROM molclust.library) AS library
WHERE link_query IS NOT NULL;
COMMENT ON VIEW molclust.links IS
    'Linked libraries, with the time of the last applied change and the current error of the query, if any.';

CREATE OR REPLACE VIEW molclust.workers AS
SELECT split_part(application_name, ' ', 3) AS host, usename::text AS role, pid AS backend_pid
FROM pg_catalog.pg_stat_activity
WHERE datname = current_database() AND starts_with(application_name, 'molclustdb worker ');
COMMENT ON VIEW molclust.workers IS 'The workers that are connected now.';
