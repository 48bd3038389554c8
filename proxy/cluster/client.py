"""A small client for the API server. Every failure is an OSError."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, IncompleteRead
from urllib.parse import SplitResult, urlencode

import msgspec
from msgspec import Struct

from proxy import __version__
from proxy.cluster.connection import open_connection, server_url
from proxy.cluster.credential_source import CredentialSource
from proxy.cluster.credentials import Credentials, CredentialsError

_PIECE_BYTES = 1 << 18
_ERROR_BYTES = 1 << 14


class Status(Struct):
    code: int = 0
    message: str = ""


class ApiError(OSError):
    """The server answered, and refused."""

    def __init__(self, code: int, message: str, retry_after: float = 0) -> None:
        super().__init__(f"the API server answered {code}: {message}")
        self.code = code
        # The seconds that it asked to be left alone for.
        self.retry_after = retry_after


class SilenceError(TimeoutError):
    """The server began its reply, and then said nothing for too long."""


class ApiClient:
    """Safe to share between threads: each request has a connection of its own."""

    def __init__(self, source: CredentialSource, patience: float = 75) -> None:
        """`patience` is the longest silence, in seconds. Bookmarks come once a minute."""
        self._source = source
        self._patience = patience
        # Hears each request's method, host, status (None if no reply came) and seconds.
        self.on_request: Callable[[str, str, int | None, float], None] = lambda *_: None

    @classmethod
    def connect(
        cls, kubeconfig: str = "", master: str = "", context: str = "", patience: float = 75
    ) -> "ApiClient":
        """Check the credentials' files, without calling the server. Raises CredentialsError."""
        source = CredentialSource(kubeconfig, master, context)
        credentials = source.from_files()
        if server_url(credentials).scheme == "https":
            credentials.tls_context()
        return cls(source, patience)

    def stream(self, path: str, query: Mapping[str, str]) -> Iterator[bytes]:
        """GET a reply in pieces, each as soon as it arrives."""
        return self._request("GET", f"{path}?{urlencode(query)}", None)

    def post(self, path: str, body: object) -> bytes:
        return b"".join(self._request("POST", path, msgspec.json.encode(body)))

    def _request(self, method: str, target: str, body: bytes | None) -> Iterator[bytes]:
        credentials = self._source.current()
        url = server_url(credentials)
        headers = _headers(url, credentials, body)
        started, reply = time.monotonic(), None
        try:
            with ExitStack() as stack:
                try:
                    connection = open_connection(credentials, self._patience)
                    stack.callback(connection.close)
                    _send(connection, method, url.path.rstrip("/") + target, headers, body)
                    reply = stack.enter_context(connection.getresponse())
                finally:
                    code = reply.status if reply else None
                    self.on_request(method, _host(url), code, time.monotonic() - started)
                self._check(reply)
                yield from self._read(reply)
        except (HTTPException, UnicodeError) as error:
            raise ConnectionError(f"a broken exchange with the API server: {error!r}") from error

    def _read(self, reply: HTTPResponse) -> Iterator[bytes]:
        try:
            while piece := reply.read1(_PIECE_BYTES):
                yield piece
        except IncompleteRead as error:
            raise ConnectionError("the connection to the API server was lost") from error
        except TimeoutError as error:
            if error.errno:  # The kernel gave up on the connection.
                raise
            raise SilenceError(f"the API server was silent for {self._patience} s") from error

    def _check(self, reply: HTTPResponse) -> None:
        if reply.status < HTTPStatus.MULTIPLE_CHOICES:
            return
        if reply.status == HTTPStatus.UNAUTHORIZED:
            self._source.forget()
        message = reply.reason
        with suppress(ValueError):
            message = msgspec.json.decode(reply.read(_ERROR_BYTES), type=Status).message or message
        pause = reply.getheader("Retry-After", "")
        raise ApiError(reply.status, message, float(pause) if pause.isdecimal() else 0)


def _host(url: SplitResult) -> str:
    return url.netloc.rpartition("@")[2]


def _headers(
    url: SplitResult, credentials: Credentials, body: bytes | None
) -> list[tuple[str, str]]:
    """A list, since a name may repeat."""
    headers = [
        ("Host", _host(url)),
        ("Accept", "application/json"),
        ("User-Agent", f"kube-proxy-py/{__version__}"),
    ]
    if body is not None:
        headers += [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    # As in client-go, a token never travels in the clear.
    if (authorization := credentials.authorization) and url.scheme == "https":
        if not (authorization.isascii() and authorization.isprintable()):
            raise CredentialsError("the token holds characters that no header can carry")
        headers.append(("Authorization", authorization))
    for name, value in credentials.impersonation:
        if not value.isprintable():
            raise CredentialsError(f"{name}: no header can carry {value!r}")
        headers.append((name, value))
    return headers


def _send(
    connection: HTTPConnection,
    method: str,
    target: str,
    headers: list[tuple[str, str]],
    body: bytes | None,
) -> None:
    connection.putrequest(method, target, skip_host=True)
    for name, value in headers:
        connection.putheader(name, value.encode())
    connection.endheaders(body)
