"""The server and the client in every test pod. It runs as `python3 -c`, on the standard library.

A target is [address, port, protocol, how many connections]. An ending is the server's reply,
"ENDPOINT SOURCE", or else "rejected" or "silent".
"""

import json
import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

PORT = 8080
_STOP, _REPORT = Path("/tmp/stop"), Path("/tmp/report")

Target = tuple[str, int, str, int]


def serve(address: str, patience: float) -> None:
    """As a well-behaved server does, it outlives SIGTERM until new connections stop coming."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    asked = threading.Event()

    def reply(peer: tuple[str, int]) -> bytes:
        asked.set()
        return f"{address}:{PORT} {peer[0]}".encode()

    def answer_tcp(listener: socket.socket) -> None:
        while True:
            connection, peer = listener.accept()
            with connection:
                connection.sendall(reply(peer))

    def answer_udp(listener: socket.socket) -> None:
        while True:
            _, peer = listener.recvfrom(64)
            listener.sendto(reply(peer), peer)

    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.bind(("", PORT))
    for answer, listener in ((answer_udp, udp), (answer_tcp, socket.create_server(("", PORT)))):
        threading.Thread(target=answer, args=[listener], daemon=True).start()
    signal.sigwait([signal.SIGTERM])
    while asked.wait(patience):
        asked.clear()


def connect(target: Target, patience: float) -> str:
    address, port, protocol, _ = target
    with socket.socket(type=socket.SOCK_DGRAM if protocol == "UDP" else socket.SOCK_STREAM) as s:
        s.settimeout(patience)
        try:
            s.connect((address, port))
            if protocol == "UDP":
                # A rule on this host that drops or rejects it. The answer, if any, tells which.
                with suppress(PermissionError):
                    s.send(b"?")
            return s.recv(256).decode()
        except TimeoutError:
            return "silent"
        except ConnectionRefusedError:
            return "rejected"
        except OSError as error:
            return str(error)


def probe(targets: list[Target], patience: float) -> list[list[str]]:
    def endings(target: Target) -> list[str]:
        return sorted({connect(target, patience) for _ in range(target[3])})

    # Side by side, since each drop takes all our patience.
    with ThreadPoolExecutor(6) as pool:
        return list(pool.map(endings, targets))


def start_stream(targets: list[Target], patience: float) -> None:
    """Returns after a first round. A child carries on until `stop_stream`."""
    endings = [connect(each, patience) for each in targets]
    if os.fork():
        return
    os.setsid()
    os.closerange(0, 3)
    while not _STOP.exists():
        time.sleep(patience / 50)
        endings += [connect(each, patience) for each in targets]
    endings += [connect(each, patience) for each in targets]
    _REPORT.write_text(json.dumps(endings))
    _STOP.unlink()
    os._exit(0)


def stop_stream(patience: float) -> object:
    _STOP.touch()
    deadline = time.monotonic() + 30 * patience
    while _STOP.exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    endings = json.loads(_REPORT.read_text())
    _REPORT.unlink()
    return endings


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
