"""The API's errors: their types, their statuses and their body."""

from typing import Any

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    504: "timeout_error",
    529: "overloaded_error",
}


def error_object(kind: str, message: str = "") -> dict[str, Any]:
    return {"type": kind, "message": message or kind.replace("_", " ").capitalize()}


def error_body(error: dict[str, Any]) -> dict[str, Any]:
    """The body of an error response, which is also the data of an `error` event."""
    return {"type": "error", "error": error}


def error_type_of(status: int) -> str:
    return ERROR_TYPES.get(status) or ERROR_TYPES[400 if status < 500 else 500]


def status_of(error: dict[str, Any]) -> int:
    return next((status for status, kind in ERROR_TYPES.items() if kind == error.get("type")), 500)
