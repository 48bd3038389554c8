"""Ports for tests that serve on this machine's loopback."""

import itertools
import os
import socket
from contextlib import suppress

# Below the range that clients' ports come from, so that none of those takes one meanwhile.
_candidates = itertools.cycle([10_000 + (os.getpid() * 1500 + n) % 20_000 for n in range(20_000)])


def free_ports(count):
    found = []
    for port in itertools.islice(_candidates, 20_000):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            found.append(port)
        if len(found) == count:
            return found
    raise OSError("too few ports are free")
