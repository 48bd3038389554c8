"""Sorts HNS's errors by how far they reach, and counts them as upstream's metrics do."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from proxy.kernel.hns.api import Code, HnsError

# Nothing else will work either.
OUTAGES = (Code.SERVICE_DOWN, Code.NETWORK_NOT_FOUND)
COLLISIONS = (Code.PORT_TAKEN, Code.ALREADY_EXISTS)
# HNS has judged one object, and would judge it alike a moment later.
REFUSALS = (
    *COLLISIONS,
    Code.BAD_POLICY,
    Code.BAD_ADDRESS,
    Code.RESERVED_ADDRESS,
    Code.STILL_REFERENCED,
)

_LABELS: dict[int, str] = {
    Code.NETWORK_NOT_FOUND: "network_not_found",
    Code.NOT_IMPLEMENTED: "not_implemented",
    Code.BAD_ADDRESS: "invalid_ip",
    **dict.fromkeys(COLLISIONS, "port_already_exists"),
}


class Failures:
    def __init__(self) -> None:
        self.counts: Counter[tuple[str, ...]] = Counter()

    @contextmanager
    def counted(self, verb: str, kind: str) -> Iterator[None]:
        try:
            yield
        except HnsError as error:
            name = f"sync_proxy_rules_winkernel_lb_{verb}_failures_total"
            self.counts[name, kind, _LABELS.get(error.code, "other")] += 1
            raise
