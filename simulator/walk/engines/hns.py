"""Runs HNS's load balancers, as Microsoft's documents describe them.

Windows translates in its virtual switch. That is modelled as NAT with tracked flows, on the stack
that Linux nodes use, since nothing shows where the two would send a packet differently.
"""

import json
from collections.abc import Iterator

from fakes.hns import FakeHns
from fakes.kernel import FakeKernel
from proxy.kernel.hns import wire
from proxy.kernel.hns.api import Balancer, Distribution, Listener, MappingFlags
from proxy.kernel.nftables.api import Hook
from proxy.net import Address, Family, format_address, is_loopback
from simulator.model.outcome import Header, Site
from simulator.walk.engines import Handler, Listing
from simulator.walk.packet import Packet

TABLE = "hns"
PRESERVES_DESTINATION = "keeping the destination"

_FIRST = -1000
_MOST_SHOWN = 8


def handlers(kernel: FakeKernel, family: Family) -> list[Handler]:
    switch = _Switch(kernel.hns, family)
    return [
        *(Handler(hook, _FIRST, _enter_switch) for hook in Hook),
        Handler(Hook.PREROUTING, 0, switch.balance, is_nat=True),
        Handler(Hook.OUTPUT, 0, switch.balance, is_nat=True),
        Handler(Hook.POSTROUTING, 0, switch.masquerade, is_nat=True),
    ]


def listings(kernel: FakeKernel) -> Iterator[Listing]:
    """No program loads these. They are the documents that the proxy hands to HNS."""
    hns = kernel.hns
    listed = {
        "Endpoints": {key: wire.endpoint_json(each) for key, each in hns.endpoints.items()},
        "LoadBalancers": {key: wire.balancer_json(each) for key, each in hns.balancers.items()},
    }
    documents = {
        kind: [{"ID": key, **json.loads(text)} for key, text in texts.items()]
        for kind, texts in listed.items()
    }
    yield Listing("HNS", json.dumps(documents, indent=2) + "\n")


def _enter_switch(packet: Packet) -> None:
    """Windows has no netfilter hooks for a trace to name."""
    packet.hook = "switch"


class _Switch:
    def __init__(self, hns: FakeHns, family: Family) -> None:
        self._hns = hns
        self._family = family
        self._pools: dict[Listener, tuple[list[Address], Site]] = {}

    def balance(self, packet: Packet) -> None:
        if not (found := self._find(packet, packet.header)):
            return
        listener, balancer = found
        if listener not in self._pools:
            self._pools[listener] = self._compile(listener, balancer)
        pool, site = self._pools[listener]
        packet.record(site)
        if not pool:
            packet.give_up(site, "a load balancer whose endpoints are all gone")
        mapping, client = balancer.mappings[0], packet.header.source
        chosen = packet.branch.read(self._hns.hashed, (balancer, client))
        if chosen not in pool:
            chosen = pool[packet.branch.choose(len(pool))]
        if mapping.distribution != Distribution.BY_CONNECTION:
            # The hash is not documented, so the first choice stands in for it.
            packet.branch.write(self._hns.hashed, (balancer, client), chosen)
        packet.dnat(chosen, mapping.internal_port)

    def masquerade(self, packet: Packet) -> None:
        if not packet.connection or not (found := self._find(packet, packet.connection.original)):
            return
        balancer = found[1]
        # Under DSR, the plugin's loopbackDSR policy lets a pod reach itself.
        if balancer.is_dsr and packet.header.source != packet.header.destination:
            return
        if balancer.source_vip:
            packet.snat(balancer.source_vip)
        else:
            packet.masquerade()

    def _find(self, packet: Packet, header: Header) -> tuple[Listener, Balancer] | None:
        _, _, address, port = header
        is_own = packet.host.is_local(address) and not is_loopback(address)
        for vip in (address, None) if is_own else (address,):
            listener = Listener(self._family, vip, packet.protocol, port)
            if holders := self._hns.listeners.get(listener):
                return listener, self._hns.balancers[holders[0]]
        return None

    def _compile(self, listener: Listener, balancer: Balancer) -> tuple[list[Address], Site]:
        endpoints = filter(None, map(self._hns.endpoints.get, balancer.endpoints))
        size, mapping = self._family.address_size, balancer.mappings[0]
        pool = sorted(each for one in endpoints for each in one.addresses if len(each) == size)
        shown = ", ".join(map(format_address, pool[:_MOST_SHOWN]))
        traits = [
            f"and {len(pool) - _MOST_SHOWN} more" * (len(pool) > _MOST_SHOWN),
            f"on port {mapping.internal_port}",
            "with DSR" * balancer.is_dsr,
            "by client" * (mapping.distribution != Distribution.BY_CONNECTION),
            PRESERVES_DESTINATION * (MappingFlags.PRESERVE_DESTINATION in mapping.flags),
        ]
        rule = " ".join([f"load balancer to {shown}", *filter(None, traits)])
        return pool, Site(TABLE, str(listener), rule)
