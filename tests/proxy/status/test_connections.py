"""Totals from the kernel's counts, which may be missed, expire or fail to be read."""

import pytest

from proxy.net import Family, Transport, parse_address
from proxy.plan.model import Frontend, FrontendKind, Outcome, PortPlan, ServicePlan
from proxy.status.connections import Connections

ADDRESS = parse_address("10.96.0.1")
FRONTEND = Frontend(FrontendKind.CLUSTER_IP, ADDRESS, 80, routes=None)
WEB = ServicePlan("ns/web", ADDRESS, (PortPlan("http", Transport.TCP, (FRONTEND,)),))
ABSENT, FAILS = 0, None


@pytest.mark.parametrize(
    ("readings", "total"),
    [
        ([3, 5], 5),
        ([3, 2], 5),
        ([3, ABSENT, 4], 4),
        ([3, FAILS, FAILS, FAILS, 4], 4),
        # A weekly job's one connection, whose element expires in between.
        ([1, ABSENT, ABSENT, 1], 2),
    ],
)
def test_each_connection_counts_once(readings, total):
    counts = iter([ABSENT, *readings])

    def read(family):
        if (count := next(counts)) is FAILS:
            raise OSError("no answer")
        return {(ADDRESS, Transport.TCP, 80, Outcome.FORWARDED): count} if count else {}

    connections = Connections(read, [Family.IPV4])
    *_, series = (connections.series({Family.IPV4: [WEB]}) for _ in readings)

    assert series == {("ns", "web", "http", "forwarded"): total}
