"""The server's tables. `FORMATS[n]` turns format n into n + 1; a released one never changes."""

from typing import Final

from stepgraph.server.records import thread_index

_ASSISTANT: Final = """
    assistant_id $ID NOT NULL, version bigint NOT NULL, graph_id text NOT NULL,
    name text NOT NULL, description text, config text NOT NULL, context text NOT NULL,
    metadata text NOT NULL, builtin integer NOT NULL, created bigint NOT NULL,
    updated bigint NOT NULL"""

_BOTH: Final = [
    """CREATE TABLE @server_threads (
        thread_id $ID PRIMARY KEY, created bigint NOT NULL, updated bigint NOT NULL,
        metadata text NOT NULL, stateless integer NOT NULL, ttl bigint, expires bigint,
        graph_id text, clock bigint NOT NULL, outcome text,
        settled bigint NOT NULL)""",
    "CREATE INDEX stepgraph_server_threads_by_age ON @server_threads (created, thread_id)",
    """CREATE INDEX stepgraph_server_threads_by_expiry ON @server_threads (expires)
        WHERE expires IS NOT NULL""",
    """CREATE TABLE @server_runs (
        run_id $ID PRIMARY KEY, thread_id $ID NOT NULL, assistant_id text NOT NULL,
        graph_id text NOT NULL, strategy text NOT NULL, created bigint NOT NULL,
        updated bigint NOT NULL, due bigint NOT NULL, status text NOT NULL, place bigint NOT NULL,
        turn bigint NOT NULL, attempt integer NOT NULL, takeovers integer NOT NULL, began bigint,
        events bigint NOT NULL, cancel text, cancel_reason text, checkpoint_id text,
        request_key text, request_hash text, webhook_due bigint, webhook_tries integer NOT NULL,
        answers text NOT NULL, error text, caller text, metadata text NOT NULL,
        kwargs text NOT NULL, undo text)""",
    "CREATE INDEX stepgraph_server_runs_by_thread ON @server_runs (thread_id, place)",
    """CREATE INDEX stepgraph_server_runs_open ON @server_runs (thread_id, place)
        WHERE status IN ('pending', 'running')""",
    """CREATE UNIQUE INDEX stepgraph_server_runs_by_key ON @server_runs (request_key)
        WHERE request_key IS NOT NULL""",
    """CREATE INDEX stepgraph_server_runs_by_webhook ON @server_runs (webhook_due)
        WHERE webhook_due IS NOT NULL""",
    f"CREATE TABLE @server_assistants ({_ASSISTANT}, PRIMARY KEY (assistant_id))",
    f"CREATE TABLE @server_versions ({_ASSISTANT}, PRIMARY KEY (assistant_id, version))",
    """CREATE TABLE @server_crons (
        cron_id $ID PRIMARY KEY, assistant_id text NOT NULL, thread_id text,
        schedule text NOT NULL, timezone text, end_time bigint, enabled integer NOT NULL,
        next_run bigint, payload text NOT NULL, metadata text NOT NULL, caller text,
        created bigint NOT NULL, updated bigint NOT NULL)""",
    "CREATE INDEX stepgraph_server_crons_by_time ON @server_crons (next_run)",
]

_FORMAT_2: Final = [
    "CREATE TABLE @server_options (name text PRIMARY KEY)",
    # A server of format 1 always stored its graphs' assistants, and a new database has none yet.
    """INSERT INTO @server_options (name)
        SELECT 'shared_store' WHERE EXISTS (SELECT 1 FROM @server_assistants)""",
    "ALTER TABLE @server_runs ADD COLUMN depth integer NOT NULL DEFAULT 0",
    "ALTER TABLE @server_runs ADD COLUMN priority integer NOT NULL DEFAULT 0",
    "ALTER TABLE @server_runs ADD COLUMN usage text",
    "ALTER TABLE @server_runs ADD COLUMN tokens bigint NOT NULL DEFAULT 0",
    "ALTER TABLE @server_threads ADD COLUMN ttl_strategy text NOT NULL DEFAULT 'delete'",
    "ALTER TABLE @server_threads ADD COLUMN run_priority integer",
    "ALTER TABLE @server_threads ADD COLUMN fairness_group text",
    """CREATE TABLE @server_waits (
        thread_id $ID PRIMARY KEY, assistant_id text NOT NULL, woken bigint NOT NULL, caller text,
        metadata text NOT NULL, kwargs text NOT NULL)""",
]

SQLITE_FORMATS: Final = [_BOTH, [*_FORMAT_2, *thread_index.migration(postgres=False)]]

# Events and heartbeats are of use for minutes, so they skip the write-ahead log.
POSTGRES_FORMATS: Final = [
    [
        *_BOTH,
        """CREATE INDEX stepgraph_server_threads_by_metadata
            ON @server_threads USING gin ((metadata::jsonb) jsonb_path_ops)""",
        """CREATE UNLOGGED TABLE @server_events (
            thread_id $ID, turn bigint, number bigint, run_id text NOT NULL, name text NOT NULL,
            data bytea NOT NULL, added timestamptz NOT NULL DEFAULT now(),
            PRIMARY KEY (thread_id, turn, number))""",
        "CREATE INDEX stepgraph_server_events_by_age ON @server_events (added)",
        "CREATE UNLOGGED TABLE @server_workers (id text PRIMARY KEY, expires timestamptz NOT NULL)",
    ],
    [*_FORMAT_2, *thread_index.migration(postgres=True)],
]
