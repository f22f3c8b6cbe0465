"""Accumulators that are each wrong in one way, with a case that must catch them.

Each is this library with one fault put in: before the events are decoded, before they are
folded, in the body, or where an error should be raised. Nothing else can make it fail.
"""

import ast
import html
import json
import re
import unicodedata
from itertools import dropwhile, groupby
from typing import NamedTuple

from accumulator import FailedStream, IncompleteStream, InvalidStream, StreamError, accumulate
from accumulator.wire import Decoder


class Planted(NamedTuple):
    name: str
    accumulate: object
    caught_by: str
    level: str


PLANTED = []


def planter(build):
    """Turns a way of putting a fault in into a decorator that registers the result."""

    def plant(caught_by, level="required"):
        return lambda fault: PLANTED.append(Planted(fault.__name__, build(fault), caught_by, level))

    return plant


def events_of(sse):
    decoder = Decoder()
    return [*decoder.feed(sse.encode()), *decoder.close()]


def objects_in(value):
    """Every object inside a JSON value, the outer ones first."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for member in value if isinstance(value, list) else ():
        yield from objects_in(member)


def edited(value, fault):
    fault(value)
    return value


@planter
def in_text(fault):
    return lambda case: accumulate(fault(case.sse))


@planter
def in_chunks(fault):
    return lambda case: accumulate(fault(case.chunks))


@planter
def in_events(fault):
    return lambda case: accumulate(list(fault(events_of(case.sse))))


@planter
def in_any_event_object(fault):
    def broken(case):
        events = events_of(case.sse)
        for fields in objects_in(events):
            fault(fields)
        return accumulate(events)

    return broken


@planter
def in_body(fault):
    return lambda case: edited(accumulate(case.sse), fault)


@planter
def in_content(fault):
    def broken(case):
        body = accumulate(case.sse)
        return body | {"content": list(fault(body["content"]))}

    return broken


@planter
def in_any_value(fault):
    def broken(case):
        body = accumulate(case.sse)
        for fields in objects_in(body):
            fields.update({key: fault(key, value) for key, value in fields.items()})
        return body

    return broken


@planter
def in_usage(fault):
    def broken(case):
        events = events_of(case.sse)
        first = events[0]["message"]["usage"]
        later = [event["usage"] for event in events if "usage" in event]
        return accumulate(events) | {"usage": fault(first, *later)}

    return broken


@planter
def in_broken_input(fault):
    def broken(case):
        body, events = accumulate(case.sse), events_of(case.sse)
        raw = "".join(fields.get("partial_json", "") for fields in objects_in(events))
        try:
            json.loads(raw or "{}")
        except ValueError:
            body["content"][-1]["input"] = fault(raw)
        return body

    return broken


@planter
def in_ending(is_forgiven):
    def broken(case):
        try:
            return accumulate(case.sse)
        except StreamError as error:
            if is_forgiven(error, case.sse):
                return error.partial or {}
            raise

    return broken


def refuse(reason):
    raise InvalidStream("planted", reason)


def is_delta(event, kind):
    return event.get("delta", {}).get("type") == kind


def without(events, kind):
    return [event for event in events if event["type"] != kind and not is_delta(event, kind)]


def keep_only(fields, *keys):
    for key in set(fields) - set(keys):
        del fields[key]


def unique(items, key):
    return list({json.dumps(key(item)): item for item in items}.values())


# Reading the stream


@in_text("unicode/multibyte")
def reads_latin_1(sse):
    return sse.encode().decode("latin-1")


@in_text("unicode/line-separators")
def splits_at_any_line_separator(sse):
    return "\n".join(sse.splitlines())


@in_text("framing/crlf")
def waits_for_two_line_feeds(sse):
    return sse.rpartition("\n\n")[0]


@in_text("framing/comments")
def takes_data_from_anywhere_in_a_line(sse):
    return re.sub(r"(?m)^.*?(?=data: )", "", sse)


@in_text("text/quotes-the-protocol")
def removes_every_data_prefix(sse):
    return re.sub(r"(?<!\n)data: ", "", sse)


@in_text("text/quotes-the-protocol")
def stops_at_done_anywhere(sse):
    return sse.partition("[DONE]")[0]


@in_text("unicode/byte-order-mark-in-text")
def removes_every_byte_order_mark(sse):
    return sse.replace("\ufeff", "")


@in_text("size/long-line")
def gives_up_on_long_lines(sse):
    return re.split(r"(?m)^.{65536}", sse)[0]


@in_text("framing/key-order")
def finds_the_type_by_prefix(sse):
    return re.sub(r'(?m)^data: (?!\{"type").*', "", sse)


@in_text("invalid/damaged-event")
def skips_data_that_is_not_json(sse):
    return re.sub(r"(?m)^data: .*[^}\n]$", "", sse)


@in_text("framing/no-space-after-colon", "advisory")
def needs_a_space_after_the_colon(sse):
    return re.sub(r"(?m)^data:(?! ).*", "", sse)


@in_text("framing/data-on-several-lines", "advisory")
def keeps_the_last_data_line(sse):
    return re.sub(r"(?m)^data:.*\n(?=data:)", "", sse)


@in_chunks("transport/split-in-a-character")
def decodes_each_read_by_itself(chunks):
    return "".join(chunk.decode(errors="replace") for chunk in chunks)


@in_chunks("transport/split-in-a-line")
def takes_each_read_for_whole_lines(chunks):
    return b"\n".join(chunks)


@in_chunks("transport/split-in-a-crlf")
def finds_line_ends_in_each_read(chunks):
    lines = b"".join(re.sub(rb"\r\n?", b"\n", chunk) for chunk in chunks)
    return re.sub(rb"(?m)^\ndata: .*", b"", lines)  # As the SDKs do, it skips data with no name.


@in_chunks("transport/split-between-lines")
def forgets_an_event_at_the_end_of_a_read(chunks):
    return b"".join(chunk.rpartition(b"\n\n")[0] + b"\n\n" for chunk in chunks)


# Routing events


@in_events("order/overlapping-text", "advisory")
def adds_to_the_latest_block(events):
    for event in events:
        if event["type"] == "content_block_start":
            latest = event["index"]
        yield event | {"index": latest} if event["type"] == "content_block_delta" else event


@in_events("order/stop-closes-its-own-block", "advisory")
def stops_the_latest_block(events):
    for event in events:
        if event["type"] == "content_block_start":
            latest = event["index"]
        yield event | {"index": latest} if event["type"] == "content_block_stop" else event


@in_events("order/stops-in-reverse", "advisory")
def orders_blocks_by_their_stops(events):
    stops = [event["index"] for event in events if event["type"] == "content_block_stop"]
    blocks = [event for index in stops for event in events if event.get("index") == index]
    return [events[0], *blocks, *events[-2:]]


@in_events("order/twelve-blocks")
def sorts_indices_as_strings(events):
    blocks = sorted((e for e in events if "index" in e), key=lambda event: str(event["index"]))
    return [events[0], *blocks, *events[-2:]]


@in_events("text/repeated-pieces")
def drops_a_repeated_event(events):
    return (event for event, _ in groupby(events))


@in_events("text/piece-repeats-the-text-so-far")
def guesses_that_deltas_are_cumulative(events):
    so_far = ""
    for event in events:
        if is_delta(event, "text_delta"):
            event["delta"]["text"] = event["delta"]["text"].removeprefix(so_far)
            so_far += event["delta"]["text"]
        yield event


@in_events("text/whitespace-pieces")
def skips_blank_pieces(events):
    return (event for event in events if event.get("delta", {}).get("text", "x").strip())


@in_events("size/many-text-pieces")
def keeps_a_thousand_events(events):
    return events if len(events) < 1000 else events[:997] + events[-3:]


@in_events("thinking/signed")
def ignores_signatures(events):
    return without(events, "signature_delta")


@in_events("citations/char-location")
def ignores_citations(events):
    return without(events, "citations_delta")


@in_events("compaction/summary")
def ignores_compaction(events):
    return without(events, "compaction_delta")


@in_events("server-tools/mcp")
def streams_no_input_for_mcp(events):
    kinds = {e["index"]: e["content_block"]["type"] for e in events if "content_block" in e}
    return (e for e in events if "delta" not in e or kinds.get(e.get("index")) != "mcp_tool_use")


@in_events("tools/no-arguments")
def parses_an_empty_buffer(events):
    pieces = [e["delta"]["partial_json"] for e in events if is_delta(e, "input_json_delta")]
    return refuse("not JSON") if pieces == [""] else events


@in_events("tools/parallel")
def shares_one_input_buffer(events):
    buffer = ""
    for event in events:
        if is_delta(event, "input_json_delta"):
            buffer += event["delta"]["partial_json"]
        yield event
        if event.get("content_block", {}).get("type") == "tool_use":
            delta = {"type": "input_json_delta", "partial_json": buffer}
            yield {"type": "content_block_delta", "index": event["index"], "delta": delta}


@in_events("message/stop-reason-in-second-delta")
def ends_at_the_first_message_delta(events):
    return events[: [event["type"] for event in events].index("message_delta") + 1]


@in_events("message/field-in-first-delta-only")
def keeps_only_the_last_message_delta(events):
    return without(events[:-2], "message_delta") + events[-2:]


@in_events("unknown/event")
def refuses_unknown_events(events):
    known = ("message_", "content_block_", "ping", "error")
    return (e if e["type"].startswith(known) else refuse(e["type"]) for e in events)


@in_events("pings/everywhere")
def needs_message_start_first(events):
    return events if events[0]["type"] == "message_start" else refuse("no message_start")


@in_events("errors/then-a-normal-ending")
def ignores_error_events(events):
    return without(events, "error")


@in_events("invalid/retry-spliced-in")
def ignores_a_second_message_start(events):
    return [events[0], *without(events, "message_start")]


@in_events("message/whole-in-the-start")
def needs_a_message_delta(events):
    return events if without(events, "message_delta") != events else refuse("no message_delta")


# Reading fields


@in_any_event_object("tools/whitespace-pieces")
def trims_pieces_of_input(fields):
    if "partial_json" in fields:
        fields["partial_json"] = fields["partial_json"].strip()


@in_any_event_object("tools/piece-that-is-json")
def skips_a_piece_that_is_an_empty_object(fields):
    if fields.get("partial_json") == "{}":
        fields["partial_json"] = ""


@in_any_event_object("tools/whole-in-the-start")
def resets_the_input_of_a_start(fields):
    if fields.get("type") == "tool_use":
        fields["input"] = {}


@in_any_event_object("message/whole-in-the-start")
def resets_the_content_of_message_start(fields):
    if fields.get("type") == "message":
        fields["content"] = []


@in_any_event_object("message/context-management")
def reads_nothing_beside_the_delta(fields):
    if fields.get("type") == "message_delta":
        keep_only(fields, "type", "delta", "usage")


@in_any_event_object("unknown/field-in-delta")
def copies_known_fields_of_the_delta(fields):
    if fields.get("type") == "message_delta":
        keep_only(fields["delta"], "stop_reason", "stop_sequence", "stop_details", "container")


@in_any_event_object("unknown/event-with-usage")
def takes_usage_from_any_event(fields):
    if "usage" in fields and fields["type"] != "message":
        fields["type"] = "message_delta"


@in_any_event_object("message/bedrock-metrics")
def merges_message_stop_into_the_body(fields):
    if fields.get("type") == "message_stop":
        fields["type"] = "message_delta"


@in_any_event_object("thinking/estimated-tokens")
def copies_every_field_of_a_delta(fields):
    if fields.get("type") == "thinking_delta":
        fields["type"] = "generic_delta"


@in_any_event_object("server-tools/web-search-error")
def takes_a_tools_error_for_the_streams(fields):
    if fields.get("type", "").endswith("_error"):
        refuse(fields["type"])


@in_any_event_object("incomplete-blocks/call", "advisory")
def ignores_an_incomplete_stop(fields):
    fields.pop("incomplete", None)


@in_any_event_object("text/begins-in-the-start", "advisory")
def resets_the_text_of_a_start(fields):
    if fields.get("type") == "text":
        fields["text"] = ""


# Changing values


@in_any_value("text/edge-whitespace")
def trims_text(key, value):
    return value.strip() if key == "text" else value


@in_any_value("thinking/whitespace")
def trims_thinking(key, value):
    return value.rstrip() if key == "thinking" else value


@in_any_value("text/line-ends")
def normalises_line_ends(key, value):
    return value.replace("\r\n", "\n") if key == "text" else value


@in_any_value("unicode/not-normalised")
def normalises_unicode(key, value):
    return unicodedata.normalize("NFC", value) if key == "text" else value


@in_any_value("unicode/control-characters")
def ends_text_at_nul(key, value):
    return value.partition("\0")[0] if key == "text" else value


@in_any_value("text/backslashes")
def unescapes_twice(key, value):
    return value.replace("\\n", "\n") if key == "text" else value


@in_any_value("text/markup")
def unescapes_entities(key, value):
    return html.unescape(value) if key == "text" else value


@in_any_value("thinking/long-signature")
def truncates_signatures(key, value):
    return value[:4096] if key == "signature" else value


@in_any_value("numbers/integer-beyond-53-bits")
def rounds_integers_to_doubles(key, value):
    return int(float(value)) if type(value) is int else value


@in_any_value("numbers/integer-beyond-64-bits")
def holds_integers_in_64_bits(key, value):
    return float(value) if type(value) is int and abs(value) >= 2**64 else value


@in_any_value("numbers/fractions")
def rounds_fractions(key, value):
    return round(value, 12) if type(value) is float else value


@in_any_value("tools/split-in-a-literal")
def turns_booleans_into_integers(key, value):
    return int(value) if type(value) is bool else value


@in_any_value("tools/one-call")
def leaves_input_as_text(key, value):
    return json.dumps(value) if key == "input" else value


@in_any_value("tools/strings-stay-strings")
def parses_strings_again(key, value):
    return json.loads(value) if isinstance(value, str) and value.startswith("{") else value


@in_any_value("tools/empty-values")
def drops_null_arguments(key, value):
    return {k: v for k, v in value.items() if v is not None} if key == "input" else value


@in_any_value("tools/unusual-keys")
def drops_private_arguments(key, value):
    return {k: v for k, v in value.items() if k[:1] != "_"} if key == "input" else value


@in_any_value("server-tools/web-fetch")
def drops_fractions_of_a_second(key, value):
    return re.sub(r"\.\d+", "", value) if key.endswith("_at") else value


@in_any_value("citations/several")
def keeps_the_last_citation(key, value):
    return value[-1:] if key == "citations" else value


@in_any_value("citations/same-twice")
def drops_repeated_citations(key, value):
    return unique(value, lambda citation: citation) if key == "citations" else value


@in_any_value("stop-reasons/stop-sequence")
def loses_the_stop_sequence(key, value):
    return None if key == "stop_sequence" else value


@in_any_value("stop-reasons/pause-turn")
def knows_four_stop_reasons(key, value):
    known = "end_turn", "max_tokens", "stop_sequence", "tool_use"
    return "end_turn" if key == "stop_reason" and value not in known else value


# Changing the content


@in_content("text/two-blocks")
def merges_neighbouring_text(blocks):
    runs = [list(run) for _, run in groupby(blocks, lambda block: block["type"])]
    for run in runs:
        text = "".join(block.get("text", "") for block in run)
        yield from [run[0] | {"text": text}] if text else run


@in_content("text/empty-block")
def drops_empty_text(blocks):
    return (block for block in blocks if block.get("text") != "")


@in_content("thinking/signature-only")
def drops_empty_thinking(blocks):
    return (block for block in blocks if block.get("thinking") != "")


@in_content("thinking/redacted")
def drops_redacted_thinking(blocks):
    return (block for block in blocks if block["type"] != "redacted_thinking")


@in_content("unknown/block-type")
def drops_unknown_blocks(blocks):
    return (block for block in blocks if block["type"] in ("text", "thinking", "tool_use"))


@in_content("tools/text-between-calls")
def puts_calls_last(blocks):
    return sorted(blocks, key=lambda block: block["type"] == "tool_use")


@in_content("thinking/after-a-tool-result")
def puts_thinking_first(blocks):
    return sorted(blocks, key=lambda block: block["type"] != "thinking")


@in_content("tools/equal-calls")
def drops_a_repeated_call(blocks):
    return unique(blocks, lambda block: block | {"id": None})


@in_content("message/no-content")
def invents_a_block(blocks):
    return blocks or [{"type": "text", "text": ""}]


@in_content("tools/one-call")
def drops_the_caller(blocks):
    return ({key: block[key] for key in block if key != "caller"} for block in blocks)


@in_content("tools/one-call")
def leaks_its_buffer(blocks):
    return (block | {"partial_json": ""} if "input" in block else block for block in blocks)


@in_content("text/two-blocks")
def leaks_the_index(blocks):
    return (block | {"index": index} for index, block in enumerate(blocks))


@in_content("citations/stay-in-their-block")
def gives_all_text_a_list_of_citations(blocks):
    return ({"citations": []} | block if "text" in block else block for block in blocks)


# Changing the body


@in_body("message/absent-stays-absent")
def adds_a_null(body):
    body.setdefault("stop_details", None)


@in_body("server-tools/web-search")
def drops_nulls_in_blocks(body):
    for fields in objects_in(body["content"]):
        keep_only(fields, *(key for key in fields if fields[key] is not None))


@in_body("message/container")
def drops_the_container(body):
    body.pop("container", None)


@in_body("unknown/message-field")
def copies_known_fields_of_the_message(body):
    stop = "stop_reason", "stop_sequence", "stop_details"
    keep_only(body, "id", "type", "role", "model", "content", "usage", *stop)


@in_body("stop-reasons/max-tokens-after-a-whole-call")
def infers_the_stop_reason(body):
    if any(block["type"] == "tool_use" for block in body["content"]):
        body["stop_reason"] = "tool_use"


@in_body("stop-reasons/refusal")
def empties_a_refusal(body):
    if body["stop_reason"] == "refusal":
        body["content"] = []


@in_body("stop-reasons/max-tokens")
def takes_max_tokens_for_an_error(body):
    if body["stop_reason"] == "max_tokens":
        refuse("truncated")


@in_body("fallback/sets-the-model", "advisory")
def keeps_the_model_that_declined(body):
    for block in body["content"]:
        if block["type"] == "fallback":
            body["model"] = block["from"]["model"]


# Counting tokens


@in_usage("usage/totals-are-not-summed")
def sums_output_tokens(first, last):
    return first | last | {"output_tokens": first["output_tokens"] + last["output_tokens"]}


@in_usage("usage/cache-counts-repeat")
def sums_cache_reads(first, last):
    key = "cache_read_input_tokens"
    return first | last | {key: first[key] + last[key]}


@in_usage("usage/only-output-tokens-in-delta")
def replaces_the_whole_usage(first, last):
    return last


@in_usage("usage/input-tokens-rise")
def updates_only_output_tokens(first, last):
    return first | {"output_tokens": last["output_tokens"]}


@in_usage("usage/input-tokens-fall")
def keeps_the_larger_count(first, last):
    return first | {key: max(first[key], count) for key, count in last.items()}


@in_usage("usage/count-falls-to-zero")
def skips_a_zero(first, last):
    return first | {key: count for key, count in last.items() if count}


@in_usage("usage/null-does-not-erase")
def lets_null_erase_a_count(first, last):
    return first | last


@in_usage("usage/server-tool-use")
def updates_only_counts_that_it_has(first, last):
    return {key: last.get(key, count) for key, count in first.items()}


@in_usage("usage/several-deltas")
def believes_the_first_total(first, second, *later):
    return first | second


# Repairing tool input


def as_cumulative(events, field):
    """Takes a piece that begins with everything before it for the whole so far."""
    known = ""
    for event in events:
        if field in event.get("delta", {}):
            event["delta"][field] = event["delta"][field].removeprefix(known)
            known += event["delta"][field]
        yield event


@in_events("tools/piece-repeats-the-input-so-far")
def guesses_that_input_is_cumulative(events):
    return as_cumulative(events, "partial_json")


@in_events("thinking/piece-repeats-the-thinking-so-far")
def guesses_that_thinking_is_cumulative(events):
    return as_cumulative(events, "thinking")


@in_any_value("tools/line-ends-and-entities")
def normalises_line_ends_in_arguments(key, value):
    return value.replace("\r\n", "\n") if isinstance(value, str) else value


@in_any_value("tools/timestamps")
def respells_timestamps_in_arguments(key, value):
    return re.sub(r"(?<=:\d\d)Z$", "+00:00", value) if isinstance(value, str) else value


@in_any_value("tools/only-argument-is-named-input")
def unwraps_a_lone_input(key, value):
    return value.get("input", value) if key == "input" else value


@in_content("thinking/two-redacted")
def keeps_one_redacted_block(content):
    return unique(content, lambda block: block["type"] == "redacted_thinking" or block)


@in_content("server-tools/two-searches")
def keeps_one_search_result(content):
    return unique(content, lambda block: "tool_use_id" in block or block)


@in_content("compaction/after-other-blocks")
def drops_what_precedes_a_compaction(content):
    return dropwhile(lambda block: block["type"] != "compaction", content)


@in_text("errors/only-a-word")
def looks_for_errors_anywhere(sse):
    return refuse("an error") if '"error"' in sse else sse


@in_broken_input("broken-input/unclosed-string", "advisory")
def takes_broken_input_for_none(raw):
    return {}


@in_broken_input("broken-input/max-tokens-in-a-string", "advisory")
def closes_a_cut_string(raw):
    return json.loads(raw + '"}')


@in_broken_input("broken-input/max-tokens-in-a-number", "advisory")
def closes_a_cut_object(raw):
    return json.loads(raw + "}")


@in_broken_input("broken-input/half-a-number")
def runs_with_half_a_number(raw):
    return json.loads(raw + "}")


@in_broken_input("broken-input/half-a-string")
def runs_with_half_a_string(raw):
    return json.loads(raw + '"}')


@in_body("broken-input/max-tokens-is-reported")
def asks_to_run_a_cut_call(body):
    body["stop_reason"] = "tool_use"


@in_broken_input("broken-input/single-quotes", "advisory")
def evaluates_broken_input(raw):
    return ast.literal_eval(raw)


@in_broken_input("broken-input/two-objects", "advisory")
def takes_the_first_object(raw):
    return json.JSONDecoder().raw_decode(raw)[0]


# Forgiving a bad ending


@in_ending("endings/cut-in-text")
def accepts_a_cut_stream(error, sse):
    return isinstance(error, IncompleteStream)


@in_ending("endings/empty")
def accepts_an_empty_stream(error, sse):
    return not sse


@in_ending("endings/cut-after-a-call")
def is_content_when_every_block_stopped(error, sse):
    return sse.count("content_block_start") == sse.count("content_block_stop")


@in_ending("endings/cut-after-delta-without-stop-reason")
def is_content_with_any_message_delta(error, sse):
    return "event: message_delta" in sse


@in_ending("endings/message-stop-without-stop-reason")
def is_content_with_message_stop(error, sse):
    return "\nevent: message_stop" in sse


@in_ending("endings/cut-after-stop-reason-in-the-start")
def is_content_with_any_stop_reason(error, sse):
    return error.partial["stop_reason"]


@in_ending("endings/done-marker-after-a-cut")
def is_content_with_a_done_marker(error, sse):
    return "[DONE]" in sse


@in_ending("errors/overloaded-in-text")
def keeps_the_text_before_an_error(error, sse):
    return isinstance(error, FailedStream)


@in_ending("errors/unknown-type")
def knows_one_kind_of_error(error, sse):
    return isinstance(error, FailedStream) and error.error["type"] != "overloaded_error"
