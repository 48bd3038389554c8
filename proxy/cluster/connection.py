"""Sets urllib3 up to reach the API server, directly or through a proxy."""

import os
import socket
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import urllib3

from proxy.cluster.credentials import Credentials, CredentialsError
from proxy.net import Cidr, is_loopback, parse_address

# A peer that has vanished is noticed within half a minute, even during a slow list.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
_SOCKET_OPTIONS = [
    (socket.IPPROTO_TCP, socket.TCP_NODELAY, 1),
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    *(
        (socket.IPPROTO_TCP, getattr(socket, name), value)
        for name, value in _KEEPALIVE.items()
        if hasattr(socket, name)
    ),
]


def server_url(credentials: Credentials) -> SplitResult:
    server = credentials.server
    if "://" not in server:
        uses_tls = credentials.authority or credentials.certificate or credentials.is_insecure
        server = f"https://{server}" if uses_tls else f"http://{server}"
    return _parse_url(server, f"server {server!r}")


def make_transport(credentials: Credentials) -> urllib3.PoolManager:
    """It connects at its first request. Raises CredentialsError."""
    url = server_url(credentials)
    options: dict[str, Any] = {"retries": False, "socket_options": _SOCKET_OPTIONS}
    if url.scheme == "https":
        options["ssl_context"] = credentials.tls_context()
        options["server_hostname"] = credentials.server_name or None
    if credentials.is_insecure:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    if not (proxy := credentials.proxy_url or proxy_from_environment(url.scheme, host, port)):
        return urllib3.PoolManager(**options)
    via = _parse_url(proxy if "://" in proxy else f"http://{proxy}", "the proxy")
    login = unquote(f"{via.username}:{via.password or ''}", "latin-1") if via.username else None
    headers = urllib3.make_headers(proxy_basic_auth=login)
    return urllib3.ProxyManager(f"{via.scheme}://{host_of(via)}", proxy_headers=headers, **options)


def host_of(url: SplitResult) -> str:
    """The host and port, without any name and password."""
    return url.netloc.rpartition("@")[2]


def _parse_url(text: str, subject: str) -> SplitResult:
    with suppress(ValueError):
        url = urlsplit(text)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return url
    raise CredentialsError(f"{subject} is not an http or https URL")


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
