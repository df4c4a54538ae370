import shlex
from pathlib import Path

import pytest

from tests.cli.harness import GRAPHS


@pytest.fixture
def run(cli):
    return lambda name, *more: cli("run", f"{GRAPHS}:{name}", "--thread", "t", *more)


def calls():
    return Path("calls.txt").read_text().split()


def printed_commands(result, answer):
    lines = [line for line in result.out.splitlines() if line.startswith("  stepgraph ")]
    return [shlex.split(line.replace("ANSWER", answer))[1:] for line in lines]


def test_steps_and_result_are_shown(run):
    assert run("plain", "--input", "{}") == (
        0,
        'thread t\n● first\n  log: ["first"]\n● last\n  log: ["last"]\n'
        'finished\n  log: ["first","last"]\n',
        "",
    )
    assert Path(".stepgraph/threads.db").exists()


def test_a_run_without_a_thread_gets_a_new_one(cli):
    runs = [cli("run", f"{GRAPHS}:plain", "-i", "{}", "--json") for _ in range(2)]
    assert len({each.lines[0]["data"]["thread_id"] for each in runs}) == 2
    assert runs[1].end["values"] == {"log": ["first", "last"]}


def test_an_async_node_runs_and_its_prints_stay_out_of_the_json(run):
    result = run("doubling", "--input", '{"value": 21}', "--json")
    assert result.lines[1] == {"type": "updates", "ns": [], "data": {"double": {"value": 42}}}
    assert (result.end["status"], result.err) == ("finished", "noise\n")


def test_sync_runs_with_no_event_loop(run):
    assert run("doubling", "--input", '{"value": 1}', "--sync").status == 1
    assert run("plain", "--input", "{}", "--sync", "--json").end["values"]["log"] == calls()


def test_a_streamed_message_is_shown_once(run):
    Path("open").touch()
    assert run("chat", "--message", "hi").out == "thread t\n● talk\n  one two three\nfinished\n"


def test_the_store_and_the_context_reach_the_node(run):
    run("remembering", "--input", "{}")
    result = run("remembering", "--input", "{}", "--context", '{"user": "u1"}', "--json")
    assert result.end["values"]["value"] == [2, {"user": "u1"}]


def test_the_printed_command_answers_its_own_question_once(cli, run):
    paused = run("asking", "--input", "{}", "--db", "my threads.db")
    assert paused.status == 3 and "? First?" in paused.out
    [command] = printed_commands(paused, "yes")
    second = cli(*command)
    assert second.status == 3 and "? Second?" in second.out
    repeated = cli(*command)
    assert repeated.status == 1 and "is not open" in repeated.err
    [command] = printed_commands(second, "no")
    assert cli(*command, "--json").end["values"]["log"] == ["first", "yes", "no"]
    assert calls() == ["first"]
    assert "no open question" in cli(*command).err


def test_parallel_questions_are_answered_apart(cli, run):
    left, right = printed_commands(run("both", "--input", "{}"), "x")
    assert "Several questions are open" in run("both", "--resume", "x").err
    assert cli(*right[:-1], "R").status == 3
    assert cli(*left[:-1], "L", "--json").end["values"]["log"] == ["L", "R"]


@pytest.mark.parametrize(
    ("typed", "answer"),
    [
        ("go on", "go on"),
        ("42", 42),
        ('"42"', "42"),
        ("False", False),
        ("NaN", "NaN"),
        ("{}", {}),
        ('{"a": [1]}', {"a": [1]}),
    ],
)
def test_an_answer_is_json_or_else_text(run, typed, answer):
    run("asking", "--input", "{}")
    assert run("asking", "--resume", typed, "--json").end["values"]["log"] == ["first", answer]


@pytest.mark.parametrize(("typed", "answer"), [("red", "Red"), ("7", 7), (" blue ", 7)])
def test_an_option_is_found_by_id_or_label(run, typed, answer):
    assert "  1) Red\n  2) 7  Blue\n" in run("choosing", "--input", "{}").out
    assert "is not one of: Red, 7" in run("choosing", "--resume", "1").err
    assert run("choosing", "--resume", typed, "--json").end["values"]["log"] == [answer]


def test_an_answer_that_does_not_fit_leaves_the_question_open(run):
    run("form", "--input", "{}")
    refused = run("form", "--resume", '{"count": "many"}')
    assert refused.status == 1 and "still open. count: " in refused.err
    assert "not valid JSON" in run("form", "--resume", '{"count": 2').err
    [filled] = run("form", "--resume", '{"count": 2}', "--json").end["values"]["log"]
    assert filled == {"count": 2, "urgent": False, "code": ""}


def test_a_breakpoint_is_passed_by_the_printed_command(cli, run):
    paused = run("stopping", "--input", "{}")
    assert paused.status == 3 and "paused before last" in paused.out
    assert cli(*printed_commands(paused, "")[0]).status == 0
    assert calls() == ["first", "last"]


def test_a_failure_shows_the_users_frames_and_can_be_continued(run):
    failed = run("failing", "--input", "{}")
    frames = [line for line in failed.err.splitlines() if line.startswith("  File ")]
    assert failed.status == 1 and "error: ValueError: out of paper" in failed.err
    assert len(frames) == 1 and str(GRAPHS) in frames[0] and frames[0].endswith("in fragile")
    error = {"error": "ValueError", "message": "out of paper"}
    assert run("failing", "--json").lines[-1] == {"type": "error", "ns": [], "data": error}
    Path("mended").touch()
    assert run("failing").status == 0
    assert calls() == ["first", "fragile", "last"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("returns_text", "chatty"),
        ("clash", "'value'"),
        ("lost", "Did you mean 'last'?"),
        ("unsavable", "lock"),
    ],
)
def test_a_faulty_graph_is_named_and_leaves_the_thread_usable(run, name, cause):
    failed = run(name, "--input", "{}")
    assert failed.status == 1 and cause in failed.err and "Traceback" not in failed.err
    assert run("echo", "--input", '{"value": 3}', "--json").end["values"]["value"] == 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--input", "{'a': 1}"], "--input is not valid JSON: Expecting property name"),
        (["--input", '{"a": 1,}'], "comma"),
        (["--input", "// note\n{}"], "line 1, column 1, where it has '// note'"),
        (["--input", " "], "it is empty"),
        (["--input", "[" * 100_000], "nested too deeply"),
        (["--input", "@missing.json"], "cannot read missing.json"),
        (["--input", "{}", "--resume", "x"], "only one of"),
        (["--input", "{}", "--context", "[]"], "--context takes a JSON object"),
        (["--input", "{}", "--config", '{"configurable": 1}'], "configurable"),
        (["--input", "{}", "--db", "notes.txt"], "notes.txt"),
        (["--input", "{}", "--db", "mysql://u:secret@localhost/x"], "mysql://"),
        (["--question", "abc"], "needs the answer"),
        ([], "no database at .stepgraph/threads.db"),
    ],
)
def test_bad_arguments_get_one_line(run, arguments, cause):
    Path("notes.txt").write_text("not a database\n" * 20)
    result = run("plain", *arguments)
    assert result.status == 1 and cause in result.err
    assert result.err.count("\n") == 1 and "secret" not in result.err
    assert Path("notes.txt").read_text() == "not a database\n" * 20


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_input_files_as_editors_save_them(run, encoding):
    Path("in.json").write_text('\r\n{\r\n  "value": "café 茶"\r\n}\r\n\r\n', encoding=encoding)
    assert run("echo", "--input", "@in.json", "--json").end["values"]["value"] == "café 茶"


def test_control_characters_stay_text(cli, run):
    shown = run("echo", "--input", r'{"value": "\u001b[2J\u009b\r[bold]x\u202e"}').out
    for text in (shown, cli("state", "t").out):
        assert r"value: \x1b[2J\x9b\r[bold]x\u202e" in text


@pytest.mark.parametrize("address", ["postgres_url", "redis_url"])
def test_a_thread_pauses_and_resumes_on_a_server(cli, run, request, address):
    db = ("--db", request.getfixturevalue(address))
    assert run("choosing", "--input", "{}", *db).status == 3
    assert [each["status"] for each in cli("threads", "--json", *db).lines] == ["paused"]
    assert run("choosing", "--resume", "red", "--json", *db).end["values"]["log"] == ["Red"]


def test_the_printed_command_holds_no_password(run, postgres_url):
    joint = "&" if "?" in postgres_url else "?"
    paused = run("choosing", "--input", "{}", "--db", f"{postgres_url}{joint}sslpassword=hunter2")
    assert "--db URL" in paused.out and "hunter2" not in paused.out + paused.err
