"""The server is polled by the test itself, so anything that blocked it would hang the test."""

import errno
import socket
from contextlib import ExitStack

import pytest

from e2e.lab.waiting import wait_until
from fakes.clock import FakeClock
from proxy.net import parse_address
from proxy.status.http import MAX_REQUEST_BYTES, Response
from proxy.status.server import IDLE_SECONDS, HttpServer

LIMIT = 60
LARGE = 16 * 2**20


class Site:
    def __init__(self, sockets):
        self.clock = FakeClock()
        self.server = HttpServer(self.clock, max_connections=LIMIT)
        self.listener = self.server.listen(parse_address("127.0.0.1"), 0, self._handle)
        self.server.poll(0)
        self.handled = []
        self._sockets = sockets

    def _handle(self, request):
        self.handled.append(request.path)
        if request.path == "/broken":
            raise KeyError
        body = bytes(LARGE) if request.path == "/large" else request.path.encode() + request.body
        return Response(200, body)

    def connect(self, data=b""):
        client = socket.create_connection(self.listener.socket.getsockname(), timeout=30)
        self._sockets.enter_context(client)
        client.sendall(data)
        client.setblocking(False)
        self.server.poll(30)
        return client

    def read(self, client, until=None):
        """What arrives before the server closes the connection, or up to an ending."""
        received = bytearray()
        for _ in range(30_000):
            self.server.poll(0.001)
            try:
                received += (data := client.recv(LARGE))
            except BlockingIOError:
                continue
            except ConnectionResetError:
                data = b""
            if not data or (until and received.endswith(until)):
                return bytes(received)
        raise TimeoutError

    def ask(self, data):
        return self.read(self.connect(data))


@pytest.fixture
def site():
    with ExitStack() as sockets:
        site = Site(sockets)
        yield site
        site.server.shut_down()


def request(path, *headers):
    return "\r\n".join([f"GET {path} HTTP/1.1", "Host: node", *headers, "", ""]).encode()


PROBE = request("/probe", "Connection: close")
CHUNKED = request("/a", "Transfer-Encoding: chunked", "Connection: close")


def test_idle_slow_and_deaf_clients_hold_up_nobody(site):
    for _ in range(20):
        site.connect()
    slow = [site.connect(b"G") for _ in range(20)]
    deaf = site.connect(request("/large", "Connection: close"))
    assert site.ask(PROBE).endswith(b"/probe")
    for byte in PROBE[1:]:
        slow[0].send(bytes([byte]))
        site.server.poll(0)
    assert site.read(slow[0]).endswith(b"/probe")
    assert len(site.read(deaf).partition(b"\r\n\r\n")[2]) == LARGE


def test_a_client_with_many_requests_takes_turns_and_is_answered_in_order(site):
    paths = [f"/{n}" for n in range(200)]
    greedy = site.connect(b"".join(map(request, paths)))
    site.ask(PROBE)
    site.read(greedy, until=b"/199")
    assert site.handled.index("/probe") < 20
    assert [path for path in site.handled if path != "/probe"] == paths


def test_a_client_that_never_reads_is_not_read_from(site):
    site.connect(request("/large") * 100)
    site.ask(PROBE)
    assert site.handled == ["/large", "/probe"]


def test_past_the_limit_the_longest_idle_connection_makes_room(site):
    active, oldest, *_ = [site.connect() for _ in range(LIMIT)]
    active.send(request("/again"))
    site.read(active, until=b"/again")
    assert site.ask(PROBE).endswith(b"/probe")
    assert site.read(oldest) == b""
    assert len(site.listener.connections) == LIMIT - 1


def test_without_descriptors_an_idle_connection_makes_room(site, monkeypatch):
    idle = site.connect()

    def refuse_once(_):
        monkeypatch.undo()
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(socket.socket, "accept", refuse_once)
    assert site.ask(PROBE).endswith(b"/probe")
    assert site.read(idle) == b""


def test_trickling_bytes_does_not_keep_a_connection_open(site):
    client = site.connect(b"G")
    site.clock.advance(IDLE_SECONDS - 1)
    client.send(b"E")
    site.server.poll(30)
    site.clock.advance(2)
    assert site.read(client) == b""


def test_a_connection_that_its_client_closed_is_forgotten(site):
    site.connect(request("/large")).close()
    site.connect(b"GET /").close()
    wait_until(lambda: site.server.poll(0) or not site.listener.connections, "both to be dropped")


@pytest.mark.parametrize(
    ("sent", "start", "end"),
    [
        (b"GET /a%20b?c HTTP/1.0\n\n", b"HTTP/1.1 200", b"/a b"),
        (b"OPTIONS * HTTP/1.0\r\n\r\n", b"HTTP/1.1 200", b"*"),
        (b"GET http://node:1/a HTTP/1.0\r\n\r\n", b"HTTP/1.1 200", b"/a"),
        (b"HEAD /a HTTP/1.0\r\n\r\n", b"HTTP/1.1 200", b"Length: 2\r\nConnection: close\r\n\r\n"),
        (b"PUT /a HTTP/1.0\r\ncontent-length: 1\r\n\r\nb", b"HTTP/1.1 200", b"/ab"),
        (b"GET /broken HTTP/1.0\r\n\r\n", b"HTTP/1.1 500", b"internal error\n"),
        (b"\x16\x03\x01\xff\r\n\r\n", b"HTTP/1.1 400", b"Bad Request"),
        (request("/", "Content-Length: -1"), b"HTTP/1.1 400", b"Bad Request"),
        (CHUNKED + b"1\r\nb\r\n0\r\n\r\n", b"HTTP/1.1 200", b"/ab"),
        (b"GET //[ HTTP/1.0\r\n\r\n", b"HTTP/1.1 400", b"Bad Request"),
        (b"CONNECT node:1 HTTP/1.0\r\n\r\n", b"HTTP/1.1 405", b"Not Allowed"),
        (CHUNKED + b"ffff\r\n" + bytes(MAX_REQUEST_BYTES + 1), b"HTTP/1.1 413", b"Too Large"),
        (b"GET /".ljust(MAX_REQUEST_BYTES, b"a"), b"HTTP/1.1 431", b"Too Large"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_each_form_of_request_gets_its_answer(site, sent, start, end):
    reply = site.ask(sent)
    assert reply.startswith(start)
    assert reply.endswith(end)
