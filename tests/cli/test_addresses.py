import pytest

from stepgraph.checkpoint import open_saver
from stepgraph.checkpoint.postgres import PostgresSaver
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.errors import StorageError
from tests.cli.harness import GRAPHS

INPUT = '{"value": "a"}'


@pytest.mark.parametrize(
    "address",
    [
        '"postgresql://app:hunter2@127.0.0.1/app"',
        "'host=127.0.0.1 password=hunter2'",
        "postgresql:/app:hunter2@127.0.0.1/app",
        "Postgres//app:hunter2@127.0.0.1/app",
        "postgersql://app:hunter2@127.0.0.1/app",
        "jdbc:postgresql://127.0.0.1/app?user=app&pass=hunter2",
        "STEPGRAPH_DB=postgresql://app:hunter2@127.0.0.1/app",
        "app:hunter2@127.0.0.1/app",
        "redis:/:hunter2@127.0.0.1",
        "Host=127.0.0.1;Password=hunter2",
        "host=127.0.0.1;password=hunter2",
    ],
)
def test_a_mistyped_address_makes_no_file_and_is_not_shown(cli, workspace, address):
    for command in ["threads"], ["run", f"{GRAPHS}:echo", "-i", INPUT]:
        result = cli(*command, "--db", address)
        assert result.status == 1 and "postgresql://" in result.err
        assert "hunter2" not in result.out + result.err
    assert list(workspace.iterdir()) == []


def test_sqlite_does_not_show_a_url_that_it_was_given(workspace):
    with pytest.raises(StorageError, match="takes a path") as caught:
        SqliteSaver("postgresql://app:hunter2@127.0.0.1/app").setup()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("first", ["sslmode=disable", "connect_timeout = 5", "port=1"])
def test_postgres_keywords_come_in_any_order(workspace, first):
    with open_saver(f"{first} host=127.0.0.1 password=hunter2") as saver:
        assert isinstance(saver, PostgresSaver)


@pytest.mark.parametrize(
    "address", ["run=3.db", "postgres/a.db", "ada@example.com.db", "12:30.db", "sqlite:///a:b@c"]
)
def test_an_odd_path_is_a_path(cli, workspace, address):
    assert "There is no database" in cli("threads", "--db", address).err
    assert cli("run", f"{GRAPHS}:echo", "-i", INPUT, "--db", address).status == 0
    assert (workspace / address.removeprefix("sqlite:///")).is_file()
