"""The words that mending puts into a request.

They are part of the stored format: to change one would change requests that were already sent.
"""

from accumulator.fold.grammar import CUTTING_STOP_REASONS
from accumulator.fold.shapes import JSONObject
from accumulator.fold.tool_input import invalid_input
from accumulator.fold.values import SURROGATE
from accumulator.history.sending.schema import SERVER_CALLS, is_blank, lacks_its_summary
from accumulator.history.turn import Turn
from accumulator.live.tool_results import invalid_input_result, tool_result

QUOTE_OPENING = "[Your reply was interrupted."
NO_REPLY = "[No reply.]"
NO_MESSAGE = "[No message.]"
FAILED_SILENTLY = "The tool failed and gave no message."
FAILED_WITH_ATTACHMENTS = "The tool failed; what it returned follows the results."
TOOLS_GONE = "[The tools that were found here are no longer available.]"
REFUSED = "the API refused it"


def quote(turn: Turn) -> str | None:
    """What an interrupted reply had said and done, for a user message. None if nothing."""
    text, calls, follows_text = "", [], True
    for block in turn.blocks:
        if block["type"] == "text":
            text += ("" if follows_text or not text else "\n\n") + str(block.get("text") or "")
        elif block["type"] in SERVER_CALLS and invalid_input(block) is None:
            calls.append(str(block.get("name")))
        follows_text = block["type"] == "text"
    if is_blank(text) and not calls:
        return None
    notice = QUOTE_OPENING
    if calls:
        notice += f" Its calls to these server tools may have had effects: {', '.join(calls)}."
    if is_blank(text):
        return notice + "]"
    text = SURROGATE.sub("\ufffd", text)  # As it will be sent, so that its digest is the same.
    return f"{notice} This much of it arrived:]\n<interrupted_reply>\n{text}\n</interrupted_reply>"


def nudge(body: JSONObject) -> str | None:
    """Asks the model to go on from a reply that stopped short, since it takes no prefill."""
    if (stop_reason := body.get("stop_reason")) == "tool_use":
        return f"{QUOTE_OPENING} It stopped for a tool call, but held none. Go on.]"
    if lacks_its_summary(body):
        return f"{QUOTE_OPENING} It stopped for a summary, but none was made. Go on.]"
    if stop_reason in (*CUTTING_STOP_REASONS, "server_timeout"):
        return f"{QUOTE_OPENING} It was cut off by {stop_reason}. Go on from where it ended.]"
    return None


def missing_result(call: JSONObject, turn: Turn) -> JSONObject:
    """The `is_error` result for a call of this turn that has no result of its own."""
    stop_reason = turn.message.get("stop_reason")
    if call.get("id") in turn.begun:
        text = (
            "The tool was started, but the program stopped before it had a result. Its outcome"
            " is unknown: it may have had effects, so check before calling it again."
        )
    elif (raw := invalid_input(call)) is not None:
        return invalid_input_result(call, raw)
    elif stop_reason in CUTTING_STOP_REASONS:
        text = (
            f"The reply was cut off by {stop_reason}, so this call was not run and its input"
            " may be incomplete. Make the call again, with a shorter input if it was long."
        )
    else:
        text = "This call was not answered: the conversation went on without its result."
    return tool_result(call, text, is_error=True)


def left_out(kind: str, reason: str) -> str:
    return f"[This {kind} block was left out: {reason}.]"


def summary(text: str) -> str:
    return f"[The conversation so far, summarized:]\n<summary>\n{text}\n</summary>"


def moved_from(result: JSONObject) -> str:
    """The label of a result's content that is sent as ordinary content of a user message."""
    kind = "error" if result.get("is_error") else "result"
    return f"[From the {kind} of the tool call {result['tool_use_id']}:]"
