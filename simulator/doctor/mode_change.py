"""The check before a change of mode: the new mode's rules are tried among the node's others."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from proxy.backends import load_mode
from proxy.backends.api import UnsupportedError
from proxy.backends.chain_keeper import is_proxys
from proxy.kernel.api import Kernel
from proxy.net import Address, Cidr, Family, Transport, family_of, format_address, parse_address
from proxy.plan.localhost import relay_address
from proxy.settings import Settings
from simulator.check.finding import Severity
from simulator.doctor.comparison import faults_of
from simulator.doctor.faults import Cause, Fault
from simulator.doctor.look import NODE, Look
from simulator.doctor.ownership import calls_from_others, quote
from simulator.doctor.paths import faults_of_paths
from simulator.doctor.rehearsal import rehearse
from simulator.doctor.running_proxy import RunningProxy
from simulator.doctor.visits import Visitor
from simulator.doctor.wanted import Spot
from simulator.network.fabric import IPIP, VXLAN

_LOCALHOST = parse_address("127.0.0.1")
_LINK_LOCAL = Cidr.parse("169.254.0.0/16")
_LOCALHOST_PACKETS = "iptables_localhost_nodeports_accepted_packets_total"
_PROXY_CHAIN = re.compile(r'"externalSetMarkChain"\s*:\s*"(KUBE-[\w-]+)"')


def faults_of_change(
    look: Look, after: Settings, proxy: RunningProxy, kernel: Kernel, plugin_folder: Path
) -> Iterator[Fault]:
    """`kernel` is the real one, whose flows show which addresses clients use."""
    yield from _unsupported(look, after, kernel)
    if after.mode == "nftables":
        yield from _chains_in_use(look, plugin_folder)
    future = rehearse(look, after)
    yield from _new_drops(look, future)
    for family in look.families:
        yield from _lost_addresses(look, future, family, proxy, kernel)


def _unsupported(look: Look, after: Settings, kernel: Kernel) -> Iterator[Fault]:
    """The other modes' tests of the kernel would write to it, or load modules."""
    try:
        for family in look.families if after.mode == "nftables" else ():
            load_mode(after.mode).check_support(kernel, family, after)
    except UnsupportedError as error:
        yield Fault(Cause("mode-unsupported", str(error), "Upgrade the node's kernel first."))


def _chains_in_use(look: Look, plugin_folder: Path) -> Iterator[Fault]:
    what = "other programs rely on the proxy's iptables chains, which nftables mode doesn't keep"
    remedy = (
        "Have them mark or masquerade with a chain of their own. For portmap, remove "
        "externalSetMarkChain, and restart the pods that have a hostPort."
    )
    cause = Cause("mode-chain-in-use", what, remedy)
    for site, name in calls_from_others(look.dump.kernel):
        yield Fault(cause, example=f"{name} in {quote(site)}")
    for path in sorted(chain(plugin_folder.glob("*.conf*"), plugin_folder.glob("*.json"))):
        with suppress(OSError):
            for name in filter(is_proxys, _PROXY_CHAIN.findall(path.read_text(errors="replace"))):
                yield Fault(cause, example=f"{name} in {path}")


def _new_drops(look: Look, future: Look) -> Iterator[Fault]:
    spots = [each for each in future.wanted.versions if each in look.wanted.versions]
    already = {(each.cause.code, each.spot, each.example) for each in _stopped(look, spots)}
    for fault in _stopped(future, spots):
        if (fault.cause.code, fault.spot, fault.example) in already:
            continue
        cause = fault.cause._replace(what=f"in {future.settings.mode} mode, {fault.cause.what}")
        if cause.code == "firewall-drop":
            cause = Cause("mode-firewall", f"{cause.what} that gets through today", cause.remedy)
            fault = replace(fault, severity=Severity.ERROR)
        yield replace(fault, cause=cause)


def _stopped(look: Look, spots: list[Spot]) -> list[Fault]:
    faults = [each for visit in Visitor(look).visits(spots) for each in faults_of(look, visit)]
    faults += faults_of_paths(look)
    return [each for each in faults if each.cause.code in ("firewall-drop", "rule-not-modelled")]


def _lost_addresses(
    look: Look, future: Look, family: Family, proxy: RunningProxy, kernel: Kernel
) -> Iterator[Fault]:
    spots = [
        spot
        for spot, (*_, want) in future.wanted.versions.items()
        if want and want.port.cluster_pool and spot.address is None and spot.family is family
    ]
    localhost = [_LOCALHOST] if family is Family.IPV4 else []
    for address in (*look.addresses(family), *localhost):
        if not _answers(look, address, spots) or _answers(future, address, spots):
            continue
        used = _node_ports_in_use(look, kernel, family, address)
        if address != _LOCALHOST:
            yield _secondary(look, future, address, used)
        elif not relay_address(family, future.settings):
            yield _localhost(future, proxy, used)


def _answers(look: Look, address: Address, node_ports: list[Spot]) -> bool:
    ways = (next(look.walker.ways(NODE, s.protocol, (address, s.port))) for s in node_ports[:5])
    return any(way.endpoint and not way.ending for way in ways)


def _node_ports_in_use(look: Look, kernel: Kernel, family: Family, address: Address) -> list[int]:
    return sorted(
        {
            port
            for protocol in Transport
            for flow in kernel.conntrack.flows(family, protocol, 0, address)
            if Spot(family, None, protocol, port := flow.original.destination_port)
            in look.wanted.versions
        }
    )


def _secondary(look: Look, future: Look, address: Address, used: list[int]) -> Fault:
    wiring = look.walker.wiring
    interface = next(each.interface for each in wiring.addresses if each.address == address)
    unused = Severity.NOTE if _is_inner(look, address, interface) else Severity.WARNING
    severity = Severity.ERROR if used else unused
    use = f"in use on port {used[0]}" if used else "no flow uses it now"
    what = f"in {future.settings.mode} mode, NodePorts would stop answering on other addresses"
    remedy = "Set nodePortAddresses to the ranges that clients use, or to 0.0.0.0/0 and ::/0."
    example = f"{format_address(address)} on {interface} ({use})"
    return Fault(Cause("mode-secondary-address", what, remedy), severity, example=example)


def _is_inner(look: Look, address: Address, interface: str) -> bool:
    """Whether it is there for pods, containers or a tunnel, and so is known to few clients."""
    link, pod = look.dump.fabric.links.get(interface), look.pod(family_of(address))
    is_tunnel = link is not None and link.kind in (VXLAN, IPIP)
    return is_tunnel or address in _LINK_LOCAL or interface in ("docker0", pod and pod.interface)


def _localhost(future: Look, proxy: RunningProxy, used: list[int]) -> Fault:
    packets = proxy.metric(_LOCALHOST_PACKETS)
    if used:
        severity, evidence = Severity.ERROR, f"port {used[0]} is in use there"
    elif packets:
        severity, evidence = Severity.ERROR, f"the proxy has counted {packets:,.0f} packets there"
    elif packets is None:
        severity, evidence = Severity.WARNING, "no flow uses them now, but nothing counts past use"
    else:
        severity, evidence = Severity.NOTE, "the proxy has counted no packet there"
    what = (
        f"in {future.settings.mode} mode, NodePorts would stop answering on 127.0.0.1; {evidence}"
    )
    remedy = (
        "Move such clients to the node's address. nftables mode can also relay TCP, with localhost "
        "in nodePortAddresses and the feature gate KubeProxyNFTablesLocalhostNodePorts."
    )
    return Fault(Cause("mode-localhost", what, remedy), severity)
