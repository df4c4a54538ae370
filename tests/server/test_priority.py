"""`priority`: when all slots are taken, the runs of the most urgent thread start first."""

import json

import pytest

from tests.server.harness import APP, Server, refused


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_waiting_runs_start_by_the_priority_of_their_threads(kind, tmp_path, folder, request):
    config = {
        "graphs": {"steps": f"{APP}/graphs.py:steps"},
        "priority": f"{APP}/tenants.py:priority",
    }
    (tmp_path / "langgraph.json").write_text(json.dumps(config))
    db = request.getfixturevalue("postgres_url") if kind == "postgres" else "a.db"
    with (
        Server("serve", "--db", db, "--jobs", 1, cwd=tmp_path) as server,
        server.client() as client,
    ):

        def start(thread, level, tag=None, **more):
            given = folder.steps(tag or thread, 1, **more)
            options = {"metadata": {"level": level}, "if_not_exists": "create"}
            return client.runs.create(thread, "steps", input=given, **options)

        start("first", 5, hold=0)
        folder.wait_for("first0")
        levels = {"a": 3, "b": None, "c": -5, "d": 0, "e": -1}
        runs = [start(*each) for each in levels.items()]
        runs.append(start("first", -5, "again"))  # The thread has its priority already.
        folder.open()
        for run in runs:
            client.runs.join(run["thread_id"], run["run_id"])
        started = [each for each in folder.effects if each != "again0"]
        assert started == ["first0", "c0", "e0", "b0", "d0", "a0"]
        assert [run["priority"] for run in runs] == [3, 0, -5, 0, -1, 5]
        thread = client.threads.get("c")
        assert (thread["run_priority"], thread["fairness_group"]) == (-5, "default")
        with refused(500):
            start("f", 6)
