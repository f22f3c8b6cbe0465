"""The judge is exact about bodies, lenient about errors, and says what came nearest."""

import pytest

from accumulator.conformance.cases import Accepted, Case
from accumulator.conformance.judge import judge
from accumulator.conformance.waivers import Waivers
from tests.support import message

TEXT = {"type": "text", "text": "Hi."}


def call(**arguments):
    return {"type": "tool_use", "id": "toolu_1", "name": "find", "input": arguments}


def expecting(body, *others):
    return Case(name="case", sse="", message=body, also_accept=others)


def ending(kind, *others):
    return Case(name="case", sse="", ending=kind, also_accept=others)


def test_key_order_does_not_count():
    body = message(TEXT)
    verdict = judge(expecting(body), {"message": dict(reversed(body.items()))})
    assert (verdict.status, verdict.nearest, verdict.differences) == ("pass", Accepted(body), ())
    assert not verdict.only_added_nulls


@pytest.mark.parametrize(
    ("expected", "actual"),
    [(1, 1.0), (1, True), (0, False), (1, "1"), (None, ""), ({}, []), (2**53 + 1, 2**53)],
)
def test_types_and_digits_count(expected, actual):
    verdict = judge(expecting(message(call(n=expected))), {"message": message(call(n=actual))})
    assert verdict.status == "wrong"
    assert [found.pointer for found in verdict.differences] == ["/content/0/input/n"]


def test_added_nulls_are_wrong_but_told_apart():
    body = message(TEXT | {"citations": None}, container=None)
    verdict = judge(expecting(message(TEXT)), {"message": body})
    assert (verdict.status, verdict.only_added_nulls) == ("wrong", True)


@pytest.mark.parametrize(
    "body",
    [
        message(call(q=1, page=None)),
        message(call(q=1), None),
        message(call(q=1), stop_reason=None),
        message(call(q=1), container={}),
        message(call(q=2), container=None),
        {key: value for key, value in message(call(q=1)).items() if value is not None},
    ],
    ids=["argument", "block", "erased", "not-null", "beside-a-fault", "dropped"],
)
def test_other_faults_are_not_added_nulls(body):
    verdict = judge(expecting(message(call(q=1))), {"message": body})
    assert (verdict.status, verdict.only_added_nulls) == ("wrong", False)


def test_the_reason_names_wrong_data_before_added_nulls():
    verdict = judge(expecting(message()), {"message": message(container=None, model="b")})
    assert verdict.reason == '/model: expected "model-a", got "b" (and 1 more)'


def test_any_accepted_answer_passes():
    other, refusal = Accepted(message(), "It may be dropped."), Accepted(None, "Or refused.")
    case = expecting(message(TEXT), other, refusal)
    for answer, nearest in ({"message": message()}, other), ({"error": "no"}, refusal):
        verdict = judge(case, answer)
        assert (verdict.status, verdict.nearest) == ("pass", nearest)


def test_the_nearest_answer_is_the_one_with_least_wrong_data():
    nulls = {"container": None, "diagnostics": None}
    other = Accepted(message(model="b"))
    verdict = judge(expecting(message(**nulls), other), {"message": message(model="b", **nulls)})
    assert (verdict.nearest, verdict.only_added_nulls) == (other, True)


def test_an_error_is_wrong_where_the_message_is_whole():
    verdict = judge(expecting(message()), {"error": "KeyError: 'usage'"})
    assert (verdict.status, verdict.reason) == (
        "wrong",
        "refused a whole message: KeyError: 'usage'",
    )


@pytest.mark.parametrize("kind", ["incomplete", "failed", "invalid"])
def test_a_bad_ending_needs_an_error_in_any_words(kind):
    assert judge(ending(kind), {"error": ""}).status == "pass"
    verdict = judge(ending(kind), {"message": message(stop_reason=None)})
    assert (verdict.status, verdict.only_added_nulls) == ("wrong", False)


def test_a_body_that_a_bad_ending_tolerates_must_still_be_right():
    case = ending("invalid", Accepted(message(TEXT)))
    assert judge(case, {"message": message(TEXT)}).status == "pass"
    assert judge(case, {"message": message(TEXT, container=None)}).only_added_nulls
    assert (
        judge(case, {"message": message()}).reason == "gave a message for a stream that is invalid"
    )


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (message(call(q=1) | {"text": "", "citations": [], "is_error": False}, n=0), "pass"),
        (message(call(q=1), stop_sequence="", container={"id": "", "skills": None}), "pass"),
        (message(call(q=1), container={"id": "c"}), "wrong"),
        (message(call(q=1), model=""), "wrong"),
        (message(call(q=1), {}), "wrong"),
        (message(call(q=1, page=0)), "wrong"),
        (message(call(q=1, page=None)), "wrong"),
        (message(call()), "wrong"),
    ],
)
def test_only_zero_values_in_place_of_nothing_are_waived(body, status):
    case, answer = expecting(message(call(q=1))), {"message": body}
    assert judge(case, answer, Waivers(defaults=True)).status == status
    assert judge(case, answer, Waivers(nulls=True)).status == "wrong"


@pytest.mark.parametrize(
    ("pointer", "status"),
    [
        ("/content/0/input/a~1b", "pass"),
        ("/content/*/input", "pass"),
        ("/*/*/*/a~1b", "pass"),
        ("/content/1", "wrong"),
        ("/content/0/in", "wrong"),
        ("/content/0/input/a~1b/c", "wrong"),
    ],
)
def test_an_ignored_pointer_covers_its_place_and_all_below_it(pointer, status):
    case, body = expecting(message(call(**{"a/b": 1}))), message(call(**{"a/b": 2}))
    assert judge(case, {"message": body}, Waivers(ignored=(pointer,))).status == status


def test_no_waiver_makes_a_cut_stream_whole():
    everything = Waivers(defaults=True, ignored=("/*",))
    assert judge(ending("incomplete"), {"message": message()}, everything).status == "wrong"


@pytest.mark.parametrize(
    ("written", "status"),
    [
        ("2027-01-02T09:00:00.12Z", "pass"),
        ("2027-01-02T10:00:00.1200000+01:00", "pass"),
        ("2027-01-02T09:00:00Z", "wrong"),
        ("2027-01-02T09:00:00.12", "wrong"),
        (1798880400.12, "wrong"),
    ],
)
def test_the_same_instant_may_be_written_another_way_but_not_in_a_tools_input(written, status):
    instant = "2027-01-02T09:00:00.120000+00:00"
    case = expecting(message(container={"expires_at": instant}))
    assert judge(case, {"message": message(container={"expires_at": written})}).status == status
    case = expecting(message(call(expires_at=instant)))
    assert judge(case, {"message": message(call(expires_at=written))}).status == "wrong"


def test_a_skip_keeps_its_reason():
    verdict = judge(ending("failed"), {"skip": "no beta"})
    assert (verdict.status, verdict.reason) == ("skip", "no beta")


def test_unused_keys_of_an_answer_may_be_null():
    answer = {"message": message(), "error": None, "skip": None}
    assert judge(expecting(message()), answer).status == "pass"


@pytest.mark.parametrize(
    "answer",
    [None, "error", [], {}, {"message": "Hi."}, {"message": {}, "error": "x"}],
)
def test_an_answer_outside_the_protocol_never_passes(answer):
    assert judge(ending("failed"), answer).status == "crash"
