"""As much of HTTP/1.1 as probes and scrapers use, answered as Go's server does. No I/O."""

import re
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import TypeAlias
from urllib.parse import unquote

from msgspec import Struct

# For a request's headers and body together. A scrape that carries a bearer token is about 2 KB.
MAX_REQUEST_BYTES = 32 * 1024

_END_OF_HEAD = re.compile(rb"\n\r?\n")
_REQUEST_LINE = re.compile(r"([A-Za-z]+) (?:https?://[^/ ]*)?(\S*) HTTP/1\.([01])")


class Request(Struct, frozen=True):
    method: str
    path: str
    query: str = ""
    body: bytes = b""
    is_http_1_0: bool = False
    keep_alive: bool = False


class Response(Struct, frozen=True):
    code: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, object] = {}


Handler: TypeAlias = Callable[[Request], Response]

NOT_FOUND = Response(404, b"404 page not found\n")


class BadRequestError(Exception):
    def __init__(self, status: HTTPStatus) -> None:
        self.response = Response(status, f"{status.value} {status.phrase}".encode())


def take_request(received: bytearray) -> Request | None:
    """Remove the first request from `received`, if all of it has arrived."""
    end = _END_OF_HEAD.search(received, 0, MAX_REQUEST_BYTES)
    if end is None:
        if len(received) >= MAX_REQUEST_BYTES:
            raise BadRequestError(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
        return None
    first, *lines = received[: end.start()].decode("latin-1").strip().split("\n")
    start = _REQUEST_LINE.fullmatch(first.rstrip())
    if start is None:
        raise BadRequestError(HTTPStatus.BAD_REQUEST)
    headers = dict(_header(line) for line in lines)
    size = end.end() + _body_size(headers)
    if size > MAX_REQUEST_BYTES:
        raise BadRequestError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    if len(received) < size:
        return None
    body = bytes(received[end.end() : size])
    del received[:size]
    path, _, query = start[2].partition("?")
    is_old, connection = start[3] == "0", headers.get("connection", "")
    keep_alive = "keep-alive" in connection if is_old else "close" not in connection
    return Request(start[1], unquote(path) or "/", query, body, is_old, keep_alive)


def _header(line: str) -> tuple[str, str]:
    name, _, value = line.lower().partition(":")
    return name, value.strip()


def _body_size(headers: Mapping[str, str]) -> int:
    if "transfer-encoding" in headers:
        raise BadRequestError(HTTPStatus.LENGTH_REQUIRED)
    length = headers.get("content-length", "0")
    if not re.fullmatch("[0-9]{1,18}", length):
        raise BadRequestError(HTTPStatus.BAD_REQUEST)
    return int(length)


def encode_response(response: Response, request: Request) -> bytes:
    status = HTTPStatus(response.code)
    headers = {
        "Content-Type": response.content_type,
        "X-Content-Type-Options": "nosniff",
        **response.headers,
        "Date": time.strftime("%a, %d %b %Y %H:%M:%S GMT", time.gmtime()),
        "Content-Length": len(response.body),
    }
    # Only what departs from the version's habit is said.
    if request.keep_alive == request.is_http_1_0:
        headers["Connection"] = "keep-alive" if request.keep_alive else "close"
    lines = [f"HTTP/1.{0 if request.is_http_1_0 else 1} {status.value} {status.phrase}"]
    lines += [f"{name}: {value}" for name, value in headers.items()]
    head = "\r\n".join([*lines, "", ""]).encode("latin-1")
    return head if request.method == "HEAD" else head + response.body
