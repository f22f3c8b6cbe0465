"""A sentence for each thing that the fold can do with an event. The rules are the fold's."""

RULES = [
    "The body is `message_start`'s message, filled in. Nothing is added or dropped.",
    "A delta goes to the block at its index. Strings are appended, citations are pushed, and a"
    " compaction delta assigns its fields.",
    "A tool's input comes as pieces of JSON text. It is parsed once, when its block stops.",
    "Input that is no JSON object is never repaired, and never ends the stream. If a token limit"
    " cut it, it keeps the members that came whole.",
    "`message_delta` is merged into the body. Its counts are totals, so they overwrite.",
    "A `fallback` block sets the model. A stop marked `incomplete` withdraws its block.",
    "`ping` and unknown events are skipped.",
]

# The number of the rule, where one applies, and the sentence.
SENTENCES: dict[str, tuple[int | None, str]] = {
    "message_start": (1, "The body begins as this message. Later events only fill it in."),
    "block_start": (2, "A block joins `content`. Its deltas will find it by `index`."),
    "call_start": (
        3,
        "A call begins, and its input will come as pieces of JSON text. While it is open, the"
        " body so far marks its input `INVALID_JSON`, so that nobody takes it for whole.",
    ),
    "fallback": (6, "Another model takes over, so this block also sets the body's `model`."),
    "text_delta": (2, "A delta holds only what is new, so its text is appended."),
    "thinking_delta": (2, "Thinking is appended like text, and must later be sent back unchanged."),
    "signature_delta": (2, "The signature is kept: with it the API checks thinking sent back."),
    "citations_delta": (2, "The citation is pushed onto the block's `citations`."),
    "compaction_delta": (2, "A compaction delta assigns its fields; it does not append."),
    "input_json_delta": (
        3,
        "The piece is buffered, not parsed: it may end inside a key, a string or a number. Until"
        " the block stops, the body so far keeps the buffer under `INVALID_JSON`.",
    ),
    "unknown_delta": (2, "An unknown delta appends its strings and assigns its other fields."),
    "block_stop": (2, "The block is whole, and takes no more deltas."),
    "call_stop": (
        3,
        "The buffer is parsed now, once and strictly, and becomes `input`. Only the stop reason"
        " `tool_use` says that a client may run the call.",
    ),
    "empty_call_stop": (3, "The buffer is empty, so the call keeps the `input` of its start."),
    "invalid_call_stop": (
        4,
        "The buffer is no JSON object. It is kept as it came and never repaired; the stream goes"
        " on, but this call must not run.",
    ),
    "withdrawal": (6, "This stop is marked `incomplete`, so the block leaves `content`."),
    "message_delta": (
        5,
        "These fields are merged into the body. Counts are totals, so they overwrite and are never"
        " summed. Only a stop reason shows that the message is whole.",
    ),
    "message_stop": (None, "The message has ended. No content may follow."),
    "cut_call": (
        4,
        "The token limit fell inside the last call. Its `input` keeps the members that had wholly"
        " arrived, and it must not run.",
    ),
    "ping": (7, "A ping only keeps the connection alive, so it is skipped."),
    "unknown_event": (7, "An unknown event is skipped, so that the API can add new ones."),
    "skipped": (None, "This event tells nothing new about the message, so it is skipped."),
    "complete": (None, "A stop reason came, so this is the body that an unstreamed call returns."),
    "logged": (None, "This reply was logged without a stop reason. None is made up."),
    "incomplete": (
        None,
        "The input ended before the message did. What arrived is not a whole response.",
    ),
    "failed": (
        None,
        "An error can come long after the HTTP status said 200. What arrived is not a whole"
        " response.",
    ),
    "invalid": (None, "What this means could only be guessed, so no body can be trusted."),
}
