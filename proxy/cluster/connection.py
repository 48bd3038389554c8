"""Opens one HTTP connection to the API server, directly or through a proxy."""

import base64
import os
import socket
from contextlib import suppress
from http.client import HTTPConnection
from urllib.parse import SplitResult, unquote, urlsplit

from proxy.cluster.credentials import Credentials, CredentialsError
from proxy.net import Cidr, is_loopback, parse_address

_CONNECT_SECONDS = 10
# A peer that has vanished is noticed within half a minute, however quiet the watch.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


def server_url(credentials: Credentials) -> SplitResult:
    server = credentials.server
    if "://" not in server:
        uses_tls = credentials.authority or credentials.certificate or credentials.is_insecure
        server = f"https://{server}" if uses_tls else f"http://{server}"
    return _parse_url(server, f"server {server!r}", ("http", "https"))


def open_connection(credentials: Credentials, patience: float) -> HTTPConnection:
    """A read that brings nothing for `patience` seconds raises TimeoutError."""
    url = server_url(credentials)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    tls = credentials.tls_context() if url.scheme == "https" else None
    timeout = min(patience, _CONNECT_SECONDS)
    if proxy := credentials.proxy_url or proxy_from_environment(url.scheme, host, port):
        connection = _tunnel(proxy, host, port, timeout)
    else:
        connection = HTTPConnection(host, port, timeout)
    try:
        connection.connect()
        _keep_alive(connection.sock)
        if tls:
            name = credentials.server_name or host
            connection.sock = tls.wrap_socket(connection.sock, server_hostname=name)
        connection.sock.settimeout(patience)
    except BaseException:
        connection.close()
        raise
    return connection


def _parse_url(text: str, subject: str, schemes: tuple[str, ...]) -> SplitResult:
    with suppress(ValueError):
        url = urlsplit(text)
        if url.scheme in schemes and url.hostname and url.port != 0:
            return url
    raise CredentialsError(f"{subject} is not an {' or '.join(schemes)} URL")


def _keep_alive(sock: socket.socket) -> None:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _tunnel(proxy: str, host: str, port: int, timeout: float) -> HTTPConnection:
    url = _parse_url(proxy if "://" in proxy else f"http://{proxy}", "the proxy", ("http",))
    headers = {}
    if url.username:
        login = unquote(f"{url.username}:{url.password or ''}").encode()
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    connection = HTTPConnection(url.hostname or "", url.port or 80, timeout)
    # Python 3.11 would leave out the brackets.
    connection.set_tunnel(f"[{host}]" if ":" in host else host, port, headers)
    return connection


def proxy_from_environment(scheme: str, host: str, port: int) -> str:
    """kubeadm copies these variables into the DaemonSet, and Go programs obey them."""
    exemptions = ["localhost", *_variable("no_proxy").lower().replace(" ", "").split(",")]
    with suppress(ValueError):
        if is_loopback(parse_address(host)):
            return ""
    if any(_is_exempt(host, port, exemption) for exemption in exemptions if exemption):
        return ""
    return _variable(f"{scheme}_proxy")


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _is_exempt(host: str, port: int, exemption: str) -> bool:
    with suppress(ValueError):
        return parse_address(host) in Cidr.parse(exemption)
    domain = exemption.removesuffix(f":{port}").strip("[]").removeprefix("*")
    return exemption == "*" or host == domain or host.endswith(f".{domain.removeprefix('.')}")
