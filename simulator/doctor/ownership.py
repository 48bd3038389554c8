"""Tells the proxy's rules from other programs', and finds the frontends that they hold."""

import re
from collections.abc import Iterator

from fakes.kernel import FakeKernel
from proxy.backends.chain_keeper import is_proxys
from proxy.backends.nftables.sets import TABLE_NAME
from proxy.kernel.iptables import rules as r
from proxy.kernel.iptables.api import NAT
from proxy.kernel.links.api import IPVS_DEVICE
from proxy.kernel.nftables.api import Table
from proxy.kernel.nftables.rules import DataType, Field, parts_of, type_of
from proxy.net import Family, Transport, family_of
from simulator.doctor.wanted import Spot
from simulator.model.outcome import Site

_TRANSPORTS = {each.value: each for each in Transport}
_USUAL_NODE_PORTS = range(30000, 32768)
_NODE_PORT_CHAINS = ("KUBE-NODEPORTS", "KUBE-SVC-N-")
_CALL = re.compile(r"(?:-[jg]|jump|goto) (KUBE-\S+)")
_COUNTERS = re.compile(r" ?counter packets \d+ bytes \d+")
_PINS = re.compile(r"-m recent|update @(affinity|pins)")
_PERSISTENT = re.compile(r" -p \d")
# Only their names tell a NetworkPolicy's rules from a firewall's.
_POLICY_ENGINES = re.compile(
    r"\bcali-|calico|KUBE-(POD-FW|NWPLCY|ROUTER)|WEAVE-NPC|AZURE-NPM|network-policies|ANTREA"
)


def is_proxy_rule(site: Site) -> bool:
    return site.table in ("ipvs", f"ip {TABLE_NAME}", f"ip6 {TABLE_NAME}") or is_proxys(site.chain)


def is_foreign(site: Site) -> bool:
    """A built-in chain's jump to the proxy's is neither's."""
    call = _CALL.search(site.rule)
    return not is_proxy_rule(site) and not (call and is_proxys(call[1]))


def is_network_policy(site: Site) -> bool:
    """Anyone's rule may name a plugin, as in vxlan.calico, but only Calico's bear its tag."""
    return bool(_POLICY_ENGINES.search(f"{site.table} {site.chain}")) or '"cali:' in site.rule


def pins_clients(site: Site) -> bool:
    pattern = _PERSISTENT if site.table == "ipvs" else _PINS
    return bool(pattern.search(site.rule)) and is_proxy_rule(site)


def quote(site: Site) -> str:
    """Without counters, so that a rule reads the same in every look."""
    return f"`{_COUNTERS.sub('', site.rule).strip()}` (table {site.table}, chain {site.chain})"


def held_spots(kernel: FakeKernel) -> set[Spot]:
    """The frontends for which a proxy, in any mode, has a rule."""
    spots = {*_in_iptables(kernel), *_in_ipvs(kernel)}
    for (family, name), table in kernel.nftables.tables.items():
        if name == TABLE_NAME:
            spots.update(_in_nftables(family, table))
    return spots


def calls_from_others(kernel: FakeKernel) -> Iterator[tuple[Site, str]]:
    """Each rule of another program that uses a proxy's chain or ipset, and that one's name."""
    for (family, name), table in kernel.iptables.tables.items():
        for chain, rules in table.chains.items():
            quotes = kernel.iptables.quotes.get(((family, name), chain), ())
            for rule, text in zip(rules, quotes, strict=False) if not is_proxys(chain) else ():
                used = [each.name for each in rule.matches if isinstance(each, r.InSet)]
                used = [each for each in used if _is_proxy_ipset(each)]
                is_hookup = chain in table.policies and rule.next_chain != "KUBE-MARK-MASQ"
                if rule.next_chain and is_proxys(rule.next_chain) and not is_hookup:
                    used.append(rule.next_chain)
                yield from ((Site(name, chain, text.text), each) for each in used)


def _is_proxy_ipset(name: str) -> bool:
    return bool(re.match(r"KUBE-(6-)?(CLUSTER-IP|EXTERNAL-IP|LOAD-BAL|NODE-PORT|LOOP-BACK)", name))


def _in_nftables(family: Family, table: Table) -> Iterator[Spot]:
    """By the types of their keys, since the two proxies name their maps differently."""
    size = family.address_size
    for name, spec in table.sets.items():
        parts = parts_of(spec.key) if spec.key and spec.data is None else ()
        types = [type_of(part) for part in parts if isinstance(part, Field)]
        if len(types) == len(parts) and types[-2:] == [DataType.PROTOCOL, DataType.PORT]:
            start = size if types[2:] else 0
            for key in table.elements[name]:
                if isinstance(key, bytes) and (protocol := _TRANSPORTS.get(key[start])):
                    port = int.from_bytes(key[start + 4 : start + 6])
                    yield Spot(family, key[:start] or None, protocol, port)


def _in_iptables(kernel: FakeKernel) -> Iterator[Spot]:
    for (family, name), table in kernel.iptables.tables.items():
        for chain, rules in table.chains.items():
            if is_proxys(chain) and not chain.startswith("KUBE-SEP-"):
                has_node_ports = name.startswith(NAT) and chain.startswith(_NODE_PORT_CHAINS)
                spots = (_spot_of(family, rule, has_node_ports) for rule in rules)
                yield from filter(None, spots)


def _spot_of(family: Family, rule: r.Rule, has_node_ports: bool) -> Spot | None:
    address = None
    for match in rule.matches:
        if isinstance(match, r.Destination) and match.cidr.size == 1 and not match.negated:
            address = match.cidr.first
        elif isinstance(match, r.Port) and match.first == match.last:
            protocol = _TRANSPORTS.get(match.protocol)
            if protocol and (has_node_ports or address):
                return Spot(family, None if has_node_ports else address, protocol, match.first)
    return None


def _in_ipvs(kernel: FakeKernel) -> Iterator[Spot]:
    """Other programs have virtual servers too, but not on the proxy's device."""
    if not kernel.ipvs.services or not kernel.links.exists(IPVS_DEVICE):
        return
    bound = {address for family in Family for address in kernel.links.bound(IPVS_DEVICE, family)}
    for each in kernel.ipvs.services:
        if each.address in bound:
            yield Spot(family_of(each.address), each.address, each.protocol, each.port)
        elif each.port in _USUAL_NODE_PORTS and kernel.links.is_local(each.address):
            yield Spot(family_of(each.address), None, each.protocol, each.port)
