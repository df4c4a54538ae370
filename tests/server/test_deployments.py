"""Ways to share and to name a Postgres database."""

from contextlib import ExitStack

import psycopg

from tests.server.harness import Server, together
from tests.server.test_starting import failure
from tests.services import free_port

SAYS = """
from stepgraph.graph import START, StateGraph

graph = StateGraph(dict).add_node("a", lambda _: {"says": %r}).add_edge(START, "a").compile()
"""


def test_deployments_in_different_schemas_are_independent(postgres_server, tmp_path):
    with postgres_server.database() as url, ExitStack() as stack:
        with psycopg.connect(url) as connection:
            connection.execute('CREATE SCHEMA one; CREATE SCHEMA "Two"')
        addresses = {
            # The first host is down, as a failed primary would be.
            "one": url.replace("@", f"@127.0.0.1:{free_port()},") + "?options=-csearch_path%3Done",
            "two": psycopg.conninfo.make_conninfo(url, options='-csearch_path="Two"'),
        }
        for name in addresses:
            (tmp_path / f"{name}.py").write_text(SAYS % name)
        servers = [
            Server("serve", f"{name}.py:graph", "--db", address, cwd=tmp_path)
            for name, address in addresses.items()
        ]
        for name, server in zip(addresses, together(stack, *servers), strict=True):
            with server.client() as client:
                made = [
                    client.runs.create(None, "graph", input={}, after_seconds=number / 20)
                    for number in range(10)
                ]
                outputs = [client.runs.join(run["thread_id"], run["run_id"]) for run in made]
            assert outputs == [{"says": name}] * 10

        # An earlier version left this run's place in the queue in a schema that is not read now.
        one = servers[0]
        with one.client() as client:
            left = client.runs.create(None, "graph", input={}, after_seconds=3600)
            one.kill()
            with psycopg.connect(addresses["one"]) as connection:
                connection.execute("UPDATE stepgraph_server_runs SET due = 0")
                [(queue,)] = connection.execute(
                    "SELECT nspname FROM pg_namespace WHERE nspname LIKE 'stepgraph_dbos_one_%'"
                )
                connection.execute(f"DELETE FROM {queue}.workflow_status")
            one.restart()
            assert client.runs.join(left["thread_id"], left["run_id"]) == {"says": "one"}


def test_a_project_with_its_own_dbos_is_refused(postgres_server, tmp_path):
    config = {"name": "theirs", "system_database_url": f"sqlite:///{tmp_path}/theirs.db"}
    source = tmp_path / "theirs.py"
    source.write_text(f"from dbos import DBOS\nDBOS(config={config})\n{SAYS % ''}")
    with postgres_server.database() as url:
        assert "calls DBOS(...)" in failure("serve", f"{source}:graph", "--port", 0, "--db", url)
