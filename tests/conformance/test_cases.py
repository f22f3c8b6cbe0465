"""The bundled cases: this library passes them, they are well made, and they load and export."""

import json
import re

import pytest

from accumulator import FailedStream, IncompleteStream, InvalidStream, StreamError, check
from accumulator.conformance.cases import (
    BUNDLED,
    Accepted,
    Case,
    CaseError,
    load_case,
    load_cases,
    save_case,
)
from accumulator.reading.advice import DEVIATIONS, FAULTS, NOTICES
from tests.support import SHARED, exact, fold_bytes, invoke, message, needs_shared

CASES = load_cases()
ERRORS = {"incomplete": IncompleteStream, "failed": FailedStream, "invalid": InvalidStream}

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@each_case
def test_this_library_gives_the_reference_answer(case):
    if case.ending == "complete":
        assert exact(fold_bytes(case.stream)) == exact(case.message)
    else:
        with pytest.raises(StreamError) as raised:
            fold_bytes(case.stream)
        assert type(raised.value) is ERRORS[case.ending]


def test_each_case_explains_itself():
    assert len(CASES) >= 150
    for case in CASES:
        assert re.fullmatch(r"[a-z-]+/[a-z0-9-]+", case.name)
        sentences = case.about, case.evidence, *(other.why for other in case.also_accept)
        assert all(sentence.endswith(".") for sentence in sentences), case.name
        assert len({exact(answer.message) for answer in case.accepted}) == len(case.accepted)


def test_every_answer_file_has_its_stream():
    assert len(list(BUNDLED.rglob("*.json"))) == len(CASES)


def test_only_anthropics_word_or_real_traffic_makes_a_case_required():
    for case in CASES:
        settled = ("Docs, ", "API reference: ", "Recordings: ")
        allowed = settled if case.level == "required" else (*settled, "SDK only: ", "Unsettled: ")
        assert case.evidence.startswith(allowed), case.name


def test_no_required_body_depends_on_a_choice_of_ours():
    for case in CASES:
        if case.level != "required" or case.ending != "complete":
            continue
        if case.subject == "broken-input":  # What must not happen is settled; what must is not.
            bodies = [answer.message for answer in case.accepted if answer.message]
            assert any(body["content"][-1].get("input") == {} for body in bodies), case.name
            assert len(bodies) < len(case.accepted), case.name
        else:
            assert {found.code for found in check(case.stream)} <= NOTICES.keys(), case.name
            assert "INVALID_JSON" not in exact(case.message), case.name


def test_every_deviation_and_fault_of_a_stream_has_a_case():
    found = {finding.code for case in CASES for finding in check(case.stream)}
    about_other_things = {"too_large", "too_deep", "bad_frame", "not_a_stream", "sdk_refused"}
    assert {*DEVIATIONS, *FAULTS} - found == about_other_things


REPORTED = {
    "bigint-split-id": "numbers/integer-beyond-53-bits",
    "block-stop-incomplete": "incomplete-blocks/call",
    "compaction-delta": "compaction/encrypted-content",
    "cutoff-error-mid-text": "errors/overloaded-in-text",
    "cutoff-mid-frame": "endings/cut-in-a-data-line",
    "cutoff-mid-tool-input": "endings/cut-in-tool-input",
    "cutoff-no-message-stop": "deviations/no-message-stop",
    "delta-after-stop": "invalid/input-after-its-stop",
    "event-without-data": "deviations/event-without-data",
    "fallback-relabels-model": "fallback/sets-the-model",
    "fields-context-management": "message/context-management",
    "fields-search-citations": "server-tools/search-and-cite",
    "framing-bom-first-data": "framing/byte-order-mark-before-data",
    "framing-data-not-json": "invalid/raw-control-character",
    "framing-multibyte": "unicode/multibyte",
    "framing-no-event-lines": "deviations/no-event-lines",
    "later-null-stop-reason": "message/null-stop-reason-later",
    "mutation-block-start": "citations/char-location",
    "no-message-start": "invalid/no-message-start",
    "order-index-gap": "deviations/index-gap",
    "order-index-reused-after-stop": "deviations/index-reused",
    "order-orphan-json-delta": "invalid/input-without-a-start",
    "order-repeated-message-start": "deviations/message-start-twice",
    "order-spliced-retry": "invalid/retry-spliced-in",
    "orphan-text-delta": "invalid/text-without-a-start",
    "scale-tool-one-char-deltas": "size/many-input-pieces",
    "shape-start-fields-missing": "deviations/start-without-input",
    "shape-unknown-event-with-usage": "unknown/event-with-usage",
    "start-on-open-index": "deviations/start-on-an-open-index",
    "stop-reason-in-start-then-cut": "endings/cut-after-stop-reason-in-the-start",
    "surrogate-across-text-deltas": "unicode/surrogate-pair-split-in-text",
    "thinking-signature-only": "thinking/signature-only",
    "thinking-split-signature": "thinking/split-signature",
    "toolinput-empty-fragment": "tools/no-arguments",
    "toolinput-whole-in-start": "tools/whole-in-the-start",
    "tooljson-max-tokens": "broken-input/max-tokens-in-a-string",
    "tooljson-unquoted-value": "broken-input/next-call-is-sound",
    "typeless-trailer": "deviations/trailer-without-a-type",
    "usage-absent": "usage/absent",
    "usage-cumulative-repeat": "usage/cache-counts-repeat",
    "zero-input-in-delta": "usage/zero-as-a-placeholder",
}


@needs_shared
def test_each_reported_fault_has_a_case_of_its_kind():
    reports = {path.stem: path for path in SHARED.glob("reported/streams/*.json")}
    assert set(reports) == set(REPORTED)
    for name, path in reports.items():
        assert load_case(REPORTED[name]).ending == json.loads(path.read_bytes())["outcome"]


SERVERS = {
    "call-with-end-turn": "stop-reasons/end-turn-after-a-call",
    "held-open-after-stop": "transport/held-open-after-message-stop",
    "index-missing": "deviations/no-index-anywhere",
    "ping-with-text": "pings/data-is-not-json",
    "pings-after-stop-reason": "pings/in-place-of-message-stop",
    "signature-in-start-and-delta": "deviations/signature-in-start-and-delta",
    "tool-use-without-call": "stop-reasons/tool-use-without-a-call",
}


@needs_shared
def test_each_reported_server_has_a_case_with_the_same_findings():
    streams = {path.stem: path for path in SHARED.glob("reported/servers/*.sse")}
    assert set(streams) == set(SERVERS)
    for name, path in streams.items():
        theirs, ours = check(path), check(load_case(SERVERS[name]).stream)
        assert {one.code for one in ours} == {one.code for one in theirs}, name


def test_the_reads_are_split_where_the_names_say():
    for case in CASES:
        assert b"".join(case.chunks) == case.stream and all(case.chunks[1:]), case.name
        if "split-in-a-character" in case.name:
            assert all(0x80 <= chunk[0] < 0xC0 for chunk in case.chunks[1:]) and case.splits
    *firsts, _ = load_case("transport/split-in-a-crlf").chunks
    assert {chunk[-1:] for chunk in firsts} == {b"\r"}


# Loading and saving


def test_a_saved_case_loads_as_it_was(tmp_path):
    case = Case(
        name="mine/v1.2",
        sse="\ufeffdata: å\r\n\r",
        about="Odd values.",
        level="advisory",
        message=message({"type": "text", "text": "\ud83e \\"}, n=10**30, x=1.0),
        also_accept=(Accepted(None, "Refused."), Accepted({})),
        beta="a,b",
        splits=(1, 5),
        connection="drops",
    )
    assert save_case(case, tmp_path) == tmp_path / "mine/v1.2.sse"
    assert repr(load_cases(tmp_path)) == repr([case])


def test_the_least_that_a_case_needs(tmp_path):
    (tmp_path / "cut.sse").write_text("")
    (tmp_path / "cut.json").write_text('{"ending": "incomplete"}', "utf-16")
    [case] = load_cases(tmp_path)
    assert (case.name, case.subject, case.level) == ("cut", "", "required")
    assert case.accepted == (Accepted(None),)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (None, "No such file"),
        ("", "empty"),
        ("{", "not JSON"),
        ("[]", "Expected `object`"),
        ("{}", "either a `message` or an `ending`"),
        ('{"ending": "failed", "message": {}}', "either a `message` or an `ending`"),
        ('{"message": {}, "level": "must"}', "level"),
        ('{"message": {}, "splits": [5, 2]}', "`splits` to rise"),
        ('{"message": {}, "beta": "a b"}', "`beta`"),
        ('{"mesage": {}}', "unknown field `mesage`"),
        (json.dumps(message()), 'a bare body.*"message"'),
        ('{"message": {}, "also_accept": [{"why": "?"}]}', r"also_accept\[0\]"),
    ],
)
def test_a_bad_answer_file_is_named_with_the_cause(tmp_path, written, cause):
    (tmp_path / "case.sse").write_text("")
    if written is not None:
        (tmp_path / "case.json").write_text(written)
    with pytest.raises(CaseError, match=rf"case\.json: .*{cause}"):
        load_cases(tmp_path)


def test_a_stream_must_be_utf_8(tmp_path):
    save_case(CASES[0], tmp_path).write_text(CASES[0].sse, "utf-16")
    with pytest.raises(CaseError, match=r"\.sse: a stream must be saved as UTF-8"):
        load_cases(tmp_path)


def test_a_mistaken_directory_is_no_empty_suite(tmp_path):
    with pytest.raises(CaseError, match="holds no case"):
        load_cases(tmp_path)
    with pytest.raises(CaseError, match="no such directory"):
        load_cases(tmp_path / "absent")


def test_directories_add_up_but_may_not_share_a_name(tmp_path):
    save_case(Case(name="mine", sse="", ending="incomplete"), tmp_path)
    assert len(load_cases(BUNDLED, tmp_path)) == len(CASES) + 1
    with pytest.raises(CaseError, match="an earlier case has the name 'mine'"):
        load_cases(tmp_path, tmp_path)


# Exporting


def export(*arguments):
    return invoke("fixtures", *arguments)


def test_the_export_holds_every_case_and_the_readme(tmp_path):
    report = json.loads(export(tmp_path / "new/cases", "--json").stdout)
    assert report["cases"] == report["required"] + report["advisory"] == len(CASES)
    assert load_cases(tmp_path / "new/cases") == CASES
    assert (tmp_path / "new/cases/README.md").is_file()


def test_the_export_replaces_a_users_file_only_by_force(tmp_path):
    (tmp_path / "README.md").write_text("Mine.")
    refused = export(tmp_path)
    assert (refused.exit_code, "README.md differs" in refused.stderr) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["Mine."]
    assert export(tmp_path, "--force").exit_code == 0
    assert export(tmp_path).exit_code == 0  # Equal files are no conflict.
