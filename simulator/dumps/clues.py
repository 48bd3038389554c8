"""What kube-proxy's rules give away about its settings and its node."""

import re
from collections.abc import Iterator
from contextlib import suppress

from proxy.kernel.ipset.api import SetType
from proxy.kernel.iptables import rules as r
from proxy.kernel.iptables.api import FILTER, NAT, Rules
from proxy.kernel.links.api import IPVS_DEVICE
from proxy.kernel.nftables.api import Table as NftTable
from proxy.net import Address, Cidr, Family, family_of
from simulator.dumps.dump import Dump
from simulator.inputs.wording import some_of

PROXY_TABLE = "kube-proxy"
# Where a name differs, upstream's comes first and ours second.
_NODE_PORT_ADDRESSES = ("nodeport-ips", "node-port-addresses")
_BOUND_ADDRESSES = ("IPVS-IPS", "BOUND")
_NFT_POD_RANGE = re.compile(r"saddr != (\S+/\d+) jump mark-for-masq|saddr (\S+/\d+) goto pick-")
_MASQUERADING_CHAINS = ("KUBE-SVC-", "KUBE-SVL-", "KUBE-SERVICES")
_HOST_ONLY = (Cidr.parse("169.254.0.0/16"), Cidr.parse("172.17.0.0/16"))
_MARK_FOR_MASQUERADE = r.Jump("KUBE-MARK-MASQ")
# Both of the modes that use iptables have these, by table.
_PROXY_CHAINS = {NAT: "KUBE-SERVICES", FILTER: "KUBE-FORWARD"}
_LOSSES = {NAT: "Nothing is translated or masqueraded", FILTER: "Nothing is rejected or dropped"}
_SAVE_PROGRAMS = {Family.IPV4: "iptables-save", Family.IPV6: "ip6tables-save"}


def proxy_modes(dump: Dump) -> list[str]:
    """The modes whose rules are there."""
    kernel = dump.kernel
    has_chains = any("KUBE-SERVICES" in chains for _, chains in _chains(dump, NAT))
    has_chains |= any("KUBE-SERVICES" in table.chains for table in kernel.nftables.tables.values())
    has_tables = any(_proxy_tables(dump))
    uses_ipsets = any(name.startswith("KUBE-") for name in _wanted_ipsets(dump, "KUBE-SERVICES"))
    for family, kind in _missing_tables(dump):
        if kind == NAT:
            # Of the two modes, only iptables has this chain in its filter table too.
            is_iptables = "KUBE-SERVICES" in _chain_names(dump, family, FILTER)
            has_chains |= is_iptables
            uses_ipsets |= not is_iptables
    # Other programs have virtual servers too, so beside another mode's rules they prove nothing.
    is_ipvs = uses_ipsets or (
        bool(kernel.ipvs.services) and not has_tables and not _has_service_chains(dump)
    )
    signs = {"nftables": has_tables, "ipvs": is_ipvs, "iptables": has_chains and not is_ipvs}
    return [mode for mode, is_there in signs.items() if is_there]


def is_upstreams(dump: Dump) -> bool:
    """Whether its nftables rules are kube-proxy's own. The other modes' rules don't tell."""
    return any("service-ips" in table.sets for table in _proxy_tables(dump))


def gaps(dump: Dump, mode: str) -> Iterator[str]:
    """A sentence for each sign that part of the node's state was left out."""
    modes, kernel, files = proxy_modes(dump), dump.kernel, some_of(dump.files)
    if not modes:
        yield f"The dump in {files} is whole, though it has no proxy's rules."
    elif modes != [mode]:
        found = f"rules of {' and '.join(modes)} mode"
        yield f"The dump in {files} is whole, though it has {found}, and the mode is {mode}."
    if "ipvs" in modes and not kernel.ipvs.services:
        yield f"There is no virtual server, since {files} has none (add ipvsadm-save -n)."
    if "ipvs" in modes and _lacks_bound_addresses(dump):
        yield (
            f"IPVS sees no packet for a Service's address, since {files} shows none on "
            f"{IPVS_DEVICE} (give all of `ip address`)."
        )
    if _lacks_ports(dump):
        yield f"No rule of {files} asks for a port, though its iptables is too old to list them."
    missing_tables = _missing_tables(dump)
    for family, kind in missing_tables:
        yield (
            f"{_LOSSES[kind]} by iptables in {family}, since {files} has no {kind} table "
            f"(use {_SAVE_PROGRAMS[family]} without -t)."
        )
    if "ipvs" in modes and not missing_tables and not any(_chains(dump, NAT)):
        yield f"Nothing is masqueraded or filtered by iptables in {files} (add iptables-save)."


def missing_sets(dump: Dump) -> Iterator[str]:
    if missing := sorted(_wanted_ipsets(dump) - set(dump.kernel.ipsets.names())):
        yield f"What these ipsets hold is unknown (add ipset save): {some_of(missing)}."


def shows_masquerading(dump: Dump) -> bool:
    """Whether the rules that would name the cluster CIDR are there, in a form that is read."""
    has_chains = any(_PROXY_CHAINS[NAT] in chains for _, chains in _chains(dump, NAT))
    return has_chains or any(_proxy_tables(dump))


def cluster_cidrs(dump: Dump) -> tuple[Cidr, ...]:
    """For each family, the sources that a ClusterIP doesn't masquerade."""
    found = (next(_pod_ranges(dump, family), None) for family in Family)
    return tuple(filter(None, found))


def node_port_addresses(dump: Dump) -> list[Address]:
    addresses = [
        key
        for table in _proxy_tables(dump)
        for name in _NODE_PORT_ADDRESSES
        for key in table.elements.get(name, ())
        if isinstance(key, bytes) and len(key) in (4, 16)
    ]
    if bound := _bound_addresses(dump):
        addresses += [
            each.address for each in dump.kernel.ipvs.services if each.address not in bound
        ]
    # The first stands for the node, so those of its pods' and containers' bridges go last.
    inner = (*cluster_cidrs(dump), *_HOST_ONLY)
    return sorted(dict.fromkeys(addresses), key=lambda ip: any(ip in cidr for cidr in inner))


def routes_localnet(dump: Dump) -> bool:
    """iptables mode guards loopback when it lets NodePorts answer there, as it does by default."""
    filters = _chain_names(dump, Family.IPV4, FILTER)
    may_be_guarded = "KUBE-FIREWALL" in filters or (Family.IPV4, FILTER) in _missing_tables(dump)
    return may_be_guarded and "iptables" in proxy_modes(dump)


def _missing_tables(dump: Dump) -> list[tuple[Family, str]]:
    """The proxy writes to both nat and filter, so its chains in one call for the other."""
    return [
        (family, wanted)
        for family in Family
        for given, wanted in ((NAT, FILTER), (FILTER, NAT))
        if _PROXY_CHAINS[given] in _chain_names(dump, family, given)
        and not _chain_names(dump, family, wanted)
    ]


def _chain_names(dump: Dump, family: Family, kind: str) -> set[str]:
    """Those of one of iptables' tables, whether iptables-save or nft listed it."""
    saved = (chains for its_family, chains in _chains(dump, kind) if its_family is family)
    tables = dump.kernel.nftables.tables.items()
    listed = (table.chains for table_id, table in tables if table_id == (family, kind))
    return set[str]().union(*saved, *listed)


def _lacks_ports(dump: Dump) -> bool:
    """An old iptables-nft silently leaves out the ports of rules that a newer one wrote."""
    rules = (rule for _, chains in _chains(dump, NAT) for rule in chains.get("KUBE-SERVICES", ()))
    first = next((rule for rule in rules if rule.comment.endswith(" cluster IP")), None)
    return first is not None and not any(isinstance(each, r.Port) for each in first.matches)


def _lacks_bound_addresses(dump: Dump) -> bool:
    """Whether `ip address` is there, without IPVS's device in a family that IPVS serves."""
    bound = {family_of(each.address) for each in dump.addresses if each.interface == IPVS_DEVICE}
    served = {family_of(each.address) for each in dump.kernel.ipvs.services}
    return bool(dump.addresses and served - bound)


def _bound_addresses(dump: Dump) -> set[Address]:
    """The Service addresses that IPVS mode has given to the node, if its ipsets tell."""
    ipsets = dump.kernel.ipsets
    return {
        entry.address
        for name in ipsets.names()
        if name.endswith(_BOUND_ADDRESSES) and ipsets.describe(name).type is SetType.IP
        for entry in ipsets.entries(name)
        if entry.address
    }


def _proxy_tables(dump: Dump) -> Iterator[NftTable]:
    tables = dump.kernel.nftables.tables
    return (table for table_id, table in tables.items() if table_id.name == PROXY_TABLE)


def _chains(dump: Dump, kind: str) -> Iterator[tuple[Family, dict[str, Rules]]]:
    tables = dump.kernel.iptables.tables.items()
    return ((family, table.chains) for (family, name), table in tables if name.startswith(kind))


def _has_service_chains(dump: Dump) -> bool:
    return any(name.startswith("KUBE-SVC-") for _, chains in _chains(dump, NAT) for name in chains)


def _wanted_ipsets(dump: Dump, chain: str | None = None) -> set[str]:
    """Those that the rules of one chain, or of all, look into."""
    return {
        match.name
        for _, chains in _chains(dump, "")
        for rules in ([chains.get(chain, ())] if chain else chains.values())
        for rule in rules
        for match in rule.matches
        if isinstance(match, r.InSet)
    }


def _pod_ranges(dump: Dump, family: Family) -> Iterator[Cidr]:
    for (table, _), quotes in dump.kernel.nftables.quotes.items():
        for quote in quotes if table == (family, PROXY_TABLE) else ():
            if found := _NFT_POD_RANGE.search(quote.text):
                with suppress(ValueError):
                    yield Cidr.parse(found[1] or found[2])
    for its_family, chains in _chains(dump, NAT):
        for name, rules in chains.items():
            if its_family is family and name.startswith(_MASQUERADING_CHAINS):
                yield from _spared(rules)


def _spared(rules: Rules) -> Iterator[Cidr]:
    for rule in rules:
        for match in rule.matches if rule.target == _MARK_FOR_MASQUERADE else ():
            if isinstance(match, r.Source) and match.negated:
                yield match.cidr
