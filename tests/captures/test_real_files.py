"""Files that other projects saved give what their manifest says."""

import gzip
import hashlib
import json

import pytest

from accumulator import InvalidStream, check
from tests.captures.support import CAPTURES, ROWS, bodies, needs_captures
from tests.support import chunked, invoke

pytestmark = needs_captures

READ = [row for row in ROWS if "messages" in row and not row.get("optional")]


def each(rows):
    return pytest.mark.parametrize("row", rows, ids=[row["file"][-40:] for row in rows])


def summary(body, keys):
    return {
        key: value
        for key, value in {
            "id": body["id"],
            "blocks": [block["type"] for block in body["content"]],
            "output_tokens": body["usage"]["output_tokens"],
            "sha256": hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()[:16],
        }.items()
        if key in keys
    }


@each(READ)
def test_it_gives_its_messages_however_it_comes(row):
    path = CAPTURES / row["file"]
    found = bodies(path)
    assert [summary(body, row["messages"][0]) for body in found] == row["messages"]
    assert bodies(chunked(gzip.compress(path.read_bytes()), 7)) == found
    assert check(path) == check(path, log=True) == []


@each(READ)
def test_the_commands_take_it(row):
    path, count = CAPTURES / row["file"], len(row["messages"])
    printed = list(map(json.loads, invoke("fold", "--all", path).stdout.splitlines()))
    assert printed == bodies(path)
    assert json.loads(invoke("fold", path, "--message", count).stdout) == printed[-1]
    explained = invoke("explain", path, "--message", count, "--json")
    assert json.loads(explained.stdout)["message"] == printed[-1]
    alone = invoke("fold", path)
    assert alone.exit_code == (0 if count == 1 else 5)
    assert count == 1 or row["messages"][-1]["id"] in alone.stderr


@each([row for row in ROWS if row not in READ])
def test_what_is_not_read_is_refused_by_name(row):
    with pytest.raises(InvalidStream, match=row.get("refuse", "the input is")) as caught:
        bodies(CAPTURES / row["file"])
    assert caught.value.code == "not_a_stream"
    for command in "fold", "explain":
        refused = invoke(command, CAPTURES / row["file"])
        assert (refused.exit_code, caught.value.detail in refused.stderr) == (5, True)
