"""The router between the nodes and the outside world."""

import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeAlias

from e2e.lab import hosts
from e2e.lab.namespace import Namespace
from proxy.cluster.node_facts import NodeFacts
from proxy.net import Address, Cidr, Family

# Protocol, source port, destination and its port.
FlowKey: TypeAlias = tuple[int, int, Address, int]

MOST_NODES = 63  # the values of DSCP, less the default
_ETH_P_ALL = 3
_SO_RCVBUFFORCE = 33


class Router:
    """An outside client names the node to enter by in its packets' DSCP, so probes need no setup.

    What has no route goes to a dead-end interface, where it is recorded.
    """

    def __init__(self, nodes: Sequence[tuple[NodeFacts, Namespace]]) -> None:
        if len(nodes) > MOST_NODES:
            raise ValueError(f"the lab holds at most {MOST_NODES} nodes, not {len(nodes)}")
        self.host = hosts.new_host("router", forwards=True)
        self.dscp = {node.name: number for number, (node, _) in enumerate(nodes, 1)}
        self._wire(nodes)
        self._steer([node for node, _ in nodes])
        self._sink = self.host.socket(socket.AF_PACKET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._sink.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 1 << 24)
        self._sink.bind(("sink", _ETH_P_ALL))
        self._strays: set[FlowKey] = set()
        self._lock = threading.Lock()

    def attach(self, port: str, host: Namespace, address: Address) -> None:
        route = f"route replace {Cidr.host(address)} dev outside"
        self.host.ip([hosts.plug(port, "outside", host), route])

    def take_stray(self, flow: FlowKey) -> bool:
        """Whether a packet of this flow has found no route here, since it was last asked."""
        with self._lock:
            with suppress(BlockingIOError):
                while True:
                    self._strays.add(_flow_of(self._sink.recv(64)))
            found = flow in self._strays
            self._strays.discard(flow)
            return found

    def close(self) -> None:
        self._sink.close()
        self.host.close()

    def _wire(self, nodes: Sequence[tuple[NodeFacts, Namespace]]) -> None:
        commands = [
            "link set lo up",
            "link add sink up arp off type veth peer name sink-end",
            "link set sink-end up",
            *(f"route add {everywhere} dev sink" for everywhere in hosts.EVERYWHERE.values()),
        ]
        for name in ("eth0", "outside"):
            commands += hosts.bridge(name) + hosts.addresses_on(name, hosts.ROUTER.values())
        for node, host in nodes:
            commands += [hosts.plug(f"node{self.dscp[node.name]}", "eth0", host)]
            commands += hosts.routes_to(node)
        self.host.ip(commands)

    def _steer(self, nodes: Sequence[NodeFacts]) -> None:
        marks = "".join(
            f'iifname "outside" {header} dscp {dscp} meta mark set {dscp}\n'
            for header in ("ip", "ip6")
            for dscp in self.dscp.values()
        )
        chain = f"chain via {{ type filter hook prerouting priority 0;\n{marks} }}"
        self.host.run("nft", "-f", "-", stdin=f"table inet lab {{\n{chain}\n}}\n")
        for family, option in ((Family.IPV4, "-4"), (Family.IPV6, "-6")):
            commands = []
            for node in nodes:
                if ip := node.ip(family):
                    mark = self.dscp[node.name]
                    commands += [
                        f"rule add fwmark {mark} table {mark}",
                        f"{hosts.route(hosts.EVERYWHERE[family], ip)} table {mark}",
                    ]
            self.host.ip(commands, option)


def _flow_of(packet: bytes) -> FlowKey:
    if packet[0] >> 4 == 4:
        protocol, destination, ports = packet[9], packet[16:20], packet[20:24]
    else:
        protocol, destination, ports = packet[6], packet[24:40], packet[40:44]
    return protocol, int.from_bytes(ports[:2]), destination, int.from_bytes(ports[2:])
