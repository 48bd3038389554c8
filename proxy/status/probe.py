#!/usr/bin/python3 -IS
"""`kube-proxy-probe /readyz`: an exec probe that asks its own container's daemon.

Pods on the host's network share its ports. While two run on a node, as in a surge rollout, the
old one would answer an HTTP probe of the new one. It imports little, since it runs so often.
"""

import os
import socket
import sys

# The daemon also serves its health pages on the Unix socket that this variable names.
SOCKET_VARIABLE = "KUBE_PROXY_PY_HEALTH_SOCKET"
_SECONDS = 30


def _ask(path: str) -> int:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_SECONDS)
        connection.connect(os.environ[SOCKET_VARIABLE])
        connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    print(body.decode().strip())
    return 0 if head.startswith(b"HTTP/1.1 200 ") else 1


if __name__ == "__main__":
    if len(sys.argv) != 2 or not os.environ.get(SOCKET_VARIABLE):
        sys.exit(f"usage: {SOCKET_VARIABLE}=SOCKET kube-proxy-probe /readyz")
    try:
        sys.exit(_ask(sys.argv[1]))
    except OSError as error:
        sys.exit(f"the daemon doesn't answer at {os.environ[SOCKET_VARIABLE]}: {error}")
