"""Every code that a finding can have, and what the author of a server should do about it."""

FAULTS = {
    "incomplete": "End with a message_delta that has a stop_reason and usage, or send an error.",
    "failed": "Look for the cause upstream; an error event is the right way to report it.",
    "no_message_start": "Send message_start before any other event of the message.",
    "second_message": "Send one message a response; if it fails midway, send an error event.",
    "content_after_stop": "Send message_stop last, after every block and message_delta.",
    "block_not_open": "Send a block's deltas between its start and its stop, at its own index.",
    "wrong_delta": "Start a new block when the kind of output changes.",
    "wrong_type": "Give the field the JSON type that the protocol names.",
    "not_json": "Write each event with a JSON encoder, in UTF-8, with no NaN or Infinity.",
    "too_large": "End each event with a blank line, or raise the limit if it is really that large.",
    "too_deep": "Flatten the value, or raise the limit if it is really that deep.",
    "bad_frame": "Pass Bedrock's frames on as bytes, never through a text encoding.",
    "not_a_stream": "Save the body of a response to POST /v1/messages.",
    "sdk_refused": "Pass the SDK's stream itself, not an iterator of its events.",
}

DEVIATIONS = {
    "index_gap": "Number the blocks 0, 1, 2 and so on, in the order of their starts.",
    "missing_index": "Give every start, delta and stop of a block its index.",
    "index_reused": "Give each block an index of its own.",
    "repeated_message_start": "Send message_start once.",
    "repeated_block_start": "Send each block's content_block_start once.",
    "repeated_stop": "Send each stop once, and message_stop last.",
    "repeated_signature": "Start thinking with an empty signature, and send it in one delta.",
    "stop_without_start": "Send content_block_stop only for a block that was started.",
    "missing_block_stop": "Send content_block_stop for every block before message_delta.",
    "missing_message_stop": "Send message_stop after the last message_delta.",
    "missing_field": "Send every field in the start, empty where its value comes later.",
    "unknown_delta": "Use a documented kind of delta; most clients drop any other.",
    "done_marker": "Leave out [DONE]; message_stop ends the stream.",
    "missing_event_name": "Put an event line above each data line; the official SDKs need it.",
    "wrong_event_name": "Make the event line repeat the type in the data.",
    "missing_blank_line": "End each event with a blank line; the official SDKs need it.",
    "stray_text": "Begin each line with event: or data:; the official SDKs skip any other.",
    "missing_data": "Give each event a data line; to keep a connection alive, send ping.",
    "missing_type": "Give each event's data a type.",
}

# The fold has a rule for each of these, so they are no deviations, but they are worth a look.
NOTICES = {
    "invalid_input": "Make the partial_json pieces of a call join into one JSON object.",
    "not_streamed": "Answer a request that has stream: true with server-sent events.",
    "ignored_data": "Send usage and errors before message_stop, and one field in each delta.",
    "missing_usage": "Send usage with output_tokens in each message_delta; the SDKs need it.",
    "wrong_value": "Give the field a value that the SDK's type for it allows.",
    "wrong_stop_reason": "End with tool_use if the client must run a call, and only then.",
    "unusable_call": "Give each call a name, and an id of its own.",
}

ADVICE = FAULTS | DEVIATIONS | NOTICES
