"""Times a change to the cluster, with and without the API server's own work."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from e2e.bench.tap import Tap
from e2e.lab.control_plane import API_PORT
from e2e.lab.namespace import Namespace

_NS_PER_MS = 1e6
_NEWS_PATIENCE_SECONDS = 1


class Stopwatch:
    def __init__(self, node: Namespace) -> None:
        self._tap = Tap(node)
        self._writer = ThreadPoolExecutor(1)

    def close(self) -> None:
        self._writer.shutdown()
        self._tap.close()

    def time(
        self, name: str, write: Callable[[], object], await_arrival: Callable[[], None]
    ) -> dict[str, float]:
        """Milliseconds: from the request until arrival, until the reply, and from that on.

        The event often reaches the node before the reply reaches us. The last measure then starts
        at the event, so that a proxy gets no head start, and knocking doesn't wait for the reply.
        """
        self._tap.first_data(API_PORT)
        request = self._writer.submit(_span, write)
        self._tap.wait(_NEWS_PATIENCE_SECONDS)
        if request.done():
            request.result()  # If it failed, there is nothing to wait for.
        await_arrival()
        arrived_at = time.time_ns()
        asked_at, replied_at = request.result()
        told_at = min(replied_at, self._tap.first_data(API_PORT) or replied_at)
        return {
            f"api_{name}": (replied_at - asked_at) / _NS_PER_MS,
            name: (arrived_at - asked_at) / _NS_PER_MS,
            f"net_{name}": (arrived_at - told_at) / _NS_PER_MS,
        }


def _span(work: Callable[[], object]) -> tuple[int, int]:
    started_at = time.time_ns()
    work()
    return started_at, time.time_ns()
