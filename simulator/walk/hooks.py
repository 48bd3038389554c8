"""The five netfilter hooks of one family, with conntrack and NAT in their places."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeAlias

from proxy.kernel.nftables.api import Hook
from simulator.model.outcome import Action, Header
from simulator.walk.engines import Handler
from simulator.walk.flows import Flows
from simulator.walk.network import LOOPBACK
from simulator.walk.packet import Packet

Step: TypeAlias = Callable[[Packet], bool | None]

_CONNTRACK_PRIORITY = -200
_DNAT_PRIORITY = -100
_SNAT_PRIORITY = 100


def arrange(handlers: Iterable[Handler], flows: Flows) -> dict[str, list[Step]]:
    """What runs at each hook, in order, by the hook's name."""
    handlers = list(handlers)
    nat = [handler for handler in handlers if handler.is_nat]
    own = [
        Handler(hook, _CONNTRACK_PRIORITY, flows.track) for hook in (Hook.PREROUTING, Hook.OUTPUT)
    ]
    # Without one nat chain in the family, Linux stops translating even established flows.
    if nat:
        for hook in (Hook.PREROUTING, Hook.OUTPUT):
            run = partial(_translate_destination, _in_order(nat, hook))
            own.append(Handler(hook, _DNAT_PRIORITY, run))
        for hook in (Hook.INPUT, Hook.POSTROUTING):
            own.append(
                Handler(hook, _SNAT_PRIORITY, partial(_translate_source, _in_order(nat, hook)))
            )
    others = [handler for handler in handlers if not handler.is_nat]
    hooks = {hook.name.lower(): _in_order(own + others, hook) for hook in Hook}
    hooks["input"].append(flows.confirm)
    hooks["postrouting"].append(flows.confirm)
    return hooks


def _in_order(handlers: Sequence[Handler], hook: Hook) -> list[Step]:
    at_hook = [handler for handler in reversed(handlers) if handler.hook is hook]
    return [handler.run for handler in sorted(at_hook, key=lambda handler: handler.priority)]


def _translate_destination(chains: list[Step], packet: Packet) -> None:
    connection = packet.connection
    if connection is None:
        return
    if packet.is_returning:
        if connection.has_snat:
            _rewrite(packet, packet.header[:2] + connection.original[:2], Action.RESTORE)
        return
    if not connection.is_destination_bound:
        for chain in chains:
            chain(packet)
            if connection.is_destination_bound:
                break
        connection.is_destination_bound = True
    if connection.has_dnat and packet.in_interface != LOOPBACK:
        # Noted even if a rule has already written the same address into the packet.
        packet.header = Header(*packet.header[:2], *connection.reply[:2])
        packet.note(Action.DNAT)


def _translate_source(chains: list[Step], packet: Packet) -> None:
    connection = packet.connection
    if connection is None:
        return
    if packet.is_returning:
        if connection.has_dnat:
            _rewrite(packet, connection.original[2:] + packet.header[2:], Action.RESTORE)
        return
    for chain in chains:
        if connection.is_source_bound:
            break
        chain(packet)
    if not connection.is_source_bound:
        packet.host.flows.bind_source(packet, connection, connection.reply.destination)
    if connection.has_snat:
        _rewrite(packet, connection.reply[2:] + packet.header[2:], Action.SNAT)


def _rewrite(packet: Packet, fields: tuple[bytes, int, bytes, int], action: Action) -> None:
    # A packet that loops back passes the NAT hooks twice.
    if fields != packet.header:
        packet.header = Header(*fields)
        packet.note(action)
