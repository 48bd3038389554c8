"""A real HAProxy in front of the API server."""

import socket
import tempfile
from contextlib import suppress
from pathlib import Path

from e2e.lab.control_plane import API_ADDRESS, API_PORT
from e2e.lab.lab import Lab
from e2e.lab.process import Process

PORT = 8443
# What sends a proxy through it.
FLAG = f"--master=https://{API_ADDRESS}:{PORT}"


def start_balancer(lab: Lab, idle_seconds: int = 35, http_rule: str = "") -> Process:
    """It passes TCP through, as kubeadm's does. With a rule, it ends TLS and logs each request."""
    control_plane = lab.control_plane
    folder = Path(tempfile.mkdtemp(dir=control_plane.folder))
    pair = control_plane.certificate.read_text() + (control_plane.folder / "tls.key").read_text()
    (folder / "pem").write_text(pair)
    lines = [
        "listen api",
        "timeout connect 5s",
        f"timeout client {idle_seconds}s",
        f"timeout server {idle_seconds}s",
        f"bind {API_ADDRESS}:{PORT}" + (f" ssl crt {folder / 'pem'}" if http_rule else ""),
        f"server only {API_ADDRESS}:{API_PORT}" + (" ssl verify none" if http_rule else ""),
    ]
    if http_rule:
        lines += ["mode http", "log stdout format raw daemon", 'log-format "%ST %HU"', http_rule]
    (folder / "config").write_text("\n".join(lines) + "\n")
    process = Process("haproxy", control_plane.host, ["haproxy", "-db", "-f", folder / "config"])
    lab.processes.append(process)
    process.wait_until(_is_listening, "its port")
    return process


def _is_listening() -> bool:
    with suppress(ConnectionError), socket.create_connection((API_ADDRESS, PORT)):
        return True
    return False
