"""`/flagz` and `/statusz`, as text or, for a client that asks, as upstream's JSON objects."""

import platform
import re
import time
from collections.abc import Iterable, Mapping

from msgspec import json

from proxy import __version__
from proxy.config.export import flag_texts
from proxy.config.options import Options
from proxy.status.http import Request, Response

_VERSIONS = ("v1alpha1", "v1beta1")


def flagz(options: Options, request: Request) -> Response:
    flags = flag_texts(options.config, options.flags)
    lines = [f"{name}={text}" for name, text in flags.items()]
    return _reply(request, "Flagz", {"flags": flags}, lines)


def statusz(started_at: float, paths: Iterable[str], request: Request) -> Response:
    uptime, started = int(time.time() - started_at), time.gmtime(started_at)
    version, listed = f"1.34.3+kube-proxy-py.{__version__}", sorted(paths)
    fields = {
        "startTime": time.strftime("%Y-%m-%dT%H:%M:%SZ", started),
        "uptimeSeconds": uptime,
        "binaryVersion": version,
        "paths": listed,
    }
    lines = [
        f"Started: {time.strftime('%a %b %d %H:%M:%S UTC %Y', started)}",
        f"Up: {uptime // 3600} hr {uptime // 60 % 60:02} min {uptime % 60:02} sec",
        f"Python version: {platform.python_version()}",
        f"Binary version: {version}",
        f"Paths: {' '.join(listed)}",
    ]
    return _reply(request, "Statusz", fields, lines)


def _reply(request: Request, kind: str, fields: Mapping[str, object], lines: list[str]) -> Response:
    for choice in (request.accept or "*/*").lower().split(","):
        media_type, *parameters = re.split(r"\s*;\s*", choice.strip())
        if media_type in ("text/plain", "text/*", "*/*"):
            heading = [f"kube-proxy {kind.lower()}", "This text is for people, and may change.", ""]
            return Response(200, "\n".join([*heading, *lines, ""]).encode())
        for version in _VERSIONS:
            wanted = {"g=config.k8s.io", f"v={version}", f"as={kind.lower()}"}
            if media_type == "application/json" and wanted.issubset(parameters):
                header = {"kind": kind, "apiVersion": f"config.k8s.io/{version}"}
                body = {**header, "metadata": {"name": "kube-proxy"}, **fields}
                return Response(200, json.encode(body), media_type)
    offer = f"application/json;g=config.k8s.io;v={_VERSIONS[-1]};as={kind}"
    return Response(406, f"accept text/plain or {offer}\n".encode())
