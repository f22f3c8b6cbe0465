"""What the API refuses, and how we know.

A quoted source is a page of Anthropic's documentation. No rule was tried on the live API.
"""

from typing import NamedTuple

MAX_CACHE_MARKS = 4
MAX_NAME = 200
MAX_SIDE = 8000
MANY_IMAGES, MAX_SIDE_OF_MANY = 20, 2000
MAX_IMAGES, MAX_IMAGES_IN_SMALL_WINDOW = 600, 100
MAX_IMAGE_BYTES, MAX_IMAGE_BYTES_IN_CLOUD = 10 * 2**20, 5 * 2**20
# "32 MB" can be read in two ways. We mend to the stricter, and are certain only past the other.
SAFE_REQUEST_BYTES, MAX_REQUEST_BYTES = 32_000_000, 32 * 2**20

SDK = "the SDK's request types"
ERRORS = "the API's error messages, in many public reports"
SCATTERED = "scattered public reports"
DISPUTED = "public reports, but the API is also recorded as accepting it"
INFERRED = "our own inference, which no report confirms"


class Rule(NamedTuple):
    code: str  # Of the problem.
    change: str  # The code of the change that mends it.
    source: str
    reason: str  # A format string.

    @property
    def certain(self) -> bool:
        return self.source not in (SCATTERED, DISPUTED, INFERRED)


# Messages and blocks.

NO_MESSAGES = Rule("no_messages", "empty_turn", ERRORS, "a request needs at least one message")
ROLE = Rule("wrong_role", "role", SDK, "the role must be user, assistant or system")
TYPE = Rule("wrong_type", "malformed_block", SDK, "{} must be {}")
REQUIRED_KEY = Rule("missing_key", "malformed_block", SDK, "{} needs its {}")
EXTRA_KEY = Rule("extra_key", "refused_key", SDK, "{} may not have {!r}")
PLACE = Rule("misplaced_block", "misplaced_block", SDK, "{} may not hold a {} block")
EMPTY_MESSAGE = Rule(
    "empty_content", "empty_turn", ERRORS, "only a last, assistant message may be empty"
)
EMPTY_TEXT = Rule("blank_text", "blank_text", ERRORS, "a text block may not be empty")
BLANK_MESSAGE = Rule("blank_text", "blank_text", ERRORS, "a message may not be only whitespace")
BLANK_PART = Rule("blank_text", "blank_text", SCATTERED, "{} may not be only whitespace")
EMPTY_SUMMARY = Rule("blank_text", "blank_text", SDK, "a summary may be null, but not empty")
SUMMARY_FIRST = Rule(
    "misplaced_block", "compacted", SDK, "a signed summary goes first, in place of what it covers"
)
SURROGATE = Rule(
    "lone_surrogate", "lone_surrogate", ERRORS, "text may not hold half of a surrogate pair"
)
ENDING = Rule("bad_ending", "bad_ending", ERRORS, "a last, assistant message may not end with {}")
SYSTEM_PLACE = Rule(
    "system_place", "system_place", '"Mid-conversation system messages"', "a system message must {}"
)

# Calls and results.

_CALLS, _BY_CODE = '"Handle tool calls"', '"Programmatic tool calling"'
ID_FORM = Rule("bad_tool_id", "tool_id", ERRORS, "the id must be {}")
ID_TWICE = Rule("duplicate_tool_id", "tool_id", ERRORS, "this turn has another call with id {!r}")
ID_AGAIN = Rule("duplicate_tool_id", "tool_id", DISPUTED, "an earlier call has the id {!r}")
LONG_NAME = Rule("long_name", "tool_name", ERRORS, f"a call's name may have {MAX_NAME} characters")
UNANSWERED = Rule(
    "unanswered_call", "unanswered_call", _CALLS, "the call {!r} needs a result in the next turn"
)
ABANDONED = Rule(
    "unanswered_call",
    "abandoned_call",
    '"Server tools"',
    "a server call needs its result once the conversation moves past its turn",
)
STRAY_RESULT = Rule("stray_result", "stray_result", ERRORS, "no call with id {!r} awaits a result")
SECOND_RESULT = Rule("duplicate_result", "stray_result", ERRORS, "the call {!r} has a result")
RESULTS_FIRST = Rule(
    "result_not_first", "result_moved", _CALLS, "results must come before all else in their turn"
)
TOOLSET = Rule("missing_key", "tool_result", SDK, "the result needs its call's toolset_name, {!r}")
EMPTY_ERROR = Rule("empty_content", "tool_result", ERRORS, "an error result needs content")
ERROR_TEXT = Rule("misplaced_block", "tool_result", ERRORS, "an error result may hold only text")
STATUS = Rule("extra_key", "tool_result", SDK, "a result may have status or is_error, but not both")
ANSWER_TO_CODE = Rule(
    "misplaced_block", "tool_result", _BY_CODE, "the answer to a call made by code may hold only {}"
)
REFERENCES_ALONE = Rule(
    "misplaced_block", "tool_result", ERRORS, "a result that refers to tools may hold nothing else"
)

# What refers to something else.

TOOL_GONE = Rule("missing_tool", "missing_tool", ERRORS, "the request has no tool named {!r}")
CITED_PAGE = Rule("stray_citation", "stray_citation", ERRORS, "no search before it found this page")
CITED_SOURCE = Rule("stray_citation", "stray_citation", INFERRED, "the {} that it cites is gone")
MIXED_CITATIONS = Rule(
    "mixed_citations", "relabelled", ERRORS, "citations must be on for each {} block, or for none"
)

# Thinking. A request does not show the last two, but stored turns do.

UNSIGNED = Rule(
    "unsigned_thinking", "unsigned_thinking", SDK, "a thinking block needs its signature"
)
JOINED_THINKING = Rule(
    "joined_thinking",
    "stale_thinking",
    SCATTERED,
    "the thinking of two replies may not stand side by side",
)
FOREIGN_THINKING = Rule("foreign_thinking", "foreign_thinking", SDK, "Claude must have signed it")
STALE_THINKING = Rule(
    "stale_thinking",
    "stale_thinking",
    '"Prefix checks on thinking blocks"',
    "thinking is bound to all that came before it",
)

# Images and documents.

_VISION = '"Vision"'
MEDIA_TYPE = Rule("media_type", "relabelled", SDK, "the media_type must be {}")
MISLABELLED = Rule("media_type", "relabelled", ERRORS, "the data is {}, not {}")
DATA_URL = Rule("bad_data", "relabelled", ERRORS, "data goes as bare base64, not as a data: URL")
LOOSE_BASE64 = Rule(
    "bad_data", "relabelled", SCATTERED, "base64 must be standard, padded and on one line"
)
BAD_DATA = Rule("bad_data", "bad_attachment", ERRORS, "{}")
CUT_IMAGE = Rule("bad_data", "bad_attachment", SCATTERED, "its data is cut short")
IMAGE_SIDE = Rule(
    "too_large",
    "bad_attachment",
    _VISION,
    f"it has {{}}x{{}} pixels, and a side may have {MAX_SIDE}",
)
DATA_SIZE = Rule("too_large", "bad_attachment", _VISION, "it has {:,} bytes, and may have {:,}")
SIDE_OF_MANY = Rule(
    "too_large",
    "over_limit",
    _VISION,
    f"with over {MANY_IMAGES} images in a request, no side may pass {MAX_SIDE_OF_MANY} pixels",
)
IMAGE_COUNT = Rule("too_many_images", "over_limit", _VISION, "a request may hold {} images")
REQUEST_SIZE = Rule(
    "request_too_large", "over_limit", '"Claude API errors"', "a request may have 32 MB"
)
NEAR_REQUEST_SIZE = REQUEST_SIZE._replace(source=INFERRED)

# Cache marks.

_CACHING = '"Prompt caching"'
MARK_FORM = Rule(
    "wrong_type", "cache_control", SDK, 'a mark has the type "ephemeral", and a ttl of 5m or 1h'
)
MARK_COUNT = Rule(
    "too_many_cache_marks",
    "cache_control",
    _CACHING,
    f"a request may have {MAX_CACHE_MARKS} cache marks, its own cache_control included",
)
MARK_ORDER = Rule("cache_order", "cache_control", _CACHING, "a 1h mark may not follow a 5m mark")
MARK_AT_END = Rule(
    "cache_order", "cache_control", _CACHING, "the last block's mark needs the request's own ttl"
)
MARK_PLACE = Rule("misplaced_mark", "cache_control", SCATTERED, "a cache mark may not stand {}")

# The request's own keys.

RESUMPTION = Rule(
    "resumption", "resumption", SDK, "a token needs the blocks exactly as they were returned"
)
