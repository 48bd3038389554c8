"""All that any mode writes into a kernel, real or fake, less what depends on its history."""

from collections import defaultdict

from proxy.backends.nftables.pools import holds_pools
from proxy.backends.nftables.sets import TABLE_NAME
from proxy.kernel.nftables.api import TableId
from proxy.kernel.nftables.rules import Compare, Random
from proxy.net import Family
from tests.support import hns, iptables, ipvs

_SLOT_BYTES = 4


def kernel_state(kernel, mode):
    """One entry for each chain, element, server and address, so that a difference is short."""
    return dict(_READERS[mode](kernel))


def differences(found, wanted):
    """The first few entries that differ, each as (found, wanted)."""
    pairs = ((key, (found.get(key, "absent"), wanted.get(key, "absent"))) for key in found | wanted)
    return [(key, pair) for key, pair in pairs if pair[0] != pair[1]][:5]


def _nftables(kernel):
    for family in Family:
        table = kernel.nftables.read(TableId(family, TABLE_NAME))
        if table is None:
            continue
        for name, chain in table.chains.items():
            yield (
                (family, "chain", name),
                _in_any_order(chain) if name.startswith("pin-") else chain,
            )
        yield from (((family, "set", name), spec) for name, spec in table.sets.items())
        for name, elements in table.elements.items():
            held = (
                _in_slot_order(elements) if holds_pools(name) and "hash" not in name else elements
            )
            yield from (((family, name, key), data) for key, data in held.items())


def _in_any_order(chain):
    """Which endpoint with affinity has served longest is history. The odds of each rule are not."""
    odds, actions = [], set()
    for rule in chain.rules:
        first = rule.statements[0]
        is_draw = isinstance(first, Compare) and isinstance(first.operand, Random)
        odds.append(first if is_draw else type(first))
        actions.add(rule.statements[is_draw:])
    return odds, actions


def _in_slot_order(elements):
    """Which endpoint of a pool has which slot is history. Which slots are filled is not."""
    pools = defaultdict(list)
    for key in sorted(elements):
        pools[key[:-_SLOT_BYTES]].append(key)
    return {
        key: endpoint
        for keys in pools.values()
        for key, endpoint in zip(keys, sorted(map(elements.get, keys)), strict=True)
    }


def _iptables(kernel):
    for family in Family:
        for place, rules in iptables.contents(kernel.iptables, family).items():
            yield (family, *place), rules


def _ipvs(kernel):
    yield from _iptables(kernel)
    for virtual in kernel.ipvs.virtual_servers():
        yield virtual, set(kernel.ipvs.real_servers(virtual.listener))
    yield from ((("bound", address), None) for address in ipvs.bound(kernel))
    for name in kernel.ipsets.names():
        yield name, kernel.ipsets.describe(name)
        yield from (((name, entry), None) for entry in kernel.ipsets.entries(name))


_READERS = {
    "nftables": _nftables,
    "iptables": _iptables,
    "ipvs": _ipvs,
    "kernelspace": hns.contents,
}
