"""The chains that a plan needs, and which of them a change of plan touches."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias, TypeVar

from proxy.backends.iptables.keys import port_key
from proxy.backends.iptables.service import MARK_FOR_MASQUERADE, Rendering
from proxy.backends.iptables.skeleton import Abilities, Lookup, tree_specs
from proxy.backends.iptables.tree import Tree
from proxy.cluster.objects import Key
from proxy.kernel.iptables import rules as r
from proxy.kernel.iptables.api import FILTER, NAT, Rules
from proxy.net import Address, Cidr, Transport
from proxy.plan.model import NodePlan, Plan, ServicePlan

T = TypeVar("T")
# By name or key. None is a deletion.
Edits: TypeAlias = dict[str, Rules | None]


class Contents:
    def __init__(self, node: NodePlan, abilities: Abilities) -> None:
        self.node = node
        self._abilities = abilities
        self._trees = {lookup: Tree(spec) for lookup, spec in tree_specs(node).items()}
        # Rendering a Service's old plan again costs less than keeping its rules would.
        self._services: dict[Key, ServicePlan] = {}
        self._endpoints: Counter[Address] = Counter()
        self._health_ports: Counter[int] = Counter()

    def change(self, plan: Plan, changed: Iterable[Key]) -> list[tuple[str, Edits]]:
        """Take in these Services, and return the transactions to make: a table and its chains."""
        old, new = Rendering(self.node, self._abilities), Rendering(self.node, self._abilities)
        for key in dict.fromkeys(changed):
            if service := self._services.pop(key, None):
                old.add(service)
            if service := plan.services.get(key):
                self._services[key] = service
                new.add(service)
        entries = {lookup: _edits(old.entries[lookup], new.entries[lookup]) for lookup in Lookup}
        entries[Lookup.HAIRPIN] = _recount(self._endpoints, old.endpoints, new.endpoints, _hairpin)
        entries[Lookup.HEALTH_CHECKS] = _recount(
            self._health_ports, old.health_ports, new.health_ports, _health_check
        )
        # A refusal doesn't touch a translated packet. So refusals come before nat changes and go
        # after it, and no packet slips out with neither.
        added = {lookup: _only(entries[lookup], deletions=False) for lookup in Lookup}
        removed = {lookup: _only(entries[lookup], deletions=True) for lookup in Lookup}
        nat, guards = (_edits(old.chains[table], new.chains[table]) for table in (NAT, FILTER))
        return [
            (FILTER, _only(guards, deletions=False) | self._change_trees(FILTER, added)),
            (NAT, nat | self._change_trees(NAT, entries)),
            (FILTER, _only(guards, deletions=True) | self._change_trees(FILTER, removed)),
        ]

    def _change_trees(self, table: str, entries: Mapping[Lookup, Edits]) -> Edits:
        chains: Edits = {}
        for lookup, tree in self._trees.items():
            if tree.spec.table == table:
                chains |= tree.change(entries[lookup])
        return chains


def _only(edits: Edits, deletions: bool) -> Edits:
    return {key: rules for key, rules in edits.items() if (rules is None) == deletions}


def _edits(old: Mapping[str, Rules], new: Mapping[str, Rules]) -> Edits:
    edits: Edits = {name: rules for name, rules in new.items() if old.get(name) != rules}
    return edits | {name: None for name in old if name not in new}


def _recount(
    users: Counter[T], lost: Counter[T], gained: Counter[T], entry: Callable[[T], tuple[str, Rules]]
) -> Edits:
    """An entry comes with its first user, and goes with its last."""
    edits: Edits = dict(entry(item) for item in gained if item not in users)
    users.update(gained)
    users.subtract(lost)
    for item in lost:
        if not users[item]:
            del users[item]
            edits[entry(item)[0]] = None
    return edits


def _hairpin(address: Address) -> tuple[str, Rules]:
    """An endpoint that reached itself would answer without passing the node's NAT."""
    host = Cidr.host(address)
    return address.hex(), (r.Rule((r.Source(host), r.Destination(host)), MARK_FOR_MASQUERADE),)


def _health_check(port: int) -> tuple[str, Rules]:
    tcp = Transport.TCP
    matches = (r.IpProtocol(tcp), r.Port(tcp, port, port), r.Comment("health check node port"))
    return port_key(None, tcp, port), (r.Rule(matches, r.Verdict.ACCEPT),)
