"""The node's settings that break Services whatever the rules: forwarding, bridges and conntrack."""

from collections.abc import Collection, Iterator

from proxy.net import Address, Family, family_of, format_address
from simulator.check.finding import Severity
from simulator.doctor.faults import Cause, Fault
from simulator.doctor.look import Look
from simulator.dumps.dump import Dump
from simulator.network.fabric import BRIDGE, Link
from simulator.network.sysctls import (
    BRIDGE_NETFILTER,
    FORWARDING,
    IPVS_CONNTRACK,
    interface_sysctl,
)

_CONNTRACK_COUNT = "net.netfilter.nf_conntrack_count"
_CONNTRACK_MAX = "net.netfilter.nf_conntrack_max"
# Flows expire all the time, so a table that turns new ones away is seldom seen at its very limit.
_FULL, _NEARLY_FULL = 0.98, 0.85
_TO_KEEP = "and keep it in /etc/sysctl.d"


def faults_without_objects(dump: Dump, families: Collection[Family]) -> Iterator[Fault]:
    for name in map(FORWARDING.__getitem__, families):
        if dump.sysctls.get(name) == 0:
            what = f"{name} is 0, so the node forwards no pod's or outside client's connection"
            yield Fault(Cause("forwarding-off", what, f"Run `sysctl -w {name}=1`, {_TO_KEEP}."))
    count, most = (dump.sysctls.get(name, 0) for name in (_CONNTRACK_COUNT, _CONNTRACK_MAX))
    if most and count >= _NEARLY_FULL * most:
        is_full = count >= _FULL * most
        state = (
            "is full, so new connections are dropped"
            if is_full
            else f"is over {_NEARLY_FULL:.0%} full"
        )
        what = f"the conntrack table {state} ({_CONNTRACK_MAX} is {most:,})"
        remedy = "Raise the proxy's conntrack.maxPerCore, or find what opens so many flows."
        severity = Severity.ERROR if is_full else Severity.WARNING
        yield Fault(Cause("conntrack-full", what, remedy), severity)


def faults_of_settings(look: Look) -> Iterator[Fault]:
    yield from faults_without_objects(look.dump, look.families)
    yield from _interfaces_that_do_not_forward(look)
    if look.settings.mode == "ipvs" and look.dump.sysctls.get(IPVS_CONNTRACK) == 0:
        what = f"{IPVS_CONNTRACK} is 0, so nothing that IPVS forwards is masqueraded"
        yield Fault(Cause("ipvs-conntrack", what, "Restart the proxy, which sets it to 1."))
    for family in look.families:
        for bridge, pods in _pod_bridges(look, family).items():
            yield from _bridge_faults(look, family, look.dump.fabric.links[bridge], pods)


def _interfaces_that_do_not_forward(look: Look) -> Iterator[Fault]:
    """IPv4 asks the interface that a packet came in by."""
    sysctls, family = look.dump.sysctls, Family.IPV4
    if family not in look.families or not sysctls.get(FORWARDING[family]):
        return
    clients = filter(None, (look.pod(family), look.outsider(family)))
    addresses = {each.address for each in look.steady if family_of(each.address) is family}
    used = {each.interface for each in clients} | set(map(look.walker.host.route, addresses))
    what = "forwarding is off on interfaces that Service traffic comes in by"
    cause = Cause("forwarding-off", what, f"Set these sysctls to 1, {_TO_KEEP}.")
    for name in (interface_sysctl(each, "forwarding") for each in used - {"lo"}):
        if sysctls.get(name) == 0:
            yield Fault(cause, example=name)


def _pod_bridges(look: Look, family: Family) -> dict[str, list[Address]]:
    """Each with the endpoints that are behind it."""
    links, route, pod = look.dump.fabric.links, look.walker.host.route, look.pod(family)
    found: dict[str, list[Address]] = {pod.interface: []} if pod else {}
    for address in look.own_pods:
        if family_of(address) is family:
            found.setdefault(route(address), []).append(address)
    return {
        name: pods for name, pods in found.items() if name in links and links[name].kind == BRIDGE
    }


def _bridge_faults(
    look: Look, family: Family, bridge: Link, endpoints: list[Address]
) -> Iterator[Fault]:
    if (
        look.dump.sysctls.get(BRIDGE_NETFILTER[family]) == 0
        and family not in bridge.filtered_families
    ):
        # Masqueraded replies are addressed to the node, and so are routed.
        if not look.settings.masquerade_all:
            yield from _unfiltered(look, family, bridge, endpoints)
    else:
        yield from _without_hairpin(look, bridge, endpoints)


def _unfiltered(
    look: Look, family: Family, bridge: Link, endpoints: list[Address]
) -> Iterator[Fault]:
    fabric, name = look.dump.fabric, BRIDGE_NETFILTER[family]
    ports = {each.name for each in fabric.links.values() if each.master == bridge.name}
    peers = [
        each
        for each in fabric.peers.values()
        if each.interface in ports and family_of(each.address) is family
    ]
    # A pod without a subnet sends even its neighbours' packets through the node.
    on_link = {each.address for each in peers if each.prefix_length < 8 * family.address_size}
    if not ports or (peers and not on_link):
        return
    state, remedy = f"{name} is 0", f"Run `sysctl -w {name}=1`, {_TO_KEEP}."
    if look.dump.lacks_bridge_netfilter:
        state = "the module br_netfilter is not loaded"
        remedy = "Run `modprobe br_netfilter`, and name it in /etc/modules-load.d."
    what = (
        f"{state}, so a reply from one pod of {bridge.name} to another is not translated back, "
        "and their connection through a Service hangs"
    )
    is_sure = not on_link.isdisjoint(endpoints)
    yield Fault(
        Cause("bridge-netfilter", what, remedy), Severity.ERROR if is_sure else Severity.WARNING
    )


def _without_hairpin(look: Look, bridge: Link, endpoints: list[Address]) -> Iterator[Fault]:
    fabric = look.dump.fabric
    what = f"{bridge.name} has ports without hairpin mode, so pods can't call their own Service"
    remedy = (
        "Turn on hairpinMode in the bridge plugin's configuration. For a running pod, "
        "run `bridge link set dev PORT hairpin on`."
    )
    severity = Severity.ERROR
    if bridge.is_promiscuous:
        what += ", unless the kernel is old enough for a promiscuous bridge to make up for it"
        severity = Severity.WARNING
    elif look.settings.mode == "ipvs":
        what += ", unless IPVS's own routing of the request makes up for it"
        severity = Severity.WARNING
    cause = Cause("bridge-hairpin", what, remedy)
    services = {
        each.address: want.service.key for each, want in look.steady.items() if each.is_local
    }
    ports = [each for each in fabric.links.values() if each.master == bridge.name]
    for address in endpoints:
        if peer := fabric.peers.get(address):
            if fabric.links[peer.interface].has_hairpin is False:
                example = f"{format_address(address)} on {peer.interface}"
                yield Fault(cause, severity, services[address], example=example)
        elif ports and not fabric.peers and not any(each.has_hairpin for each in ports):
            yield Fault(cause, severity, services[address], example=format_address(address))
