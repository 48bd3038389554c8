"""Plans the NodePorts that nftables mode serves on localhost, by relaying them in user space.

Rules can't: a packet from a loopback address may leave the node only with `route_localnet`, which
opens the node's loopback services to its neighbours and doesn't exist for IPv6.
"""

from msgspec import Struct

from proxy.cluster.objects import Key
from proxy.net import Address, Family, Transport, is_loopback, parse_address
from proxy.plan.model import Endpoint, FrontendKind, ServicePlan, Spread
from proxy.settings import Settings

_LOCALHOST = {Family.IPV4: parse_address("127.0.0.1"), Family.IPV6: parse_address("::1")}


class Pin(Struct, frozen=True):
    """Every client has the same address, so one pin serves all of a port's."""

    endpoint: Endpoint
    used_at: float


class RelayedPort(Struct, frozen=True):
    service: Key
    # Never empty.
    pool: tuple[Endpoint, ...]
    affinity_seconds: int
    spread: Spread | None = None

    def weights(self, choices: tuple[Endpoint, ...]) -> list[float] | None:
        """None if they are even. These clients have one address, so a hash gives one endpoint."""
        if self.spread is None or len(choices) == 1:
            return None
        if self.spread.runs:
            return [each == self.spread.runs[0].endpoint for each in choices]
        shares = self.spread.shares()
        return [float(shares[each]) for each in choices]

    def choices(self, pin: Pin | None, now: float) -> tuple[Endpoint, ...]:
        if pin and now - pin.used_at < self.affinity_seconds and pin.endpoint in self.pool:
            return (pin.endpoint,)
        return self.pool


def relay_address(family: Family, settings: Settings) -> Address | None:
    """Where a family's relay listens. A range that merely contains loopback asks for none."""
    ranges = [cidr for cidr in settings.node_port_cidrs if cidr.family is family]
    is_asked_for = any(is_loopback(cidr.first) for cidr in ranges)
    return _LOCALHOST[family] if settings.localhost_relay and is_asked_for else None


def relayed_ports(service: ServicePlan) -> dict[int, RelayedPort]:
    """By NodePort. As upstream has it, a Local policy treats these clients as outsiders."""
    return {
        frontend.port: RelayedPort(
            service.key, pool, service.affinity_seconds, port.spread(frontend.routes.outside.target)
        )
        for port in service.ports
        if port.protocol is Transport.TCP
        for frontend in port.frontends
        if frontend.kind is FrontendKind.NODE_PORT
        and (pool := port.pool(frontend.routes.outside.target))
    }
