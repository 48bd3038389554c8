"""What the health address and the metrics address answer, by path."""

import sys
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import json

from proxy.config.export import configz_layout
from proxy.config.gates import is_enabled
from proxy.config.options import Options
from proxy.logs import set_verbosity
from proxy.status import catalog
from proxy.status.health import Health
from proxy.status.http import NOT_FOUND, Request, Response
from proxy.status.service_pages import ServicePages
from proxy.status.tally import Tally
from proxy.status.zpages import flagz, statusz

_SERVICES = "/debug/services/"


class HealthPages:
    def __init__(self, health: Health, tally: Tally) -> None:
        self._tally = tally
        self._pages = {
            "/healthz": (health.healthz, catalog.HEALTHZ),
            "/livez": (health.livez, catalog.LIVEZ),
            "/readyz": (health.readyz, catalog.READYZ),
        }

    def __call__(self, request: Request) -> Response:
        if request.path not in self._pages:
            return NOT_FOUND
        page, counter = self._pages[request.path]
        response = page()
        self._tally.add(counter, 1, str(response.code))
        return response


class MetricsPages:
    def __init__(
        self,
        options: Options,
        tally: Tally,
        before_scrape: Callable[[], None],
        services: ServicePages,
    ) -> None:
        self._config = config = options.config
        self._tally = tally
        self._before_scrape = before_scrape
        self._services = services
        self._pings = 0
        self._pages: dict[str, Callable[[Request], Response]] = {
            "/metrics": self._metrics,
            "/metrics/slis": self._slis,
            "/healthz": self._ping,
            "/healthz/ping": self._ping,
            "/proxyMode": lambda _: Response(200, config.mode.encode()),
            "/configz": self._configz,
        }
        if config.enable_profiling:
            self._pages |= {"/debug/flags/v": _put_verbosity, "/debug/pprof/goroutine": _stacks}
        if is_enabled("ComponentFlagz", config.feature_gates):
            self._pages["/flagz"] = partial(flagz, options)
        if is_enabled("ComponentStatusz", config.feature_gates):
            self._pages["/statusz"] = partial(statusz, time.time(), self._pages)

    def __call__(self, request: Request) -> Response:
        if f"{request.path}/".startswith(_SERVICES):
            return self._service(request)
        page = self._pages.get(request.path)
        return page(request) if page else NOT_FOUND

    def _metrics(self, _: Request) -> Response:
        from proxy.status.exposition import metrics_page

        self._before_scrape()
        return metrics_page(self._tally, self._config.feature_gates)

    def _slis(self, _: Request) -> Response:
        from proxy.status.exposition import slis_page

        return slis_page(self._pings)

    def _ping(self, request: Request) -> Response:
        self._pings += 1
        is_verbose = request.path == "/healthz" and "verbose" in request.query
        return Response(200, b"[+]ping ok\nhealthz check passed\n" if is_verbose else b"ok")

    def _configz(self, _: Request) -> Response:
        return Response(200, json.encode(configz_layout(self._config)), "application/json")

    def _service(self, request: Request) -> Response:
        if request.method not in ("GET", "HEAD"):
            return Response(405, b"this page is read-only\n", headers={"Allow": "GET, HEAD"})
        key = request.path[len(_SERVICES) :].rstrip("/")
        if not key:
            return _for_people(200, self._services.index())
        if key.count("/") != 1 or not key.isprintable():
            return Response(400, f"ask for {_SERVICES}NAMESPACE/NAME\n".encode())
        description = self._services.describe(key)
        return _for_people(200 if description["families"] else 404, description)


def _for_people(code: int, document: dict[str, Any]) -> Response:
    return Response(code, json.format(json.encode(document)) + b"\n", "application/json")


def _put_verbosity(request: Request) -> Response:
    if request.method != "PUT":
        return Response(406, b"unsupported http method\n")
    level = request.body.strip()
    if not level.isdigit() or len(level) > 9:
        return Response(400, b"the body must be a verbosity, such as 4\n")
    set_verbosity(int(level))
    return Response(200, b"successfully set klog.logging.verbosity to %s\n" % level)


def _stacks(_: Request) -> Response:
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    stacks = (
        f"thread {names.get(ident, ident)}:\n{''.join(traceback.format_stack(frame))}"
        for ident, frame in sys._current_frames().items()
    )
    return Response(200, "\n".join(stacks).encode())
