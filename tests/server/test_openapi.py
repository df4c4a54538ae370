"""Schemathesis makes requests from our OpenAPI document. None may get a 500.

Set STEPGRAPH_TEST_EXAMPLES to make more than a few for each route.
"""

import os
from collections import Counter
from contextlib import ExitStack

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from tests.server.harness import PATIENCE, Server, together

EXAMPLES = int(os.environ.get("STEPGRAPH_TEST_EXAMPLES", "2"))
# This stream never ends, and is read until the timeout.
ENDLESS = "/threads/{thread_id}/stream"


@pytest.fixture
def servers(tmp_path, postgres_url):
    """Servers of its own, since the requests cancel, delete and schedule at random."""
    made = [
        Server("serve", "graphs.py:echo", "--db", db) for db in (tmp_path / "a.db", postgres_url)
    ]
    with ExitStack() as stack:
        yield together(stack, *made)


def real_ids(client):
    """Made-up ids end at a 404, so most requests get these."""
    thread = client.threads.create()["thread_id"]
    client.runs.wait(thread, "echo", input={"text": "a"})
    return {
        "thread_id": thread,
        "run_id": client.runs.list(thread)[0]["run_id"],
        "checkpoint_id": client.threads.get_state(thread)["checkpoint"]["checkpoint_id"],
        "assistant_id": client.assistants.create("echo")["assistant_id"],
        "cron_id": client.crons.create("echo", schedule="0 0 1 1 *")["cron_id"],
        "graph_id": "echo",
        "schedule": "0 0 1 1 *",
    }


def cases_for(operation):
    """Requests that follow the document, and requests that break it."""
    cases = []
    either = st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode])

    @settings(
        max_examples=EXAMPLES,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(either)
    def gather(case):
        cases.append(case)

    gather()
    return cases


def aim(case, ids):
    for fields in case.path_parameters, case.body:
        if isinstance(fields, dict):
            fields.update({name: ids[name] for name in fields.keys() & ids.keys()})


@pytest.mark.timeout(200 * EXAMPLES)
def test_no_request_gets_a_500(servers):
    schema = schemathesis.openapi.from_url(f"{servers[0].url}/openapi.json")
    operations = [cases_for(each.ok()) for each in schema.get_all_operations()]
    statuses = Counter()
    for server in servers:
        with server.client() as client, requests.Session() as session:
            for cases in operations:
                ids = real_ids(client)
                for case in cases:
                    if statuses.total() % 4:
                        aim(case, ids)
                    if isinstance(case.body, dict) and case.path.endswith(("/wait", "/stream")):
                        case.body.pop("after_seconds", None)  # The answer would be years away.
                    seconds = 5 if case.path == ENDLESS else PATIENCE
                    reply = case.call(base_url=server.url, session=session, timeout=seconds)
                    assert reply.status_code < 500, (
                        f"{case.as_curl_command()}\n{server.log[-3000:]}"
                    )
                    statuses[reply.status_code] += 1
        assert "Exception in ASGI application" not in server.log
    assert statuses.keys() >= {200, 204, 404, 422}
    print(statuses)
