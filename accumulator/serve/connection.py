"""One client's connection: as a state with no I/O, and on a socket. HTTP itself is h11's work."""

import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from http.client import responses

import h11

from accumulator.serve.reply import Closing, Head, Pause, ReplyAction
from accumulator.serve.request import Request

LOOPBACK = "127.0.0.1"
BACKLOG = 4096
MAX_REQUEST_BYTES = 32 * 1024 * 1024  # The API's own limit.
READ_BYTES = 64 * 1024

_GLANCE = 0.005  # Seconds between looks at an Event.
_LONGEST_WAIT = 3600.0  # A socket takes no endless timeout, so a longer pause waits again.


class ServerSide:
    """Turns a client's bytes into requests, and the parts of a reply into bytes."""

    def __init__(self) -> None:
        self._http = h11.Connection(h11.SERVER)
        self._head: h11.Request | None = None
        self._body = bytearray()
        self.feed = self._http.receive_data

    def next_request(self) -> Request | bytes:
        """A whole request, or else what to send before more is fed, which is often nothing.

        Raises `h11.RemoteProtocolError` if it is too large, or not HTTP.
        """
        while (event := self._http.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Request):
                self._head, self._body = event, bytearray()
            elif isinstance(event, h11.Data):
                # Read on past the limit: a client listens only once it has sent.
                if len(self._body) <= MAX_REQUEST_BYTES:
                    self._body += event.data
            elif isinstance(event, h11.EndOfMessage) and self._head:
                return _request(self._head, self._body)
            else:
                raise ConnectionAbortedError
        if self._http.they_are_waiting_for_100_continue:
            return self._http.send(h11.InformationalResponse(status_code=100, headers=[]))
        return b""

    def encode(self, part: Head | bytes) -> bytes:
        if isinstance(part, bytes):
            return self._http.send(h11.Data(data=part)) if part else b""
        headers, reason = encoded(part.headers), responses.get(part.status, "")
        return self._http.send(
            h11.Response(status_code=part.status, headers=headers, reason=reason)
        )

    def finish(self) -> tuple[bytes, bool]:
        """The reply's last bytes, and whether the connection can take another request."""
        last = self._http.send(h11.EndOfMessage())
        if is_reusable := self._http.our_state is self._http.their_state is h11.DONE:
            self._http.start_next_cycle()
        return last, is_reusable


class Connection:
    """Reads requests and sends replies. An `OSError` means that the client has gone."""

    def __init__(self, client: socket.socket) -> None:
        self._socket = client
        self._side = ServerSide()

    def receive(self) -> Request:
        while isinstance(found := self._side.next_request(), bytes):
            self._socket.sendall(found)
            self._side.feed(self._socket.recv(READ_BYTES))
        return found

    def send(self, actions: Iterable[ReplyAction]) -> bool:
        """Carry out a reply. Returns whether the connection can take another request."""
        for action in actions:
            if isinstance(action, (bytes, Head)):
                self._socket.sendall(self._side.encode(action))
            elif isinstance(action, Pause):
                self._pause(action)
            elif action is Closing.HANG_UP:
                return False
            else:
                break
        last, is_reusable = self._side.finish()
        self._socket.sendall(last)
        return is_reusable

    def _pause(self, pause: Pause) -> None:
        """Wait by listening, so that a client that leaves ends the pause."""
        deadline = time.monotonic() + pause.seconds
        while (left := deadline - time.monotonic()) > 0 and not (
            pause.until and pause.until.is_set()
        ):
            self._socket.settimeout(min(left, _GLANCE if pause.until else _LONGEST_WAIT))
            with suppress(TimeoutError):
                if not (data := self._socket.recv(READ_BYTES)):
                    raise ConnectionAbortedError
                self._side.feed(data)
            self._socket.settimeout(None)


def decoded(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[str, str]]:
    """Latin-1 keeps each byte of a header."""
    return [(name.decode(), value.decode("latin-1")) for name, value in headers]


def encoded(headers: Iterable[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode("latin-1")) for name, value in headers]


def _request(head: h11.Request, body: bytearray) -> Request:
    if len(body) > MAX_REQUEST_BYTES:
        raise h11.RemoteProtocolError("the request is larger than 32 MiB", 413)
    headers: dict[str, str] = {}
    for name, value in decoded(head.headers):
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    path, _, query = head.target.decode().partition("?")
    return Request(head.method.decode(), path, headers, bytes(body), query=query)
