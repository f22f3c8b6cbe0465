"""A server that passes each request to another, and each byte of the answer back as it comes.

One thread serves all clients. With a thread for each, the wait for the interpreter's lock adds
milliseconds to an event once there are a few hundred streams.
"""

import asyncio
import socket
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from threading import Thread
from urllib.parse import urlsplit

import h11

from accumulator.serve.connection import BACKLOG, LOOPBACK, READ_BYTES, ServerSide, decoded, encoded
from accumulator.serve.reply import Head, Reply
from accumulator.serve.request import MAX_KEPT_BYTES, Request, api_root, decompressed

_CONNECT_SECONDS = 30
# These describe one connection, and not the message that it carries.
_HOP_BY_HOP = {
    *("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"),
    *("proxy-authenticate", "proxy-authorization", "proxy-connection"),
}
_COMPRESSIONS = ("gzip", "deflate")  # The others need a package to undo them.


@dataclass
class Exchange:
    """A request, and as much of its response as came."""

    request: Request
    started: datetime = field(default_factory=lambda: datetime.now(timezone.utc))
    began: float = field(default_factory=time.monotonic)
    head: Head | None = None
    received: bytearray = field(default_factory=bytearray)
    trouble: str = ""  # Why the response is not whole.
    seconds_to_head: float = 0
    seconds: float = 0

    def keep(self, event: object) -> Head | bytes | None:
        """Note a part of the response, and return it as the client is to get it."""
        if isinstance(event, h11.Data):
            if len(self.received) < MAX_KEPT_BYTES:
                self.received += event.data
            else:
                self.trouble = "only the first 256 MiB were kept"
            return bytes(event.data)
        if isinstance(event, h11.Response):
            self.seconds_to_head = time.monotonic() - self.began
            self.head = Head(event.status_code, _end_to_end(decoded(event.headers)))
            return self.head
        return None

    def header(self, name: str) -> str:
        return dict(self.head.headers if self.head else ()).get(name, "")

    def content(self) -> bytes:
        return decompressed(bytes(self.received), self.header("content-encoding"))


class Relay:
    """Serves while its `with` block runs. `on_exchange` hears of each exchange once it has ended,
    in whatever way, and must return at once.

    It connects to `upstream` alone: it follows no redirect, and uses no proxy.
    """

    def __init__(
        self, upstream: str, on_exchange: Callable[[Exchange], object], *, port: int = 0
    ) -> None:
        self.upstream, self.port = api_root(upstream), port
        self._url, self._on_exchange = urlsplit(self.upstream), on_exchange
        if self._url.port == port and self._url.hostname in (LOOPBACK, "localhost"):
            raise ValueError("the upstream is this server's own address")
        self._tls = None
        if self._url.scheme == "https":
            import httpx2

            self._tls = httpx2.create_ssl_context()  # It trusts what the SDK does.

    @property
    def base_url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    def __enter__(self) -> "Relay":
        listener = socket.create_server((LOOPBACK, self.port), backlog=BACKLOG)
        self.port = listener.getsockname()[1]
        self._stopped: Future[None] = Future()
        self._thread = Thread(target=asyncio.run, args=[self._run(listener)], daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stopped.set_result(None)
        self._thread.join()

    async def _run(self, listener: socket.socket) -> None:
        with closing(await asyncio.start_server(self._serve, sock=listener, backlog=BACKLOG)):
            await asyncio.wrap_future(self._stopped)  # Then `asyncio.run` cancels each exchange.

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = _Client(reader, writer)
        with closing(writer), suppress(OSError, asyncio.CancelledError):
            try:
                while await self._exchange(client, Exchange(await client.receive())):
                    pass
            except h11.RemoteProtocolError as error:
                await client.refuse(error.error_status_hint, str(error))

    async def _exchange(self, client: "_Client", exchange: Exchange) -> bool:
        """Returns whether the client's connection can take another request."""
        if not exchange.request.path.startswith("/"):
            raise h11.RemoteProtocolError("this is no forward proxy: use it as the base URL")
        passing = asyncio.create_task(self._pass_on(client, exchange))
        leaving = asyncio.create_task(client.wait_until_gone())
        try:
            await asyncio.wait([passing, leaving], return_when=asyncio.FIRST_COMPLETED)
            if passing.done() and not isinstance(passing.exception(), OSError):
                return passing.result()
            exchange.trouble = "the client left"
            return False
        except asyncio.CancelledError:
            exchange.trouble = "the server was stopped"
            raise
        finally:
            exchange.seconds = time.monotonic() - exchange.began
            self._on_exchange(exchange)
            passing.cancel()  # This hangs up on the upstream, which stops the model too.
            leaving.cancel()
            await asyncio.wait([passing, leaving])

    async def _pass_on(self, client: "_Client", exchange: Exchange) -> bool:
        port = self._url.port or (443 if self._tls else 80)
        connecting = asyncio.open_connection(self._url.hostname, port, ssl=self._tls)
        try:
            reader, writer = await asyncio.wait_for(connecting, _CONNECT_SECONDS)
        except (OSError, UnicodeError, asyncio.TimeoutError) as error:
            exchange.trouble = f"cannot reach {self._url.netloc}: {str(error) or 'timed out'}"
            return await client.refuse(502, exchange.trouble)
        with closing(writer):
            http, request = h11.Connection(h11.CLIENT), exchange.request
            writer.write(http.send(self._head(request)) + http.send(h11.Data(data=request.raw)))
            while event := await _next_event(http, reader):
                if isinstance(event, h11.EndOfMessage):
                    return client.finish()
                if part := exchange.keep(event):
                    await client.send(part)
        exchange.trouble = "the upstream broke off"  # The client's connection must break too.
        return not exchange.head and await client.refuse(502, exchange.trouble)

    def _head(self, request: Request) -> h11.Request:
        headers = {"host": ""} | dict(_end_to_end(request.headers.items()))
        headers |= {"host": self._url.netloc, "connection": "close"}
        headers.pop("expect", None)  # The whole request is here already.
        if request.raw:
            headers["content-length"] = str(len(request.raw))
        if offered := headers.get("accept-encoding"):  # What cannot be undone cannot be checked.
            known = [name for name in _COMPRESSIONS if name in offered.lower()]
            headers["accept-encoding"] = ", ".join(known) or "identity"
        target = self._url.path + request.target
        return h11.Request(method=request.method, target=target, headers=encoded(headers.items()))


class _Client:
    """An `OSError` means that it has gone."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer, self._side = reader, writer, ServerSide()
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    async def receive(self) -> Request:
        while isinstance(found := self._side.next_request(), bytes):
            self._writer.write(found)
            self._side.feed(await self._reader.read(READ_BYTES))
        return found

    async def wait_until_gone(self) -> None:
        with suppress(OSError):
            while data := await self._reader.read(READ_BYTES):
                self._side.feed(data)

    async def send(self, part: Head | bytes) -> None:
        self._writer.write(self._side.encode(part))
        await self._writer.drain()

    def finish(self) -> bool:
        last, is_reusable = self._side.finish()
        self._writer.write(last)
        return is_reusable

    async def refuse(self, status: int, message: str) -> bool:
        with suppress(h11.LocalProtocolError):  # The answer to a HEAD takes no body.
            for action in Reply.error(status, message).actions(is_streamed=False):
                if isinstance(action, (Head, bytes)):
                    await self.send(action)
            return self.finish()
        return False


async def _next_event(http: h11.Connection, upstream: asyncio.StreamReader) -> object:
    """None if the upstream has broken off."""
    try:
        while (event := http.next_event()) is h11.NEED_DATA:
            http.receive_data(await upstream.read(READ_BYTES))
    except (OSError, h11.RemoteProtocolError):
        return None
    return event


def _end_to_end(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    by_name = dict(pairs := list(headers))
    dropped = _HOP_BY_HOP | set(by_name.get("connection", "").lower().replace(",", " ").split())
    if "transfer-encoding" in by_name:  # It overrules any length.
        dropped.add("content-length")
    return [(name, value) for name, value in pairs if name not in dropped]
