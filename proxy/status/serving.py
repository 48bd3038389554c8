"""Binds the health and metrics addresses, and runs the one thread that answers every port."""

import logging
import math
import socket
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from proxy.config.values import parse_host_port
from proxy.status.http import Handler
from proxy.status.server import HttpServer, bind_failure

log = logging.getLogger(__name__)

RETRY_SECONDS = 5


class Site(NamedTuple):
    name: str
    # Empty if the server is turned off.
    address: str
    handler: Handler


class Serving:
    def __init__(
        self,
        server: HttpServer,
        sites: Iterable[Site],
        retries: Iterable[Callable[[], None]],
        clock: Callable[[], float],
    ) -> None:
        self._server = server
        self._unbound = [site for site in sites if site.address]
        self._retries = list(retries)
        self._clock = clock
        self._retry_at = math.inf

    def bind(self, *, hard_fail: bool = False) -> None:
        for site in list(self._unbound):
            try:
                self._listen(site)
            except OSError as error:
                reason = f"the {site.name} server can't bind {site.address}: {bind_failure(error)}"
                if hard_fail:
                    raise OSError(reason) from None
                log.error("Failed to start a server; will retry", extra={"err": reason})
            else:
                self._unbound.remove(site)
        self._retry_at = self._clock() + RETRY_SECONDS

    def bind_unix(self, path: Path, handler: Handler) -> None:
        """Raises OSError."""
        try:
            if path.is_socket():  # An earlier run of this container left it.
                path.unlink()
            sock = socket.socket(socket.AF_UNIX)
            sock.bind(str(path))
            sock.listen()
        except OSError as error:
            raise OSError(f"the health server can't bind {path}: {bind_failure(error)}") from None
        self._server.adopt(sock, handler)

    def poll(self, seconds: float) -> None:
        self._server.poll(seconds)
        if self._clock() >= self._retry_at:
            self.bind()
            for retry in self._retries:
                retry()

    def _listen(self, site: Site) -> None:
        address, port = parse_host_port(site.address)
        # In Go either wildcard means both families, and IPv6 probes of 0.0.0.0 rely on it.
        if not any(address) and socket.has_dualstack_ipv6():
            self._server.listen(bytes(16), port, site.handler, dual_stack=True)
        else:
            self._server.listen(address, port, site.handler)
