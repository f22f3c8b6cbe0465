"""Formats that we do not read, known by their signs so that an error can name them."""

import re

from accumulator.fold.errors import InvalidStream

# Each is sought in the beginning of a response, or in the path of its request.
_APIS = {
    r'/converse\b|messageStart|contentBlockDelta|"stopReason"\s*:': "Bedrock's Converse API",
    r'/v1/sessions\b|(event: |"type"\s*:\s*")(session|agent|span|user)\.\w': (
        "a Managed Agents session"
    ),
    r'chat[./]completion|"choices"\s*:|"response\.created"|"object"\s*:\s*"response"': (
        "the OpenAI API"
    ),
    r'[gG]enerateContent|"candidates"\s*:': "the Gemini API",
    r'/v1/complete\b|"completion"\s*:': "the old Text Completions API",
}

# A stream inside one of these is quoted or escaped, or has other responses around it.
_CONTAINERS = {
    r"(?i)^ *<(!doctype html|html|head|body|pre)\b": "an HTML page, perhaps a proxy's error page",
    r"\A\s*<(\?xml|[A-Za-z][\w:-]*[ >])": "an XML or HTML file",
    r"\Ahttprr trace": "a trace of httprr, which is not read",
    r"\A\d+:\d+:\w+;": "a flow file of mitmproxy; save it as HAR, with `--set hardump=FILE`",
    r"^@@ -\d": "a patch",
    r"^ *(- )?[\w-]+:( !\S+)?( [|>][-+\d]*\r?$|\r?\n *(- | \w+:))": (
        "YAML, but no cassette of vcrpy, Ruby's VCR or go-vcr"
    ),
    r"\A(\x1f\ufffd|BZh\d|\ufffd7zXZ|\(\ufffd/\ufffd|PK\x03\x04)": (
        "compressed, as with gzip or zip; unpack it, or use curl --compressed"
    ),
}
_QUOTED = (
    r"""["'`](event|data):|["'`]\Z|("{3}|'{3}|(?<![^\s=(\[])["'`]|<<[-~]\S{1,40})\\?\s*\Z|\x00"""
)

_PRINTOUTS = {
    r'"type": ?"result",\s*"subtype"': (
        "only the result of Claude Code; run it with --output-format stream-json --verbose"
    ),
    r"anthropic\._base_client|Request options: \{|\[log_\w+\] (sending request|post )": (
        "a debug log of the SDK, which does not hold the response's body"
    ),
    r"""Message(StartEvent)?\(\w+=|\{'(type|id|message)': [{']|\bb['"](event|data):""": (
        "Python reprs, not JSON; print each event's `to_json(indent=None)`, or save the bytes"
    ),
}


def not_a_stream(what: str) -> InvalidStream:
    return InvalidStream("not_a_stream", f"the input is {what}")


def other_api(text: str) -> str | None:
    api = _first_meaning(_APIS, text)
    return api and f"{api}, not of the Messages API"


def other_format(head: str) -> str | None:
    """What the input is that begins so, if it is something that we know and do not read."""
    if found := _first_meaning(_CONTAINERS | _PRINTOUTS, head):
        return found
    return (api := other_api(head)) and f"a response of {api}"


def container(above: str) -> str | None:
    """What holds the events, if the text above the first shows that they are inside something."""
    if found := _first_meaning(_CONTAINERS, above):
        return found
    if re.search(_QUOTED, above):
        return "a stream quoted inside another format; save the response's own bytes"
    return None


def _first_meaning(signs: dict[str, str], text: str) -> str | None:
    return next((signs[sign] for sign in signs if re.search(sign, text, re.MULTILINE)), None)
