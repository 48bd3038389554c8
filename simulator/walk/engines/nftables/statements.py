"""Compiles statements to steps."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from proxy.kernel.nftables.rules import (
    Assign,
    Below,
    Compare,
    DeleteFromSet,
    Dnat,
    Field,
    InSet,
    Masked,
    Masquerade,
    Opaque,
    Random,
    Reject,
    Statement,
    UpdateSet,
    Verdict,
    VerdictMap,
    type_of,
)
from simulator.walk.engines.nftables import foreign
from simulator.walk.engines.nftables.operands import Reader, Unmodelled, reader
from simulator.walk.engines.nftables.sets import MISSING, Sets
from simulator.walk.packet import Packet

# What ends a rule: a verdict, a refusal, or NAT, which is done once the rule has been recorded.
Ending: TypeAlias = Verdict | Callable[[Packet], None]
# False abandons the rule, and True goes on to its next statement.
Step: TypeAlias = Callable[[Packet], bool | Ending]

_HEADER_FIELDS = {
    Field.IP_SADDR: "source",
    Field.IP6_SADDR: "source",
    Field.IP_DADDR: "destination",
    Field.IP6_DADDR: "destination",
    Field.SPORT: "source_port",
    Field.DPORT: "destination_port",
}


def compile_statement(statement: Statement, sets: Sets) -> Step:
    """Raises Unmodelled."""
    match statement:
        case Compare():
            return _comparison(statement, sets)
        case Below(Random(modulus, 0), limit, negated):
            return lambda packet: packet.branch.chance(limit / modulus) is not negated
        case Below(operand, limit, negated):
            read, unpack = reader(operand, sets), type_of(operand).unpack
            return lambda packet: (unpack(read(packet)) < limit) is not negated
        case InSet(key, name, negated) if sets.is_known(name):
            read, lookup = reader(key, sets), sets.lookup(name)
            return lambda packet: (lookup(packet, read(packet)) is MISSING) is negated
        case VerdictMap(key, name) if sets.is_known(name):
            read, lookup = reader(key, sets), sets.lookup(name)
            return lambda packet: (found := lookup(packet, read(packet))) is not MISSING and found
        case Assign(field, value):
            return _assignment(field, reader(value, sets))
        case UpdateSet() | DeleteFromSet() if sets.is_dynamic(statement.set):
            return _set_change(statement, sets)
        case Opaque():
            return _foreign(statement, sets)
    return _ending(statement, sets)


def compile_selection(test: InSet, verdict: Verdict, sets: Sets) -> Step:
    """`key @set verdict`. As in a verdict map, the element's comment says whose packet it is."""
    read, lookup = reader(test.key, sets), sets.lookup(test.set)

    def select(packet: Packet) -> bool | Ending:
        if (found := lookup(packet, read(packet))) is MISSING:
            return False
        return Verdict(verdict.kind, verdict.chain, found) if isinstance(found, str) else verdict

    return select


def _comparison(compare: Compare, sets: Sets) -> Step:
    operand, value, negated = compare.operand, compare.value, compare.negated
    match operand:
        # Every packet meets these tests of flags, so they skip the detour through bytes.
        case Masked(Field.CT_STATE | Field.MARK as field, mask, xor) if len(value) == len(mask):
            bits, flip, wanted = map(field.data_type.unpack, (mask, xor, value))
            if field is Field.MARK:
                return lambda packet: (packet.mark & bits ^ flip == wanted) is not negated
            return lambda packet: (packet.ct_state & bits ^ flip == wanted) is not negated
        # Two branches, where reading the number would make one for each value.
        case Random(modulus, 0) if value == bytes(4):
            return lambda packet: packet.branch.chance(1 / modulus) is not negated
    read = reader(operand, sets)
    return lambda packet: read(packet).startswith(value) is not negated


def _ending(statement: Statement, sets: Sets) -> Step:
    match statement:
        case Verdict():
            return lambda packet: statement
        case Reject():
            return lambda packet: Packet.reject
        case Masquerade(fully_random):
            return lambda _: lambda packet: packet.masquerade(fully_random)
        case Dnat(target, keeps_port=True):
            return _translation(foreign.Translate("", foreign.Nat.DESTINATION, target, None), sets)
        case Dnat(target):
            read = reader(target, sets)
            return lambda packet: _dnat_to(read(packet))
    raise Unmodelled


def _foreign(statement: Opaque, sets: Sets) -> Step:
    match statement:
        case foreign.Never():
            return lambda packet: False
        case foreign.Chance(_, probability):
            return lambda packet: packet.branch.chance(probability)
        case foreign.OnOriginal(_, test):
            return partial(_on_original, compile_statement(test, sets))
        case foreign.InDirection(_, is_returning):
            return lambda packet: bool(packet.connection) and packet.is_returning is is_returning
        case foreign.InHandshake(_, syn, syn_ack, ack):
            return lambda packet: syn_ack if packet.is_reply else syn if packet.is_opening else ack
        case foreign.ReversePath(_, is_strict, exists):
            return lambda packet: packet.has_reverse_path(is_strict) is exists
    return _foreign_with_state(statement, sets)


def _foreign_with_state(statement: Opaque, sets: Sets) -> Step:
    match statement:
        case foreign.WithinLimit(text, is_over):
            return lambda packet: packet.is_within_limit(text) is not is_over
        case foreign.OwnedBy():
            return partial(_is_owned, statement)
        case foreign.Untrack():
            return _untrack
        case foreign.Translate():
            return _translation(statement, sets)
    raise Unmodelled


def _is_owned(test: foreign.OwnedBy, packet: Packet) -> bool:
    if not packet.is_own:
        return False
    is_owned = packet.is_owned_by(test.is_group, range(test.number, test.number + 1))
    if is_owned is None:
        claim = f"the program that sends from {packet.host.name} doesn't fit `{test.text}`"
        return not packet.guess(claim, "")
    return is_owned is not test.negated


def _on_original(test: Step, packet: Packet) -> bool:
    if packet.connection is None:
        return False
    header, packet.header = packet.header, packet.connection.original
    try:
        return bool(test(packet))
    finally:
        packet.header = header


def _untrack(packet: Packet) -> bool:
    packet.untrack()
    return True


def _translation(nat: foreign.Translate, sets: Sets) -> Step:
    read_address = None if nat.address is None else reader(nat.address, sets)
    read_port = None if nat.port is None else reader(nat.port, sets)

    def step(packet: Packet) -> Ending:
        address = read_address(packet) if read_address else None
        port = int.from_bytes(read_port(packet)) if read_port else None
        if nat.kind is foreign.Nat.REDIRECT:
            return lambda packet: packet.redirect(port)
        if nat.kind is foreign.Nat.SOURCE:
            return lambda packet: packet.snat(address or packet.header.source, port)
        return lambda packet: packet.dnat(address or packet.header.destination, port)

    return step


def _dnat_to(target: bytes) -> Ending:
    def translate(packet: Packet) -> None:
        size = len(packet.header.destination)
        packet.dnat(target[:size], int.from_bytes(target[size : size + 2]))

    return translate


def _assignment(field: Field, read: Reader) -> Step:
    write = _writer(field)

    def assign(packet: Packet) -> bool:
        write(packet, read(packet))
        return True

    return assign


def _writer(field: Field) -> Callable[[Packet, bytes], None]:
    def rewrite(packet: Packet, value: bytes) -> None:
        name = _HEADER_FIELDS[field]
        change: dict[str, Any] = {name: int.from_bytes(value[:2]) if "port" in name else value}
        packet.header = packet.header._replace(**change)

    def mark_flow(packet: Packet, value: bytes) -> None:
        if packet.connection is not None:
            packet.connection.mark = int.from_bytes(value, sys.byteorder)

    if field in (Field.MARK, Field.PRIORITY):
        name = field.name.lower()
        return lambda packet, value: setattr(packet, name, int.from_bytes(value, sys.byteorder))
    if field is Field.CT_MARK:
        return mark_flow
    if field in _HEADER_FIELDS:
        return rewrite
    raise Unmodelled


def _set_change(change: UpdateSet | DeleteFromSet, sets: Sets) -> Step:
    read_key = reader(change.key, sets)
    read_data = reader(change.data, sets) if change.data is not None else None

    def step(packet: Packet) -> bool:
        if isinstance(change, DeleteFromSet):
            sets.delete(change.set, packet, read_key(packet))
            return True
        data = read_data(packet) if read_data else None
        return sets.update(change.set, packet, read_key(packet), data, change.timeout_ms)

    return step
