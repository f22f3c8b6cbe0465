"""The listening socket, a thread for each client, and the choice of a reply."""

import socket
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from threading import Lock, Thread
from typing import Any

import h11

from accumulator.serve.connection import BACKLOG, LOOPBACK, Connection
from accumulator.serve.reply import Closing, Reply, ReplyAction
from accumulator.serve.request import Request

ReplyLike = Reply | bytes | str | Path | Mapping[str, Any]
Replies = ReplyLike | Iterable[ReplyLike] | Callable[[Request], ReplyLike]


def estimate_tokens(request: Request) -> int:
    return len(request.raw) // 4


class ReplayServer:
    """A Messages API on loopback, which serves while its `with` block runs.

    `replies` is a sequence, used up in order (`add` appends to it); one reply, given to
    every request; or a function from a `Request` to a reply, called in the thread of that
    connection. A stream, a body or a `Path` may stand for a `Reply`. If the function raises,
    the client gets a 500 and the `with` block raises the exception when it ends.

    `requests` lists all that came, in order. Those to `count_tokens` use up no reply: the
    function of that name answers them with a number or a `Reply`. A client may add a path
    to `base_url`, which shows in `Request.prefix`. `on_reply` hears of each request and its
    reply, before that is sent. With `validate`, a request that the API would refuse gets its
    error, and uses up no reply.
    """

    def __init__(
        self,
        replies: Replies = (),
        *,
        port: int = 0,
        count_tokens: Callable[[Request], int | Reply] = estimate_tokens,
        on_reply: Callable[[Request, Reply], object] | None = None,
        validate: bool = False,
    ) -> None:
        self.port = port
        self.requests: list[Request] = []
        self.count_tokens = count_tokens
        self._on_reply, self._validates = on_reply, validate
        self._queue: deque[ReplyLike] = deque()
        self._respond: Callable[[Request], ReplyLike] = _nothing_left
        if callable(replies):
            self._respond = replies
        elif isinstance(replies, (Reply, bytes, str, Path, Mapping)):
            reply = _as_reply(replies)
            self._respond = lambda request: reply
        else:
            self.add(*replies)
        self._clients: set[socket.socket] = set()
        self._lock = Lock()
        self._failure: BaseException | None = None
        self._is_serving = False

    @property
    def base_url(self) -> str:
        if not self.port:
            raise RuntimeError("the server has no address yet: use it in a `with` block")
        return f"http://{LOOPBACK}:{self.port}"

    def add(self, *replies: ReplyLike) -> None:
        """Queue replies for the next requests, ahead of a function or a standing reply."""
        self._queue.extend(map(_as_reply, replies))

    def __enter__(self) -> "ReplayServer":
        self._listener = socket.create_server((LOOPBACK, self.port), backlog=BACKLOG)
        self.port = self._listener.getsockname()[1]
        self._is_serving = True
        self._acceptor = Thread(target=self._accept, name="ReplayServer", daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_serving = False
        socket.create_connection((LOOPBACK, self.port)).close()  # This wakes `accept`.
        self._acceptor.join()
        self._listener.close()
        with self._lock:
            for client in self._clients:
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)
        if self._failure:
            raise self._failure

    def _accept(self) -> None:
        while self._is_serving:
            with suppress(OSError):  # A client gave up while it waited.
                client, _ = self._listener.accept()
                with self._lock:
                    self._clients.add(client)
                Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        connection = Connection(client)
        try:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self._exchange(connection):
                pass
        except OSError:
            pass  # The client has gone.
        except (h11.LocalProtocolError, UnicodeError) as error:  # A reply has a bad header.
            self._failure = self._failure or error
        finally:
            with self._lock:
                self._clients.remove(client)
                client.close()

    def _exchange(self, connection: Connection) -> bool:
        try:
            request = connection.receive()
        except h11.RemoteProtocolError as error:
            connection.send(Reply.error(error.error_status_hint, str(error)).actions(False))
            return False
        self.requests.append(request)
        try:
            actions = self._actions(request)
        except BaseException as error:  # `pytest.fail` raises no Exception.
            self._failure = self._failure or error
            no_retry = {"x-should-retry": "false"}
            actions = list(Reply.error(500, repr(error), headers=no_retry).actions(False))
        if request.method == "HEAD":
            actions = [actions[0], Closing.FINISH]
        try:
            return connection.send(actions)
        except OSError:
            if self._is_serving:
                request.abandoned.set()
            raise

    def _actions(self, request: Request) -> list[ReplyAction]:
        is_streamed = False
        if refusal := _refusal(request, self._validates):
            reply = refusal
        elif request.counts_tokens:
            count = self.count_tokens(request)
            reply = count if isinstance(count, Reply) else Reply({"input_tokens": count})
        else:
            with self._lock:
                queued = self._queue.popleft() if self._queue else None
            reply, is_streamed = _as_reply(queued or self._respond(request)), request.is_streamed
        if self._on_reply:
            self._on_reply(request, reply)
        return list(reply.actions(is_streamed))


def _as_reply(reply: ReplyLike) -> Reply:
    return reply if isinstance(reply, Reply) else Reply(reply)


def _nothing_left(request: Request) -> Reply:
    return Reply.error(400, "the replay server has no reply left for this request")


def _refusal(request: Request, validates: bool) -> Reply | None:
    if request.method != "POST" or request.prefix is None:
        return Reply.error(404, "the replay server answers POST /v1/messages")
    try:
        _ = request.body
    except ValueError as error:
        return Reply.error(400, str(error))
    if not validates:
        return None
    from accumulator.serve.validation import api_error  # Most servers never need the rules.

    return api_error(request)
