"""A NetworkPolicy once it has been read: defaults filled in, and every field checked."""

from enum import StrEnum

from msgspec import Struct

from proxy.cluster.objects import Key
from proxy.net import Address, Cidr, Transport
from simulator.inputs.label_selectors import Selector
from simulator.model.sourced import Sourced

# The API server gives every Namespace this label, with its name as the value.
NAME_LABEL = "kubernetes.io/metadata.name"


class Direction(StrEnum):
    INGRESS = "ingress"
    EGRESS = "egress"

    @property
    def preposition(self) -> str:
        """It is also the name of the field that lists a rule's peers."""
        return "from" if self is Direction.INGRESS else "to"


class Pods(Struct, frozen=True):
    """Without a namespaceSelector, `namespaces` is the name of the policy's own."""

    namespaces: Selector | str
    pods: Selector

    def __str__(self) -> str:
        pods = f"pods with {self.pods}" if self.pods.requirements else "any pod"
        if isinstance(self.namespaces, str):
            return f"{pods} in namespace {self.namespaces}"
        if self.namespaces.requirements:
            return f"{pods} in namespaces with {self.namespaces}"
        return f"{pods} in any namespace"


class Block(Struct, frozen=True):
    cidr: Cidr
    excepted: tuple[Cidr, ...] = ()

    def __contains__(self, address: Address) -> bool:
        return address in self.cidr and not any(address in each for each in self.excepted)

    def overlaps(self, other: Cidr) -> bool:
        inner = max(self.cidr, other, key=lambda cidr: cidr.length)
        is_shared = inner.first in self.cidr and inner.first in other
        return is_shared and not any(covers(each, inner) for each in self.excepted)

    def __str__(self) -> str:
        excepted = f" except {', '.join(map(str, self.excepted))}" if self.excepted else ""
        return f"ipBlock {self.cidr}{excepted}"


def covers(outer: Cidr, inner: Cidr) -> bool:
    return outer.length <= inner.length and inner.first in outer


class Ports(Struct, frozen=True):
    """A range of numbers, unless it has a name, which the receiving pod gives a number."""

    protocol: Transport
    first: int = 0
    last: int = 65535
    name: str = ""

    def takes(self, protocol: Transport, port: int, names: tuple[str, ...]) -> bool:
        """`names` are those that the receiving pod has for the port."""
        is_port = self.name in names if self.name else self.first <= port <= self.last
        return is_port and protocol is self.protocol

    def __str__(self) -> str:
        if not self.first and not self.name:
            return f"any {self.protocol.name} port"
        numbers = self.first if self.first == self.last else f"{self.first}-{self.last}"
        return f"{self.name or numbers}/{self.protocol.name}"


class Rule(Struct, frozen=True):
    """It allows any of its peers on any of its ports. An empty list stands for all."""

    policy: Key
    direction: Direction
    index: int
    peers: tuple[Pods | Block, ...]
    ports: tuple[Ports, ...]

    @property
    def field(self) -> tuple[str, str, int]:
        return "spec", self.direction.value, self.index

    @property
    def summary(self) -> str:
        ports = ", ".join(map(str, self.ports)) or "any port"
        peers = " or ".join(map(str, self.peers)) or "anywhere"
        return f"{ports} {self.direction.preposition} {peers}"

    def __str__(self) -> str:
        return f"{self.direction}[{self.index}] of NetworkPolicy {self.policy}"


class Policy(Struct, frozen=True, eq=False):
    key: Key
    selector: Selector
    # It isolates its pods in each direction that is listed, even with no rule.
    rules: dict[Direction, tuple[Rule, ...]]
    source: Sourced

    @property
    def namespace(self) -> str:
        return self.key.partition("/")[0]
