"""One writer for each node. Two would repair each other's rules for ever."""

import errno
import math
import socket
import time

# An abstract socket belongs to the network namespace, as the rules do, and dies with its process.
NAME = "kube-proxy-py"
_POLL_SECONDS = 0.05


class WriterLock:
    def __init__(self, name: str = NAME) -> None:
        self._address = f"\0{name}"
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)

    def try_acquire(self) -> bool:
        try:
            self._socket.bind(self._address)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
            return False
        return True

    def acquire(self, seconds: float = math.inf) -> bool:
        deadline = time.monotonic() + seconds
        while not self.try_acquire():
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def close(self) -> None:
        self._socket.close()
