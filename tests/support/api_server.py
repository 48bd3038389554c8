"""An API server on loopback that gives scripted replies and keeps the requests."""

import json
import ssl
import threading
from http.client import HTTPMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

PEM = Path(__file__).with_suffix(".pem")
# Among a reply's pieces: say no more and stay connected; or hang up without ending the reply.
SILENCE, CUT = object(), object()


class Request(NamedTuple):
    path: str
    query: dict
    headers: HTTPMessage
    body: object
    has_certificate: bool


class ScriptedServer(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(PEM)
        tls.load_verify_locations(PEM)
        tls.verify_mode = ssl.CERT_OPTIONAL
        self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.requests = []
        self.replies = []
        self.closing = threading.Event()
        self._folder = folder
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def reply(self, *pieces, status=200, headers=()):
        """Queue a reply. A piece that is a dict is sent as one line of JSON."""
        self.replies.append((status, dict(headers), pieces))

    def kubeconfig(self, user=None, **cluster):
        cluster = {"server": self.url, "certificate-authority": str(PEM), **cluster}
        config = {
            "current-context": "here",
            "contexts": [{"name": "here", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": user or {}}],
        }
        path = self._folder / "kubeconfig"
        path.write_text(json.dumps(config))
        return str(path)

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._keep_request()
        replies = self.server.replies
        status, headers, pieces = replies.pop(0) if replies else (200, {}, [{}])
        self.send_response(status)
        for header in {"Transfer-Encoding": "chunked", **headers}.items():
            self.send_header(*header)
        self.end_headers()
        self.close_connection = True
        for piece in (*pieces, b""):
            if piece is SILENCE:
                self.server.closing.wait()
            if piece is SILENCE or piece is CUT:
                return
            data = piece if isinstance(piece, bytes) else json.dumps(piece).encode() + b"\n"
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass

    def _keep_request(self):
        url = urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "null")
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        has_certificate = bool(self.connection.getpeercert())
        self.server.requests.append(Request(url.path, query, self.headers, body, has_certificate))
