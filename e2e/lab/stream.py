"""Traffic that runs in the background while a test does something to the proxy."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from e2e.lab.network import Network
from e2e.lab.probing import send_all
from e2e.lab.waiting import wait_until
from simulator.model.outcome import Outcome, Probe, Verdict

# Short of TCP's first retransmission, so that one lost SYN counts as a failure.
_PATIENCE = 0.5


class Stream:
    """Within its `with` block, it sends the probes again and again, each on a new socket."""

    def __init__(self, network: Network, probes: Sequence[Probe], interval: float) -> None:
        self.sent = 0
        # When, by time.monotonic(), and what happened.
        self.failures: list[tuple[float, Probe, Outcome]] = []
        self._network = network
        self._probes = probes
        self._interval = interval
        self._stopping = threading.Event()
        self._thread = ThreadPoolExecutor(1, "stream")

    def __enter__(self) -> "Stream":
        self._running = self._thread.submit(self._run)
        self.wait_for(1)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.shutdown()
        self._running.result()

    def wait_for(self, more: int) -> None:
        """Return once that many more probes have ended."""
        target = self.sent + more
        wait_until(lambda: self.sent >= target or self._running.done(), f"{more} more probes")

    def _run(self) -> None:
        while not self._stopping.wait(self._interval):
            now = time.monotonic()
            outcomes = send_all(self._network, self._probes, _PATIENCE)
            for probe, outcome in zip(self._probes, outcomes, strict=True):
                if outcome.verdict is not Verdict.DELIVERED:
                    self.failures.append((now, probe, outcome))
            self.sent += len(outcomes)
