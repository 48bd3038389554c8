"""A small client for the API server. Every failure is an OSError."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import urlencode

import msgspec
import urllib3
from msgspec import Struct
from urllib3.exceptions import HTTPError, ProtocolError, ReadTimeoutError

from proxy import __version__
from proxy.cluster.connection import host_of, make_transport, server_url
from proxy.cluster.credential_source import CredentialSource
from proxy.cluster.credentials import Credentials, CredentialsError

# The API server gives up on a list after 60 s, and may send nothing until then.
_SILENCE_SECONDS = 75
_CONNECT_SECONDS = 10
_PIECE_BYTES = 1 << 18
_ERROR_BYTES = 1 << 14


class ListMetadata(Struct, frozen=True):
    next_page: str = msgspec.field(default="", name="continue")


class Failure(Struct):
    """The body of a refusal, which the API calls a Status."""

    code: int = 0
    message: str = ""
    metadata: ListMetadata = ListMetadata()


class ApiError(OSError):
    """The server answered, and refused."""

    def __init__(
        self, code: int, message: str, retry_after: float = 0, next_page: str = ""
    ) -> None:
        super().__init__(f"the API server answered {code}: {message}")
        self.code = code
        # The seconds that it asked to be left alone for.
        self.retry_after = retry_after
        # With a 410 for a continue token that has expired: one that goes on from the same place.
        self.next_page = next_page


class CutError(ConnectionError):
    """The server began its reply, and then the connection was closed."""


class _Kept(threading.local):
    """A thread's connection, kept for its next request to spare the server a TLS handshake."""

    credentials: Credentials | None = None
    transport: urllib3.PoolManager


class ApiClient:
    """Safe to share between threads."""

    def __init__(self, source: CredentialSource) -> None:
        self._source = source
        self._kept = _Kept()
        # Hears each request's method, host, status (None if no reply came) and seconds.
        self.on_request: Callable[[str, str, int | None, float], None] = lambda *_: None

    @classmethod
    def connect(cls, kubeconfig: str = "", master: str = "", context: str = "") -> "ApiClient":
        """Check the credentials' files, without calling the server. Raises CredentialsError."""
        source = CredentialSource(kubeconfig, master, context)
        make_transport(source.from_files())
        return cls(source)

    def stream(
        self, path: str, query: Mapping[str, str], silence: float = _SILENCE_SECONDS
    ) -> Iterator[bytes]:
        """GET a reply in pieces. The first is empty, and comes with the headers.

        A watch's pieces come as they arrive.
        Raises TimeoutError once nothing has come for `silence` seconds.
        """
        target = f"{path}?{urlencode(query)}"
        return self._request("GET", target, None, silence, is_watch="watch" in query)

    def get(self, path: str, query: Mapping[str, str], silence: float) -> bytes:
        """For a rare request, with a small reply."""
        target = f"{path}?{urlencode(query)}"
        return b"".join(self._request("GET", target, None, silence, is_rare=True))

    def post(self, path: str, body: object) -> bytes:
        data = msgspec.json.encode(body)
        return b"".join(self._request("POST", path, data, _SILENCE_SECONDS, is_rare=True))

    def _request(
        self,
        method: str,
        target: str,
        body: bytes | None,
        silence: float,
        *,
        is_watch: bool = False,
        is_rare: bool = False,
    ) -> Iterator[bytes]:
        reply = None
        try:
            if method == "GET":
                with suppress(ProtocolError):  # The kept connection may just have been closed.
                    reply = self._send(method, target, body, silence, is_rare)
            with (reply := reply or self._send(method, target, body, silence, is_rare)):
                self._check(reply)
                yield b""
                # A list comes in a chunk for each object, and `read1` would return them singly.
                read = reply.read1 if is_watch else reply.read
                while piece := read(_PIECE_BYTES):
                    yield piece
        except ReadTimeoutError as error:
            raise TimeoutError("the API server has gone silent") from error
        except (HTTPError, UnicodeError) as error:
            if reply is not None:
                raise CutError("the connection to the API server was lost") from error
            raise _root_cause(error) from None

    def _send(
        self, method: str, target: str, body: bytes | None, silence: float, is_rare: bool
    ) -> urllib3.BaseHTTPResponse:
        credentials, kept = self._source.current(), self._kept
        if credentials != kept.credentials:
            kept.transport, kept.credentials = make_transport(credentials), credentials
        url = server_url(credentials)
        headers = _headers(credentials, is_tls=url.scheme == "https")
        if body is not None:
            headers["Content-Type"] = "application/json"
        if is_rare:
            # A connection that waits for the next may die unnoticed.
            headers["Connection"] = "close"
        started, code = time.monotonic(), None
        try:
            reply = kept.transport.urlopen(
                method,
                f"{url.scheme}://{host_of(url)}{url.path.rstrip('/')}{target}",
                body=body,
                headers=headers,
                timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=silence),
                redirect=False,
                preload_content=False,
            )
            code = reply.status
            return reply
        finally:
            self.on_request(method, host_of(url), code, time.monotonic() - started)

    def _check(self, reply: urllib3.BaseHTTPResponse) -> None:
        if reply.status < HTTPStatus.MULTIPLE_CHOICES:
            return
        if reply.status == HTTPStatus.UNAUTHORIZED:
            self._source.forget()
        # With a new connection, a balancer may choose a server that does better.
        self._kept.credentials = None
        failure = Failure()
        with suppress(ValueError, HTTPError):
            failure = msgspec.json.decode(reply.read(_ERROR_BYTES), type=Failure)
        pause = reply.headers.get("Retry-After", "")
        seconds = float(pause) if pause.isdecimal() else 0
        message = failure.message or reply.reason or ""
        raise ApiError(reply.status, message, seconds, failure.metadata.next_page)


def _headers(credentials: Credentials, is_tls: bool) -> urllib3.HTTPHeaderDict:
    headers = urllib3.HTTPHeaderDict(
        {"Accept": "application/json", "User-Agent": f"kube-proxy-py/{__version__}"}
    )
    # As in client-go, a token never travels in the clear.
    if (authorization := credentials.authorization) and is_tls:
        if not (authorization.isascii() and authorization.isprintable()):
            raise CredentialsError("the token holds characters that no header can carry")
        headers["Authorization"] = authorization
    for name, value in credentials.impersonation:
        if not value.isprintable():
            raise CredentialsError(f"{name}: no header can carry {value!r}")
        headers.add(name, value.encode().decode("latin-1"))  # It is sent as Latin-1.
    return headers


def _root_cause(error: BaseException) -> OSError:
    """The system's own error, which says more in fewer words than urllib3's wrappers."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, OSError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, OSError):
        return cause
    return ConnectionError(f"a broken exchange with the API server: {error}")
