"""What `/metrics` reports. Counts are of this process, except for the runs that are queued."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_RUN_BUCKETS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 300, 1800)

registry = CollectorRegistry()
ProcessCollector(registry=registry)

requests = Histogram(
    "stepgraph_request_seconds",
    "Time until a response began.",
    ["method", "route", "status"],
    registry=registry,
)
run_seconds = Histogram(
    "stepgraph_run_seconds",
    "Time taken by the attempt that ended a run.",
    ["graph", "status"],
    buckets=_RUN_BUCKETS,
    registry=registry,
)
wait_seconds = Histogram(
    "stepgraph_run_wait_seconds",
    "Time from when a run was due until it started.",
    buckets=_RUN_BUCKETS,
    registry=registry,
)
takeovers = Counter(
    "stepgraph_run_takeovers", "Runs continued after their process was lost.", registry=registry
)
tokens = Counter(
    "stepgraph_tokens", "Tokens that models used.", ["graph", "model", "type"], registry=registry
)
webhooks = Counter(
    "stepgraph_webhooks", "Tries to deliver a webhook.", ["result"], registry=registry
)
running = Gauge("stepgraph_runs_running", "Runs being executed.", registry=registry)
queued = Gauge("stepgraph_runs_queued", "Runs that are due and not started.", registry=registry)
streams = Gauge("stepgraph_streams_open", "Clients that follow a run or thread.", registry=registry)
