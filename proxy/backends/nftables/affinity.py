"""Session affinity: chains that a Service port's packets meet before the ordinary ones.

Each port has a set of pins to itself, so that its clients can't crowd out another's. A pin is a
client and an endpoint's tag. If the set has no room for a new client, the packet falls through to
the ordinary chains, and connects without affinity.

No rule writes to the packet, which a user namespace forbids, or to a map, which nft 1.0.6 can't
list as JSON. So a pin can't be looked up, and each endpoint has a rule that tests for its own.
"""

import hashlib
import re
import zlib
from collections.abc import Container, Iterable, Iterator
from fractions import Fraction
from functools import partial

from proxy.backends.nftables import sets
from proxy.backends.nftables.pools import client_hash
from proxy.backends.nftables.sets import Door
from proxy.backends.nftables.shapes import ChainShape, SetShape, Shape
from proxy.backends.nftables.sources import describe, sorting_rules
from proxy.kernel.nftables.api import Chain, SetSpec
from proxy.kernel.nftables.rules import (
    Below,
    Compare,
    Concat,
    DataType,
    DeleteFromSet,
    Dnat,
    Field,
    Hash,
    InSet,
    Random,
    Rule,
    Statement,
    UpdateSet,
    concat,
    constant,
    is_protocol,
    rule,
)
from proxy.net import Address, Family, Transport
from proxy.plan.model import (
    HASHES,
    Case,
    Endpoint,
    NodePlan,
    PortPlan,
    Routes,
    ServicePlan,
    Spread,
    Target,
)
from proxy.plan.problems import AFFINITY_FULL, Problem

# The kernel sizes a new hash table by the low 16 bits of this, so with none set it starts small.
MAX_PINS = 1 << 20
OVERFLOW_MEMORY_SECONDS = 300

_VALID_LABEL = re.compile(r"[a-z0-9-]{1,63}/[a-z0-9-]{1,63}(:[a-zA-Z0-9-]{1,63})?")
_FIRST = bytes(4)


class Pins(SetShape, frozen=True):
    def spec(self, family: Family) -> SetSpec:
        client = Field.IP_SADDR if family is Family.IPV4 else Random(1)
        return SetSpec(concat(client, Random(1)), is_dynamic=True, size=MAX_PINS)

    @property
    def overflow_tag(self) -> int:
        """What stands for it in the set of those that were found full."""
        return zlib.crc32(self.name.encode())


class StickyPick(ChainShape, frozen=True):
    """Sends a client to the endpoint that it is pinned to, or else draws one and pins it."""

    pins: Pins
    seconds: int
    protocol: Transport
    # Longest-serving first. A pin outlives its endpoint, and if that comes back, the pin must
    # lose to the one that the client was given meanwhile.
    endpoints: tuple[Endpoint, ...]
    # Those that only the port's other pool has. A client that comes here loses its pin to them.
    others: tuple[Endpoint, ...]
    spread: Spread | None

    def rules(self, node: NodePlan) -> tuple[Rule, ...]:
        name, family = self.pins.name, node.family
        pins = {e: pin_key(family, e.address, e.port) for e in self.endpoints + self.others}
        ways = {each: self._way_to(each, pins[each]) for each in self.endpoints}
        tag, ms = constant(self.pins.overflow_tag), OVERFLOW_MEMORY_SECONDS * 1000
        return (
            *(rule(DeleteFromSet(name, pins[each])) for each in self.others),
            *(rule(InSet(pins[each], name), *ways[each]) for each in self.endpoints),
            *(rule(*test, *ways[each]) for test, each in self._draws(family)),
            rule(UpdateSet(sets.OVERFLOWS, tag, timeout_ms=ms), comment="no room for a pin"),
        )

    def _way_to(self, endpoint: Endpoint, pin: Concat) -> tuple[Statement, ...]:
        renew = UpdateSet(self.pins.name, pin, timeout_ms=self.seconds * 1000)
        if not endpoint.port:
            return renew, Dnat(endpoint.address, keeps_port=True)
        dnat = Dnat(concat(endpoint.address, endpoint.port.to_bytes(2)))
        return renew, is_protocol(self.protocol), dnat

    def _draws(self, family: Family) -> Iterator[tuple[tuple[Statement, ...], Endpoint]]:
        """For a client without a pin: tests in order, each with the endpoint that it gives."""
        if self.spread is None:
            for index, each in enumerate(self.endpoints):
                left = len(self.endpoints) - index
                yield (Compare(Random(left), _FIRST),) if left > 1 else (), each
        elif self.spread.runs:
            client = client_hash(family, HASHES)
            for run in self.spread.runs:
                yield (Below(client, run.end),) if run.end < HASHES else (), run.endpoint
        else:
            undrawn = Fraction(1)
            for each, share in self.spread.shares().items():
                wins, out_of = (share / undrawn).limit_denominator(1 << 30).as_integer_ratio()
                yield (Below(Random(out_of), wins),) if wins < out_of else (), each
                undrawn -= share


class StickySorter(ChainShape, frozen=True):
    cases: tuple[Case, ...]
    port_name: str
    counts_at: Door | None

    def rules(self, node: NodePlan) -> tuple[Rule, ...]:
        return sorting_rules(self.cases, node, partial(pick_name, self.port_name), self.counts_at)


def name_of(service: ServicePlan, port: PortPlan) -> str:
    """A Service port, in characters that the name of a chain or set may have."""
    label = service.label(port)
    if _VALID_LABEL.fullmatch(label):
        return label.replace("/", ".").replace(":", ".")
    return hashlib.blake2s(label.encode(errors="surrogatepass")).hexdigest()


def pins_of(port_name: str) -> Pins:
    return Pins(f"pins.{port_name}")


def pick_name(port_name: str, pool: Target) -> str:
    return f"pin-{pool.value}.{port_name}"


def port_shapes(port_name: str, port: PortPlan, seconds: int) -> list[Shape]:
    """The pins stay while the port has no endpoint, in case the same ones come back."""
    pins = pins_of(port_name)
    shapes: list[Shape] = [pins]
    for pool, other in zip(sets.POOLS, reversed(sets.POOLS), strict=True):
        if endpoints := port.pool(pool):
            others = tuple(sorted(set(port.pool(other)).difference(endpoints)))
            name = pick_name(port_name, pool)
            shapes.append(
                StickyPick(name, pins, seconds, port.protocol, endpoints, others, port.spread(pool))
            )
    return shapes


def sticky_sorter(port_name: str, routes: Routes, counts_at: Door | None) -> StickySorter:
    cases = routes.cases()
    name = describe(cases, str) + (f"-{counts_at.value}-counted" if counts_at else "")
    return StickySorter(f"sticky-{name}.{port_name}", cases, port_name, counts_at)


def endpoint_tag(address: Address, port: int) -> int:
    """Two endpoints with one tag would share their pins. On one IPv4 port, no two have."""
    return zlib.crc32(address + port.to_bytes(2))


def pin_key(family: Family, address: Address, port: int) -> Concat:
    # nft 1.0.6 aborts on a longer key. Two clients whose hashes collide merely share a pin.
    client = Field.IP_SADDR if family is Family.IPV4 else Hash(Field.IP6_SADDR, 0xFFFFFFFF, seed=1)
    return concat(client, constant(endpoint_tag(address, port)))


def overflows(tags: Container[bytes], services: Iterable[ServicePlan]) -> list[Problem]:
    """A problem for each Service that has one of these overflow tags."""
    message = f"a port has {MAX_PINS:,} pins, so new clients connect without affinity"
    return [
        Problem("Service", service.key, "spec.sessionAffinity", message, AFFINITY_FULL)
        for service in services
        if service.affinity_seconds
        and any(
            DataType.INTEGER.pack(pins_of(name_of(service, port)).overflow_tag) in tags
            for port in service.ports
        )
    ]


def seniority_in(chain: Chain) -> dict[tuple[Address, int], int]:
    """The rank of each address and port in a StickyPick that was read from the kernel."""
    ranks: dict[tuple[Address, int], int] = {}
    for each in chain.rules:
        match each.statements:
            case (InSet(), *_, Dnat(Concat((bytes(address), bytes(port))))):
                ranks.setdefault((address, int.from_bytes(port[:2])), len(ranks))
            case (InSet(), *_, Dnat(bytes(address))):
                ranks.setdefault((address, 0), len(ranks))
    return ranks
