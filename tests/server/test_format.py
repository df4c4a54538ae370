"""A database that format 1 of the server wrote stays usable, whatever changes.

`python -m tests.server.test_format` writes the fixture. Once released, it is never written again.
"""

import shutil
import tempfile
from pathlib import Path

from tests.checkpoint.raw import execute
from tests.server.harness import Server, refused, until

FIXTURE = Path(__file__).parent / "fixtures" / "format-1.db"
KEY = {"Idempotency-Key": "first"}
FAR_OFF = "0 9 1 1 * 0 2070"


def write(db):
    """Leave one of each record, and runs that are done, failed, paused, under way and queued."""
    with Server("serve", "--db", db) as server, server.client() as client:
        client.assistants.create("made", assistant_id="loud", name="Loud")
        client.assistants.update("loud", config={"configurable": {"suffix": "!"}})
        for name in "done", "failed", "paused", "busy":
            client.threads.create(thread_id=name, metadata={"name": name})
        client.runs.wait("done", "loud", input={"text": "a"}, headers=KEY)
        client.runs.wait("failed", "echo", input={"text": "boom"}, raise_error=False)
        client.runs.wait("paused", "approval", input={"order": "A"})
        client.crons.create_for_thread("done", "loud", schedule=FAR_OFF, input={"text": "b"})
        client.runs.create("busy", "steps", input={"tag": "a", "steps": 2, "i": 0, "delay": 0.5})
        client.runs.create("busy", "steps", input={"tag": "b", "steps": 1, "i": 0, "delay": 0})
        until(lambda: client.threads.get_state("busy")["values"].get("log"))
    FIXTURE.unlink(missing_ok=True)
    execute(str(db), "PRAGMA journal_mode = DELETE")
    execute(str(db), "PRAGMA page_size = 512")
    execute(str(db), "VACUUM INTO ?", str(FIXTURE))


def test_format_1_is_served(tmp_path):
    db = shutil.copy(FIXTURE, tmp_path)
    formats = dict(execute(db, "SELECT component, version FROM stepgraph_formats"))
    assert formats["server"] == 1
    with Server("serve", "--db", db) as server, server.client() as client:
        queued, under_way = client.runs.list("busy")
        assert client.runs.join("busy", queued["run_id"])["log"] == ["a0", "a1", "b0"]
        assert client.runs.get("busy", under_way["run_id"])["attempt"] == 2
        assert {t["metadata"]["name"]: t["status"] for t in client.threads.search()} == {
            "done": "idle",
            "failed": "error",
            "paused": "interrupted",
            "busy": "idle",
        }
        assert client.runs.list("failed")[0]["error"]["message"] == "boom requested"
        assert client.runs.list("failed")[0]["usage"] is None
        assert [each["version"] for each in client.assistants.get_versions("loud")] == [2, 1]
        assert client.runs.wait("done", "loud", input={"text": "a"}, headers=KEY)["out"] == "a!"
        assert len(client.runs.list("done")) == 1
        assert client.crons.search()[0]["next_run_date"] == "2070-01-01T09:00:00+00:00"
        assert client.runs.wait("paused", "approval", command={"resume": 1})["log"] == [1, "paid"]
        with refused(409):
            client.runs.wait("paused", "approval", command={"resume": 1})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write(Path(scratch, "a.db"))
