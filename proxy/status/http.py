"""One connection's requests and responses, with h11 doing the HTTP. No I/O."""

import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import TypeAlias
from urllib.parse import unquote, urlsplit

import h11
from msgspec import Struct

# For a request's headers, and again for its body. A scrape with a bearer token is about 2 KB.
MAX_REQUEST_BYTES = 32 * 1024


class Request(Struct, frozen=True):
    method: str
    path: str
    query: str = ""
    body: bytes = b""
    accept: str = ""


class Response(Struct, frozen=True):
    code: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, object] = {}


Handler: TypeAlias = Callable[[Request], Response]

NOT_FOUND = Response(404, b"404 page not found\n")


class Dialogue:
    def __init__(self, handler: Handler) -> None:
        self._handler = handler
        self._h11 = h11.Connection(h11.SERVER, MAX_REQUEST_BYTES - 1)
        self._head: h11.Request | None = None
        self._body = b""

    @property
    def is_over(self) -> bool:
        return self._h11.our_state in (h11.MUST_CLOSE, h11.CLOSED, h11.ERROR)

    def receive(self, data: bytes) -> None:
        self._h11.receive_data(data)

    def answer(self) -> bytes:
        """The response to the next request, or nothing if that has not all arrived."""
        try:
            request = self._next_request()
        except h11.RemoteProtocolError as error:
            status = HTTPStatus(error.error_status_hint)
            body = f"{status.value} {status.phrase}".encode()
            return self._encode(Response(status, body, headers={"Connection": "close"}))
        return self._encode(self._handler(request)) if request else b""

    def _next_request(self) -> Request | None:
        while isinstance(event := self._h11.next_event(), h11.Request | h11.Data):
            if isinstance(event, h11.Request):
                self._head = event
                if event.method == b"CONNECT":  # A 200 would turn the connection into a tunnel.
                    raise h11.RemoteProtocolError("no proxy", HTTPStatus.METHOD_NOT_ALLOWED)
            elif len(self._body) + len(event.data) > MAX_REQUEST_BYTES:
                raise h11.RemoteProtocolError("too large", HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
            else:
                self._body += event.data
        if not (self._head and isinstance(event, h11.EndOfMessage)):
            return None
        try:
            url = urlsplit(self._head.target.decode("latin-1"))
        except ValueError as error:
            raise h11.RemoteProtocolError(str(error)) from error
        accept = b",".join(value for name, value in self._head.headers if name == b"accept")
        method, path = self._head.method.decode(), unquote(url.path) or "/"
        return Request(method, path, url.query, self._body, accept.decode("latin-1"))

    def _encode(self, response: Response) -> bytes:
        fields = {
            "Content-Type": response.content_type,
            "X-Content-Type-Options": "nosniff",
            **response.headers,
            "Date": time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime()),
            "Content-Length": len(response.body),
        }
        headers = [(name, str(value)) for name, value in fields.items()]
        reason = HTTPStatus(response.code).phrase
        sent = self._h11.send(
            h11.Response(status_code=response.code, reason=reason, headers=headers)
        )
        if not (self._head and self._head.method == b"HEAD"):
            sent += self._h11.send(h11.Data(response.body))
        sent += self._h11.send(h11.EndOfMessage())
        self._head, self._body = None, b""
        if not self.is_over:
            self._h11.start_next_cycle()
        return sent
