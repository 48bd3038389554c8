"""The node as it would be in another mode: our rules for that mode, among other programs' own."""

from copy import deepcopy

from msgspec.structs import replace

from fakes.iptables import FakeIptables
from fakes.kernel import FakeKernel
from fakes.nftables import FakeNftables
from fakes.quotes import Quote
from proxy.backends import load_mode
from proxy.backends.chain_keeper import is_proxys
from proxy.backends.nftables.sets import TABLE_NAME
from proxy.cluster.objects import Changes, Key
from proxy.kernel.iptables.api import Table
from proxy.kernel.iptables.rules import Rule
from proxy.kernel.iptables.writer import format_rule
from proxy.kernel.links.api import IPVS_DEVICE
from proxy.settings import Settings
from simulator.doctor.look import Look
from simulator.doctor.wanted import Wanted

_SERVICES_OF_A_SHAPE = 20


def rehearse(look: Look, after: Settings) -> Look:
    """With only some Services of each shape."""
    wanted = Wanted(_sample(look.wanted), look.wanted.node, after)
    kernel, mode, sysctls = FakeKernel(), load_mode(after.mode), dict(look.dump.sysctls)
    kernel.ipsets = deepcopy(look.dump.kernel.ipsets)
    for each in look.walker.wiring.addresses:
        kernel.links.add_interface(each.interface, [each.address])
    for family, plan in wanted.plans.items():
        sysctls |= mode.sysctls(kernel, plan, after)
        mode.create(kernel, family, after).reconcile(plan)
    _add_other_tables(look.dump.kernel.nftables, kernel.nftables)
    _add_other_chains(look.dump.kernel.iptables, kernel.iptables)
    addresses = [each for each in look.dump.addresses if each.interface != IPVS_DEVICE]
    dump = replace(look.dump, kernel=kernel, addresses=addresses, sysctls=sysctls)
    return Look(dump, look.node, wanted, look.other_node)


def _sample(wanted: Wanted) -> Changes:
    shapes: dict[object, dict[Key, None]] = {}
    for spot, (*_, want) in wanted.versions.items():
        if want:
            has_local = any(each.is_local for each in want.port.cluster_pool)
            shape = spot.family, spot.protocol, want.frontend.kind, want.frontend.routes, has_local
            if len(keys := shapes.setdefault(shape, {})) < _SERVICES_OF_A_SHAPE:
                keys[want.service.key] = None
    chosen = [key for keys in shapes.values() for key in keys]
    return Changes(
        {key: wanted.services[key] for key in chosen},
        {name: each for key in chosen for name, each in wanted.slices[key].items()},
    )


def _add_other_tables(now: FakeNftables, future: FakeNftables) -> None:
    for table_id, table in now.tables.items():
        if table_id.name != TABLE_NAME:
            future.tables[table_id] = table
            future.quotes |= {(table_id, name): now.quotes[table_id, name] for name in table.chains}


def _add_other_chains(now: FakeIptables, future: FakeIptables) -> None:
    """The proxy's old chains are left empty, and its new jumps come first."""
    for table_id, table in now.tables.items():
        merged = future.tables.setdefault(table_id, Table({}, {}))
        merged.policies |= table.policies
        for name, rules in table.chains.items():
            ours, is_built_in = merged.chains.setdefault(name, ()), name in table.policies
            if is_built_in or not (is_proxys(name) or ours):
                kept = [
                    (rule, text)
                    for rule, text in zip(rules, now.quotes[table_id, name], strict=True)
                    if not (is_built_in and is_proxys(rule.next_chain or ""))
                ]
                merged.chains[name] = (*ours, *(rule for rule, _ in kept))
                future.quotes[table_id, name] = [*map(_quoted, ours), *(text for _, text in kept)]


def _quoted(rule: Rule) -> Quote:
    return Quote(format_rule(rule), "")
