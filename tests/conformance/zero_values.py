"""A body as Go's `encoding/json` writes structs that have a field for all that may come."""

import re

TIME = "0001-01-01T00:00:00Z"
BLOCK = {"text": "", "citations": None, "thinking": "", "signature": "", "data": "", "id": ""}
BLOCK |= {"name": "", "input": None, "caller": {"type": "", "tool_id": ""}, "is_error": False}
USAGE = {"cache_read_input_tokens": 0, "server_tool_use": {"web_search_requests": 0}, "speed": ""}
BODY = {"stop_sequence": "", "stop_details": {"type": ""}, "incomplete_content": []}
BODY |= {"container": {"id": "", "expires_at": TIME}}


def as_go_writes(body):
    if not body:
        return body
    body = filled(body, BODY) | {"content": [filled(block, BLOCK) for block in body["content"]]}
    body["usage"] = filled(body.get("usage") or {}, USAGE)
    return respelled(body)


def filled(fields, zeros):
    """A null is read into the zero value of its field."""
    return zeros | {key: zeros.get(key) if one is None else one for key, one in fields.items()}


def respelled(value, key=""):
    if isinstance(value, dict) and key != "input":
        return {key: respelled(member, key) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(respelled, value))
    if key.endswith("_at") and value:
        return re.sub(r"(\.\d*?)0+Z", r"\1Z", value.replace("+00:00", "Z"))
    return value
