from datetime import datetime

import pytest

from stepgraph.server.records.crons import Cron
from stepgraph.server.records.table import as_stored, as_time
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


@pytest.mark.parametrize(
    ("schedule", "zone", "start", "times"),
    [
        # The clocks go back at 06:00 UTC in New York, and at 01:00 UTC in Berlin.
        ("30 1 * * *", "America/New_York", "2099-11-01", ["01 05:30", "02 06:30"]),
        ("0,30 2 * * *", "Europe/Berlin", "2099-10-24T23:00", ["25 00:00", "25 00:30", "26 01:00"]),
        ("30 * * * *", "America/New_York", "2099-11-01T05", ["01 05:30", "01 06:30", "01 07:30"]),
        # They go forward at 07:00 UTC, so that there is no 02:30.
        ("30 2 * * *", "America/New_York", "2099-03-08", ["08 07:00", "09 06:30"]),
    ],
)
def test_a_cron_fires_once_when_the_clocks_change(schedule, zone, start, times):
    after = as_stored(datetime.fromisoformat(start))
    cron = Cron("c", "a", None, schedule, zone, None, 1, after, {}, {}, None, 0, 0)
    for time in times:
        cron.next_run = cron.next_time()
        assert f"{as_time(cron.next_run):%d %H:%M}" == time
