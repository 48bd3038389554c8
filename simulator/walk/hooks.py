"""The five netfilter hooks of one family, with conntrack and NAT in their places."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import partial
from typing import TypeAlias

from proxy.kernel.nftables.api import Hook
from proxy.kernel.nftables.rules import CT_STATES
from simulator.model.outcome import Action, Header
from simulator.network.wiring import LOOPBACK
from simulator.walk.engines import Handler
from simulator.walk.flows import Connection
from simulator.walk.packet import INVALID, Packet

Step: TypeAlias = Callable[[Packet], bool | None]

_NEW = CT_STATES["new"]
_ESTABLISHED = CT_STATES["established"]
_CONNTRACK_PRIORITY = -200
_DNAT_PRIORITY = -100
_SNAT_PRIORITY = 100


def arrange(handlers: Iterable[Handler]) -> dict[str, list[Step]]:
    """What runs at each hook, in order, by the hook's name."""
    handlers = list(handlers)
    nat = [handler for handler in handlers if handler.is_nat]
    own = [Handler(hook, _CONNTRACK_PRIORITY, _track) for hook in (Hook.PREROUTING, Hook.OUTPUT)]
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
    hooks["input"].append(_confirm)
    hooks["postrouting"].append(_confirm)
    return hooks


def _in_order(handlers: Sequence[Handler], hook: Hook) -> list[Step]:
    at_hook = [handler for handler in reversed(handlers) if handler.hook is hook]
    return [handler.run for handler in sorted(at_hook, key=lambda handler: handler.priority)]


def _track(packet: Packet) -> None:
    """Conntrack's handler. A packet that comes round again keeps what it has."""
    if packet.ct_state != INVALID:
        return
    header = packet.header
    connection = packet.host.flows.find(packet.branch, packet.protocol, header)
    if connection is None:
        # Linux takes up a connection that it doesn't know, by default.
        if packet.is_opening or packet.is_midstream:
            packet.connection = Connection(packet.protocol, header, header.reversed())
            packet.ct_state = _NEW
        return
    if connection.flow is not None:
        connection = copy(connection)
        connection.flow, connection.is_renewed = None, True
        packet.branch.unanswered += not connection.has_seen_reply
        packet.host.flows.store(packet.branch, connection)
    packet.is_returning = header != connection.original
    if packet.is_returning and not connection.has_seen_reply:
        connection.has_seen_reply = True
        packet.branch.unanswered -= 1
    if connection.has_seen_reply or packet.is_opening:
        packet.connection = connection
        packet.ct_state = _ESTABLISHED if connection.has_seen_reply else _NEW


def _confirm(packet: Packet) -> None:
    """A flow is entered only once its first packet has got past every rule."""
    connection = packet.connection
    if connection is not None and not connection.is_confirmed:
        connection.is_confirmed = True
        packet.branch.unanswered += 1
        packet.host.flows.store(packet.branch, connection)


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
                if not connection.has_dnat:
                    # A host-network endpoint may have the frontend's own address and port.
                    packet.note(Action.DNAT)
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
        packet.snat(connection.reply.destination)
    if connection.has_snat:
        _rewrite(packet, connection.reply[2:] + packet.header[2:], Action.SNAT)


def _rewrite(packet: Packet, fields: tuple[bytes, int, bytes, int], action: Action) -> None:
    # A packet that loops back passes the NAT hooks twice.
    if fields != packet.header:
        packet.header = Header(*fields)
        packet.note(action)
