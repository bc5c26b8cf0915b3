-- The tables of a failover group. Nodes that start together take turns.
SELECT pg_advisory_xact_lock(hashtext('mqhook_schema'));

-- Its one row holds the lease, and names the current snapshot.
CREATE TABLE IF NOT EXISTS mqhook_group (
    is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
    -- The data format of the records.
    format integer NOT NULL DEFAULT 0,
    -- NULL until a node has put its store in.
    id bigint,
    term bigint NOT NULL DEFAULT 0,
    -- NULL after a clean stop.
    holder text,
    expires_at timestamptz NOT NULL DEFAULT '-infinity',
    snapshot bigint NOT NULL DEFAULT 0,
    snapshot_parts integer NOT NULL DEFAULT 0,
    snapshot_term bigint NOT NULL DEFAULT 0,
    snapshot_serial bigint NOT NULL DEFAULT 0,
    admin_token text
);
INSERT INTO mqhook_group DEFAULT VALUES ON CONFLICT DO NOTHING;

-- One row for each commit. Records and parts are compressed already.
CREATE TABLE IF NOT EXISTS mqhook_journal (serial bigint PRIMARY KEY, record bytea NOT NULL);
ALTER TABLE mqhook_journal ALTER record SET STORAGE EXTERNAL;

CREATE TABLE IF NOT EXISTS mqhook_snapshots (snapshot bigint, part integer, record bytea NOT NULL, PRIMARY KEY (snapshot, part));
ALTER TABLE mqhook_snapshots ALTER record SET STORAGE EXTERNAL;

-- Where the latest terms ended. It tells a node that comes back whether the group has all of its commits.
CREATE TABLE IF NOT EXISTS mqhook_terms (term bigint PRIMARY KEY, last_serial bigint NOT NULL);

-- One row for each running process.
CREATE TABLE IF NOT EXISTS mqhook_nodes (
    id text PRIMARY KEY,
    name text NOT NULL,
    version text NOT NULL,
    serial bigint NOT NULL,
    problem text,
    seen_at timestamptz NOT NULL
);

-- What `status` reports on every node for a week.
CREATE TABLE IF NOT EXISTS mqhook_alerts (noticed_at timestamptz NOT NULL DEFAULT now(), description text NOT NULL);
