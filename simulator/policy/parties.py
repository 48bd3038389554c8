"""Who has each address, and how much the input really says about them."""

from msgspec import Struct

from proxy.net import Address, Cidr, Transport
from simulator.model.addresses import addresses_in, cidrs_in
from simulator.model.cluster import Cluster
from simulator.model.pods import Basis, Pod
from simulator.network.topology import gateway_of
from simulator.policy.model import NAME_LABEL, Block, covers

# Where a real cluster's pods and nodes may be. In IPv6 they often have global addresses.
_LIKELY_RANGES = cidrs_in(
    ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "::/0"]
)


class Party(Struct, frozen=True):
    """One end of a connection: a pod, a node, or with neither, a host outside the cluster."""

    address: Address
    # A hostNetwork pod has a node as well.
    pod: Pod | None = None
    node: str = ""
    is_address_made_up: bool = False
    # What to call one that only stands for something that the input lacks.
    description: str = ""

    @property
    def namespace(self) -> str:
        return self.pod.namespace if self.pod else ""

    @property
    def selectable(self) -> Pod | None:
        """The pod, if a policy can tell it from its node."""
        return None if self.node else self.pod


class Parties:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._nodes = {
            address: name
            for name, node in cluster.nodes.items()
            for address in (
                *addresses_in(each.address for each in node.status.addresses),
                *map(gateway_of, cidrs_in(node.spec.pod_cidrs)),
            )
        }
        self._pods = {
            address: pod
            for pod in cluster.pods.values()
            if not pod.host_network
            for address in pod.addresses
        }
        self._host_pods = {
            (pod.node, port.protocol, port.number): pod
            for pod in cluster.pods.values()
            if pod.host_network
            for port in pod.ports
        }
        self._service_ranges = cidrs_in(
            text for each in cluster.service_cidrs.values() for text in each.spec.cidrs
        )
        self._labels = {
            each.name: _labels(each.source.get("metadata", "labels"))
            for each in cluster.of_kind("", "Namespace")
        }

    def at(self, address: Address) -> Party:
        if pod := self._pods.get(address):
            return self.of(pod, address)
        node = self._nodes.get(address, "")
        return Party(address, None, node, bool(node) and not self._has_given_addresses(node))

    def of(self, pod: Pod, address: Address) -> Party:
        if pod.host_network:
            return Party(address, pod, pod.node, not self._has_given_addresses(pod.node))
        return Party(address, pod, "", not self._is_given(pod))

    def listening(self, address: Address, protocol: Transport, port: int) -> Party:
        """At a node's address, it is the hostNetwork pod that declares the port, if one does."""
        pod = self._host_pods.get((self._nodes.get(address, ""), protocol.name, port))
        return self.of(pod, address) if pod else self.at(address)

    def knows_namespace(self, name: str) -> bool:
        return name in self._labels

    def namespace_labels(self, name: str) -> dict[str, str]:
        return self._labels.get(name, {}) | {NAME_LABEL: name}

    def could_hold_hosts(self, block: Block) -> bool:
        """Whether pods or nodes could be in it, had they their real addresses."""
        return not self.is_for_services(block) and any(map(block.overlaps, _LIKELY_RANGES))

    def is_for_services(self, block: Block) -> bool:
        return any(covers(each, block.cidr) for each in self._service_ranges)

    def _is_given(self, pod: Pod) -> bool:
        if pod.basis is not Basis.GIVEN:
            return pod.basis is Basis.ENDPOINT
        status = pod.source.get("status") if pod.source else {"podIP": True}
        return isinstance(status, dict) and bool(status.get("podIP") or status.get("podIPs"))

    def _has_given_addresses(self, node: str) -> bool:
        source = self._cluster.sources.get(("Node", node))
        return bool(source and source.get("status", "addresses"))


def holds_every_host(block: Block) -> bool:
    """Whether it would hold a pod or node wherever in its family the real address lies."""
    likely = [each for each in _LIKELY_RANGES if each.family is block.cidr.family]
    return all(_holds(block, each) for each in likely)


def is_private(block: Block) -> bool:
    return any(each.length and covers(each, block.cidr) for each in _LIKELY_RANGES)


def _holds(block: Block, cidr: Cidr) -> bool:
    is_cut = any(Block(each).overlaps(cidr) for each in block.excepted)
    return covers(block.cidr, cidr) and not is_cut


def _labels(written: object) -> dict[str, str]:
    labels = written if isinstance(written, dict) else {}
    return {str(key): "" if value is None else str(value) for key, value in labels.items()}
