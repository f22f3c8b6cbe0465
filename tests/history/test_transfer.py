"""`import_lines`. test_command.py has the commands, and test_migration.py the older exports."""

import pytest

from accumulator.history import History, export_lines, import_lines
from tests.history.support import reply, said, sql, user, words

ASK = user("Where?")
ANSWER = reply(words("Oslo."), usage={"input_tokens": 7, "output_tokens": 2})


@pytest.fixture
def source(tmp_path):
    with History(tmp_path / "source.db") as source:
        source.extend("trip", [ASK, ANSWER])
        yield source


@pytest.mark.parametrize("fork", ["again", "very different"])  # Before and after it by name.
def test_a_fork_in_a_later_export_shares_the_turns_that_are_stored(history, location, source, fork):
    import_lines(history, export_lines(source))
    source.append("trip", ASK)
    source.fork("trip", fork)
    assert import_lines(history, export_lines(source)) == {"trip": 1, fork: 3}
    assert said(history, fork) == said(history) == [ASK, ANSWER, ASK]
    assert history.usage() == {"input_tokens": 7, "output_tokens": 2}
    assert sql(location, "SELECT count(*) FROM accumulator_turns") == [(3,)]


@pytest.mark.parametrize("opening", [{"mode": "rb"}, {"encoding": "utf-8"}], ids=str)
def test_a_file_as_windows_saves_it_is_read_alike(history, source, tmp_path, opening):
    saved = tmp_path / "export.jsonl"
    saved.write_bytes("\r\n\r\n".join(export_lines(source)).encode("utf-8-sig"))
    with saved.open(**opening) as lines:
        assert import_lines(history, lines) == {"trip": 2}
    assert history.turns("trip") == source.turns("trip")


def test_a_path_or_a_whole_text_is_not_taken_for_lines(source, tmp_path):
    for wrong in "export.jsonl", tmp_path / "export.jsonl", "\n".join(export_lines(source)):
        with pytest.raises(TypeError, match="needs lines"):
            import_lines(source, wrong)
