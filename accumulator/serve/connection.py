"""One client's socket. HTTP itself is h11's work."""

import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from http.client import responses

import h11

from accumulator.serve.reply import Ending, Head, Step
from accumulator.serve.request import Request

MAX_REQUEST_BYTES = 32 * 1024 * 1024  # The API's own limit.
_READ_BYTES = 64 * 1024
_LONGEST_WAIT = 3600.0  # A socket takes no endless timeout, so a longer pause waits again.


class Connection:
    """Reads requests and sends replies. An `OSError` means that the client has gone."""

    def __init__(self, client: socket.socket) -> None:
        self._socket = client
        self._http = h11.Connection(h11.SERVER)

    def receive(self) -> Request:
        """The next request. Raises `h11.RemoteProtocolError` if it is too large, or not HTTP."""
        head = self._next_event()
        if not isinstance(head, h11.Request):
            raise ConnectionAbortedError
        if self._http.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, headers=[]))
        raw = bytearray()
        while isinstance(event := self._next_event(), h11.Data):
            if len(raw) <= MAX_REQUEST_BYTES:  # Read on: a client listens only once it has sent.
                raw += event.data
        if len(raw) > MAX_REQUEST_BYTES:
            raise h11.RemoteProtocolError("the request is larger than 32 MiB", 413)
        headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        return Request(
            head.method.decode(), head.target.decode().split("?")[0], headers, bytes(raw)
        )

    def send(self, steps: Iterable[Step]) -> bool:
        """Carry out a reply. Returns whether the connection can take another request."""
        for step in steps:
            if isinstance(step, bytes):
                if step:
                    self._send(h11.Data(data=step))
            elif isinstance(step, Head):
                headers, reason = list(step.headers.items()), responses.get(step.status, "")
                self._send(h11.Response(status_code=step.status, headers=headers, reason=reason))
            elif isinstance(step, float):
                self._pause(step)
            elif step is Ending.HANG_UP:
                return False
            else:
                break
        self._send(h11.EndOfMessage())
        if self._http.our_state is not h11.DONE:
            return False
        self._http.start_next_cycle()
        return True

    def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(self._socket.recv(_READ_BYTES))
        return event

    def _send(self, event: h11.Event) -> None:
        self._socket.sendall(self._http.send(event) or b"")

    def _pause(self, seconds: float) -> None:
        """Wait by listening, so that a client that leaves ends the pause."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self._socket.settimeout(min(left, _LONGEST_WAIT))
            with suppress(TimeoutError):
                if not (data := self._socket.recv(_READ_BYTES)):
                    raise ConnectionAbortedError
                self._http.receive_data(data)
            self._socket.settimeout(None)
