import json
import os

import pytest
from click.testing import CliRunner

from accumulator import accumulate
from accumulator.cli import main
from accumulator.history import AsyncHistory, History, export_lines, import_lines
from tests.history.support import (
    assistant,
    record_cut,
    reply,
    result,
    said,
    use,
    user,
    words,
)
from tests.support import WEATHER, call, end, sse, start, text

ASK = user("Where?\u2028")
MESSAGES = [ASK, assistant(use()), user(result())]
CUT = [start(), *text(0, "Setting it."), *call(1, '{"mode": 64')[:-1]]


def run(*arguments, stdin=b"", code=0):
    outcome = CliRunner().invoke(
        main, ["history", *map(str, arguments)], stdin, catch_exceptions=False
    )
    assert outcome.exit_code == code, outcome.output
    return outcome.stdout if code < 2 else outcome.stderr


@pytest.fixture
def filled(history):
    history.append("trip", user("\0\ud800\x1b[2J\u2028"))
    record_cut(history, "trip", CUT)
    history.messages("trip", system="Be brief.")
    history.record("trip", WEATHER)
    history.begin_call("trip", "toolu_01Forecast")
    history.append("other", reply(use(input={"z": 10**30, "a": 1.0})))
    history.set_metadata("trip", {"title": "Tromsø"})
    return history


def test_export_and_import_lose_nothing(filled, location, tmp_path):
    exported = run("export", location)
    assert (
        run("import", tmp_path / "copy.db", stdin=exported)
        == "other: added 1 turn\ntrip: added 3 turns\n"
    )
    assert run("export", tmp_path / "copy.db") == exported
    with History(tmp_path / "copy.db") as copy:
        for name in "trip", "other":
            assert copy.turns(name) == filled.turns(name)
            assert json.dumps(said(copy, name)) == json.dumps(said(filled, name))
            assert copy.replay(name) == filled.replay(name)


def test_importing_again_adds_only_what_is_new(filled, tmp_path):
    with History(tmp_path / "copy.db") as copy:
        assert import_lines(copy, list(export_lines(filled, "trip"))[:2]) == {"trip": 2}
        assert import_lines(copy, export_lines(filled)) == {"other": 1, "trip": 1}
        assert import_lines(copy, export_lines(filled)) == {"other": 0, "trip": 0}


def test_forks_and_metadata_survive_an_export(filled, tmp_path):
    for name, at in ("empty", 0), ("early", 1), ("all", None), ("longer", 3):
        filled.fork("trip", name, at=at)
    filled.append("longer", ASK)
    with History(tmp_path / "copy.db") as copy:
        import_lines(copy, lines := list(export_lines(filled)))
        assert list(export_lines(copy)) == lines
        assert copy.conversations() == filled.conversations()
        assert copy.usage(by_model=True) == filled.usage(by_model=True)


def test_a_newer_export_says_which_calls_have_begun(history, tmp_path):
    history.extend("trip", [ASK, reply(use("a"), use("b"), stop="tool_use")])
    with History(tmp_path / "copy.db") as copy:
        import_lines(copy, export_lines(history))
        copy.begin_call("trip", "b")
        history.begin_call("trip", "a")
        history.extend("trip", [ASK, reply(words("A"))])
        copy.extend("trip", history.turns("trip", after=2))
        assert str(copy.messages("trip")).count("outcome is unknown") == 1
        assert import_lines(copy, export_lines(history)) == {"trip": 0}
        assert copy.turns("trip")[1].begun == ("b", "a")
        assert str(copy.messages("trip")).count("outcome is unknown") == 2


def test_an_async_history_is_refused_by_name(tmp_path):
    for transfer in export_lines, lambda history: import_lines(history, []):
        with pytest.raises(TypeError, match="needs a History, not AsyncHistory"):
            transfer(AsyncHistory(tmp_path / "chat.db"))


def test_delete_takes_several_names_or_none_of_them(filled, location):
    assert "no conversation 'tri'" in run("delete", location, "other", "tri", code=2)
    assert run("delete", location, "other", "other") == "other: deleted\n"
    assert json.loads(run("delete", location, "trip", "--json")) == {"deleted": ["trip"]}
    assert filled.conversations() == []


def test_an_export_that_differs_from_the_store_adds_nothing(filled, location, tmp_path):
    with History(tmp_path / "copy.db") as copy:
        copy.append("trip", ASK)
        complaint = run("import", tmp_path / "copy.db", stdin=run("export", location), code=2)
        assert "different turn 1 in 'trip'" in complaint
        assert [one[:2] for one in copy.conversations()] == [("trip", 1)]
    renamed = run(
        "import", tmp_path / "copy.db", "--into", "t2", stdin=run("export", location, "trip")
    )
    assert renamed == "t2: added 3 turns\n"


def exported(number=1, **fields):
    return (
        json.dumps({"format": 1, "conversation": "trip", "number": number, "message": ASK} | fields)
        + "\n"
    )


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (exported() + exported(2)[:40], "line 2"),
        (exported() + exported(3), "line 2: turn 2 of 'trip' is due"),
        (exported(format=3), "has format 3"),
        (exported(status="lost"), "line 1"),
        (exported(novelty=1), "novelty"),
        (json.dumps([ASK, {"role": "tool", "content": "x"}]), "turn 2"),
        (json.dumps(MESSAGES)[:-9], "not JSON"),
        ("# Saved on Monday\n" + exported(), "line 1"),
        (f"```json\n{json.dumps(MESSAGES)}\n```", "not JSON"),
        ("[]", "no turns"),
        ("", "empty"),
    ],
)
def test_a_faulty_file_is_named_and_creates_no_store(tmp_path, content, complaint):
    assert complaint in run("import", tmp_path / "new.db", "--into", "trip", stdin=content, code=2)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("content", "turns"),
    [
        (json.dumps(MESSAGES, indent=1), MESSAGES),
        (json.dumps({"model": "model-a", "messages": MESSAGES}), MESSAGES),
        ("\r\n\r\n".join(json.dumps(one, ensure_ascii=False) for one in MESSAGES), MESSAGES),
        ("\n" + exported() + "\r\n" + exported(2), [ASK, ASK]),
        (f"[{exported()},{exported(2)}]", [ASK, ASK]),
        (f"{json.dumps(reply())}\n{json.dumps(ASK)}", [reply(), ASK]),
        (json.dumps(ASK), [ASK]),
        (json.dumps(reply(words("A"))), [reply(words("A"))]),
        (json.dumps(CUT[:5] + end()), [reply(words("Setting it."), use(input={}))]),
        (WEATHER.read_text("utf-8") * 2, [accumulate(WEATHER)]),
    ],
    ids=lambda value: "" if isinstance(value, list) else str(len(value)),
)
def test_import_takes_each_kind_of_file(tmp_path, content, turns, encoding):
    (tmp_path / "trip.txt").write_bytes(content.encode(encoding))
    report = run("import", tmp_path / "chat.db", tmp_path / "trip.txt", "--json")
    assert json.loads(report) == {"added": {"trip": len(turns)}}
    with History(tmp_path / "chat.db") as history:
        assert said(history) == turns


def test_a_cut_capture_is_imported_as_interrupted_and_says_so(tmp_path):
    log = WEATHER.read_bytes() + sse(CUT)
    assert "incomplete" in run("import", tmp_path / "chat.db", "--into", "trip", stdin=log, code=3)
    with History(tmp_path / "chat.db") as history:
        assert [turn.status for turn in history.turns("trip")] == ["complete", "interrupted"]


def test_show_is_a_transcript_in_which_text_stays_text(filled, location):
    shown = run("show", location, "trip")
    assert "\n    \\u0000\\ud800\\u001b[2J" in shown
    assert "model-a  INTERRUPTED\n    Setting it.\n" in shown
    assert '[unfinished call find toolu_1] {"mode": 64\n' in shown
    assert '[call weather toolu_01Forecast] {"city": "Tromsø", "hours": 24}' in shown
    assert json.loads(run("show", location, "trip", "--messages")) == filled.messages("trip")
    report = json.loads(run("show", location, "trip", "--json"))
    assert [turn["message"] for turn in report["turns"]] == said(filled)


def test_show_shortens_long_results_unless_asked_not_to(history, location):
    history.append("trip", user(result(content="x" * 5000)))
    assert "more characters" in run("show", location, "trip")
    assert "x" * 5000 in run("show", location, "trip", "--full")


def test_list_gives_turns_and_tokens(filled, location):
    _, other, _ = run("list", location).splitlines()
    assert other.split()[:3] + other.split()[-1:] == ["1", "3", "7", "other"]
    rows = json.loads(run("list", location, "--json"))["conversations"]
    assert [(row["name"], row["length"]) for row in rows] == [("other", 1), ("trip", 3)]


@pytest.mark.parametrize("command", ["show", "export"])
def test_an_unknown_conversation_is_an_error(filled, location, command):
    assert "no conversation 'tirp'" in run(command, location, "tirp", code=2)


@pytest.mark.parametrize("command", [["list"], ["show", "trip"], ["export"], ["delete", "a"]])
def test_reading_commands_create_no_store(tmp_path, command):
    assert "none.db" in run(command[0], tmp_path / "none.db", *command[1:], code=2)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("command", [["check"], ["list", "a.db"], ["import", "a.db"], []])
def test_a_url_in_the_wrong_place_does_not_show_its_password(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    assert "hunter2" not in run(*command, "postgresql://ana:hunter2@/chat", code=2)
