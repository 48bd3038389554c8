"""A TCP relay in front of the API server, which can misbehave as a load balancer does."""

import select
import socket
import threading
from contextlib import suppress

from e2e.lab.control_plane import API_ADDRESS, API_PORT, ControlPlane

_PIECE_BYTES = 1 << 16


class Relay:
    """Give a proxy `--master=URL`."""

    def __init__(self, control_plane: ControlPlane) -> None:
        # While set, a connection ends once it has carried this many bytes from the server.
        self.cut_after: int | None = None
        self.cuts = 0
        self._host = control_plane.host
        self._silencings = 0
        self._closing = threading.Event()
        with self._host.entered():
            self._listener = socket.create_server((API_ADDRESS, 0))
        self.url = f"https://{API_ADDRESS}:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self) -> None:
        """The present connections stay open, and carry nothing more. New ones work."""
        self._silencings += 1

    def close(self) -> None:
        self._closing.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        server = self._host.socket(socket.AF_INET, socket.SOCK_STREAM)
        with client, server, suppress(OSError):
            server.connect((API_ADDRESS, API_PORT))
            self._carry(client, server)

    def _carry(self, client: socket.socket, server: socket.socket) -> None:
        silencings, carried = self._silencings, 0
        while True:
            source = select.select([client, server], [], [])[0][0]
            if self._silencings != silencings:
                self._closing.wait()
                return
            if not (piece := source.recv(_PIECE_BYTES)):
                return
            if source is client:
                server.sendall(piece)
            elif (limit := self.cut_after) is not None and carried + len(piece) > limit:
                client.sendall(piece[: max(limit - carried, 0)])
                self.cuts += 1
                return
            else:
                client.sendall(piece)
                carried += len(piece)
