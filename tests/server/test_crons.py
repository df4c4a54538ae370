from tests.server.harness import refused, until

EACH_SECOND = "* * * * * *"


def test_a_cron_fires_once_for_each_time_until_it_is_disabled(client, thread):
    cron = client.crons.create_for_thread(thread, "echo", schedule=EACH_SECOND, input={"text": "a"})
    until(lambda: len(client.runs.list(thread, status="success")) >= 2)
    assert client.crons.update(cron["cron_id"], enabled=False)["next_run_date"] is None
    runs = client.runs.list(thread, limit=100)
    assert {run["metadata"]["cron_id"] for run in runs} == {cron["cron_id"]}
    assert client.threads.get_state(thread)["values"]["text"] == "a"
    assert client.crons.count(thread_id=thread) == 1
    client.crons.delete(cron["cron_id"])
    assert client.crons.search(thread_id=thread) == []


def test_a_schedule_is_read_in_its_time_zone(client):
    cron = client.crons.create("echo", schedule="0 9 1 1 *", timezone="Asia/Tokyo", input={})
    assert cron["next_run_date"][4:] == "-01-01T00:00:00+00:00"
    client.crons.delete(cron["cron_id"])


def test_a_cron_that_could_never_run_is_refused(client):
    for options, field in [
        ({"schedule": "often"}, "schedule"),
        ({"schedule": "0 0 31 2 *"}, "schedule"),
        ({"schedule": "0 9 * * *", "timezone": "Mars/Olympus"}, "timezone"),
        ({"schedule": "0 9 * * *", "input": {"text": 1}}, "input.text"),
    ]:
        with refused(422, field):
            client.crons.create("echo", **options)
