"""Takes over the pins of version 0.1.0, which kept those of all Services in one map.

That map's keys are a client and a Service port's id, and its values are tokens, which another map
turns into endpoints. Until the switch, the old rules go on pinning clients. So a temporary chain
first makes each of those pins in the new sets too, and only then is the map copied.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from proxy.backends.nftables import affinity
from proxy.backends.nftables.difference import difference
from proxy.backends.nftables.sets import frontend_key
from proxy.kernel.nftables.api import (
    AddExpiring,
    Attachment,
    Chain,
    Hook,
    Nftables,
    Table,
    TableId,
)
from proxy.kernel.nftables.rules import Compare, DataType, Field, InSet, Rule, UpdateSet, jump, rule
from proxy.net import Address, Family
from proxy.plan.model import Plan

OLD_PINS = "sticky-pins"
_OLD_IDS = ("frontend-sticky-ids", "node-port-sticky-ids")
_OLD_TARGETS = "sticky-targets"
_OLD_IDS_IN_USE = "sticky-ids"
_RECORD = "record-inherited-pins"
_JUST_AFTER_DNAT = -99
_ID_SIZE = 4
# Few enough for the socket buffer that a user namespace allows.
_PINS_PER_COMMIT = 2000


class _Heir(NamedTuple):
    """Where the pins to one endpoint of one Service port go."""

    old_id: bytes
    token: bytes
    pins: affinity.Pins
    timeout_ms: int
    address: Address
    port: int


def inherit_pins(nftables: Nftables, table: TableId, found: Table, plan: Plan) -> Table:
    """Returns the table as it then is: the old rules still serve, and the new sets are filled."""
    heirs = list(_heirs(found, plan))
    if not heirs:
        return found
    recording = Table(
        found.chains | _recorder(heirs, table.family),
        found.sets | {each.pins.name: each.pins.spec(table.family) for each in heirs},
        found.elements,
    )
    nftables.commit(table, difference(found, recording))
    for operation in _copies(nftables, table, heirs):
        nftables.commit(table, [operation])
    return recording


def _heirs(found: Table, plan: Plan) -> Iterator[_Heir]:
    ids = {key: held for name in _OLD_IDS for key, held in found.elements.get(name, {}).items()}
    owners = {
        ids.get(frontend_key(frontend, port.protocol)): (service, port)
        for service in plan.services.values()
        if service.affinity_seconds
        for port in service.ports
        for frontend in port.frontends
    }
    size = plan.node.family.address_size
    for key, target in found.elements.get(_OLD_TARGETS, {}).items():
        if isinstance(key, bytes) and isinstance(target, bytes) and key[:_ID_SIZE] in owners:
            service, port = owners[key[:_ID_SIZE]]
            yield _Heir(
                key[:_ID_SIZE],
                key[_ID_SIZE : _ID_SIZE + size],
                affinity.pins_of(affinity.name_of(service, port)),
                service.affinity_seconds * 1000,
                target[:size],
                int.from_bytes(target[size : size + 2]),
            )


def _recorder(heirs: list[_Heir], family: Family) -> dict[str, Chain]:
    """Just after DNAT, the old rules have left the Service port's id in the packet's priority."""

    def record(heir: _Heir) -> Rule:
        pin = affinity.pin_key(family, heir.address, heir.port)
        return rule(
            Compare(Field.PRIORITY, heir.old_id),
            Compare(Field.daddr(family), heir.address),
            Compare(Field.DPORT, heir.port.to_bytes(2)),
            UpdateSet(heir.pins.name, pin, timeout_ms=heir.timeout_ms),
        )

    divert = (rule(InSet(Field.PRIORITY, _OLD_IDS_IN_USE), jump(_RECORD)),)
    return {_RECORD: Chain(tuple(map(record, heirs)))} | {
        f"{_RECORD}-{hook.name.lower()}": Chain(
            divert, Attachment("filter", hook, _JUST_AFTER_DNAT)
        )
        for hook in (Hook.PREROUTING, Hook.OUTPUT)
    }


def _copies(nftables: Nftables, table: TableId, heirs: list[_Heir]) -> Iterator[AddExpiring]:
    # Twice, since pins that come and go during one reading may make it skip others.
    old_pins = nftables.read_expiring(table, OLD_PINS) | nftables.read_expiring(table, OLD_PINS)
    by_token = {(each.old_id, each.token): each for each in heirs}
    copies = defaultdict(list)
    for key, (token, ms_left, _) in old_pins.items():
        if heir := by_token.get((key[-_ID_SIZE:], token or b"")):
            tag = DataType.INTEGER.pack(affinity.endpoint_tag(heir.address, heir.port))
            copies[heir.pins.name, heir.timeout_ms].append((key[:-_ID_SIZE] + tag, ms_left))
    for (name, timeout_ms), pins in copies.items():
        for start in range(0, len(pins), _PINS_PER_COMMIT):
            yield AddExpiring(name, timeout_ms, dict(pins[start : start + _PINS_PER_COMMIT]))
