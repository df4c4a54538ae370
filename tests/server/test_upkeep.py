"""The library and the commands, on a database that a server is using."""

from datetime import timedelta
from uuid import uuid4

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.interchange import export_threads
from tests.server.harness import Server, refused

FAR_OFF = "0 9 1 1 * 0 2070"


def test_a_pruned_thread_goes_with_its_runs_and_crons(server, client, thread):
    client.runs.wait(thread, "echo", input={"text": "erase me"})
    client.crons.create_for_thread(thread, "echo", schedule=FAR_OFF, input={"text": "b"})
    with open_saver(server.db) as saver:
        assert saver.prune([thread], strategy="delete") == 1
    with refused(404):
        client.threads.get(thread)
    client.threads.create(thread_id=thread)
    assert client.runs.list(thread) == client.crons.search(thread_id=thread) == []


def test_pruning_by_age_spares_a_thread_whose_run_is_waiting(tmp_path):
    with Server("serve", "--db", tmp_path / "a.db") as server, server.client() as client:
        for thread in "idle", "awaited":
            client.runs.wait(thread, "echo", input={"text": "a"}, if_not_exists="create")
        client.runs.create("awaited", "echo", input={"text": "b"}, after_seconds=3600)
        with open_saver(server.db) as saver:
            assert saver.prune(None, strategy="delete", older_than=timedelta(0)) == 1
        assert [each["thread_id"] for each in client.threads.search()] == ["awaited"]


def test_a_threads_metadata_is_found_and_an_export_names_what_it_drops(server, client, tmp_path):
    customer = str(uuid4())
    thread = client.threads.create(metadata={"customer": customer, "plan": "pro"})["thread_id"]
    client.runs.wait(thread, "echo", input={"text": "a"}, metadata={"plan": "pro"})
    client.threads.update(thread, metadata={"tags": ["late"]})
    with open_saver(server.db) as saver:
        [found] = saver.list_threads(metadata={"customer": customer})
        assert (found.thread_id, found.metadata["tags"]) == (thread, ["late"])
        assert saver.get_thread(thread) == found
        report = export_threads(saver, tmp_path / "theirs.db", thread_ids=[thread])
    assert [loss.place for loss in report.losses] == [
        "thread metadata['customer']",
        "thread metadata['tags']",
    ]
