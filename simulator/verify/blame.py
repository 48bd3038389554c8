"""Holds dumped nodes against what the Services mean, and names the line that is to blame."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import dropwhile

from msgspec.structs import replace

from fakes.kernel import FakeKernel
from proxy.net import Cidr, format_address, format_host_port, parse_address
from simulator.model.cluster import Pod
from simulator.model.outcome import ASSUMES, Action, Cause, Hop, Outcome, Probe, Sender, Verdict
from simulator.network.fabric import Route
from simulator.running.simulation import Simulation
from simulator.verify.cases import Case, client_key
from simulator.verify.endings import endings_of
from simulator.verify.oracle.catalog import Kind
from simulator.verify.oracle.predict import Ending, Endings
from simulator.verify.oracle.sites import Sites

# Where network plugins masquerade what pods send. Older ones write straight into the base chain.
_PLUGIN_CHAIN = re.compile(
    r"^(FLANNEL|CNI-|cali-|CILIUM|WEAVE|ANTREA|AWS-SNAT|KIND-MASQ|IP-MASQ|postrtg|POSTROUTING$)"
)
_POLICY_CHAIN = re.compile(r"cali-(tw|fw|pi|po)-|KUBE-(POD-FW|NWPLCY)|WEAVE-NPC|AZURE-NPM")
_REPLY_LOST = Ending(Verdict.DROPPED, is_reply_lost=True)


class RealNodes:
    """The allowances that `verify` makes for the nodes that run on dumps."""

    def __init__(self, names: Collection[str], simulation: Simulation, sites: Sites) -> None:
        self._names = names
        self._network = simulation.network
        # In a prediction, a node's gateway stands for whichever address it has towards its pods.
        self._holders = sites.node_by_address | self._network.gateways | self._network.nodes
        for address, node in list(sites.node_by_address.items()):
            # No NodePort answers on a gateway that its node lacks, as under Calico and Cilium.
            if node in names and not self._network.holder_of(address):
                del sites.node_by_address[address]
        clients = {name: simulation.cluster.pods[client_key(name)] for name in self._network.wiring}
        for name in names:
            self._lodge(name, clients.values())
            if any(map(_POLICY_CHAIN.match, _chains(simulation.kernel(name)))):
                note = f"What a network policy's rules drop on {name} is meant to be dropped."
                simulation.cluster.assumptions.append(note)
            # A client that affinity had pinned would seem to lack the other endpoints.
            for pins in simulation.kernel(name).nftables.dynamic.values():
                pins.clear()

    def as_it_arrives(self, probe: Probe, outcome: Outcome) -> Probe:
        """What a plugin masquerades on its way to another node seems to come from its own."""
        holder = self._network.holder_of(probe.address)
        hop = _plugins_masquerade(outcome) if holder else None
        is_on_the_way = hop and hop.node != holder and hop.header.destination == probe.address
        return replace(probe, sender=Sender(node=hop.node)) if hop and is_on_the_way else probe

    def excuse(self, outcome: Outcome, expected: Endings, case: Case) -> Outcome:
        """The ending that was expected, if this one differs only by the network plugin's doing."""
        endpoint = outcome.destination or refused_by_policy(outcome)
        wanted = next(
            (each for each in expected if endpoint and each.destination == endpoint), None
        )
        # Beyond ClusterIPs, an outside client's address is kept on purpose, and must not be lost.
        must_keep_source = case.probe.sender.via and case.target != Kind.CLUSTER_IP
        is_ordinary = _plugins_masquerade(outcome) and not must_keep_source
        if wanted is None:
            # Masquerading also brings back a reply that would have gone astray.
            is_saved = is_ordinary and outcome.destination and _REPLY_LOST in expected
            return _with_reply_lost(outcome) if is_saved else outcome
        holder = self._holder(outcome.source)
        # A real node may masquerade as any of its addresses, such as that of a tunnel.
        is_as_good = holder in self._names and holder == self._holder(wanted.source)
        if is_as_good or is_ordinary or not outcome.destination:
            return replace(
                outcome, verdict=wanted.verdict, destination=endpoint, source=wanted.source
            )
        return outcome

    def _holder(self, source: str | None) -> str | None:
        return self._holders.get(parse_address(source)) if source else None

    def _lodge(self, node: str, clients: Iterable[Pod]) -> None:
        """Each made-up client pod is reached as its node's real pods are, where no route has it."""
        network, wiring = self._network, self._network.wiring[node]
        by_node: dict[tuple[str, int], Route] = {}
        for address, at in network.pods.items():
            if (route := wiring.lookup(address)) and route.interface and route.destination.length:
                by_node.setdefault((at.node, len(address)), route)
        routes = []
        for client, address in ((pod, each) for pod in clients for each in pod.addresses):
            own, host = wiring.lookup(address), Cidr.host(address)
            if own and own.interface and own.destination.length:
                continue
            if route := by_node.get((client.node, len(address))):
                routes.append(replace(route, destination=host))
            elif client.node == node and wiring.routes:
                routes.append(Route(host, network.pod_side(node)))
        wiring.add_routes(routes)


def _chains(kernel: FakeKernel) -> Iterator[str]:
    yield from (name for table in kernel.iptables.tables.values() for name in table.chains)
    yield from (name for table in kernel.nftables.tables.values() for name in table.chains)


def refused_by_policy(outcome: Outcome) -> str | None:
    """The endpoint that the request was translated to before a network policy's rule refused it."""
    last = outcome.hops[-2] if outcome.cause is Cause.RULE else None
    is_refused = outcome.verdict in (Verdict.DROPPED, Verdict.REJECTED)
    if not (is_refused and last and last.site and _POLICY_CHAIN.match(last.site.chain)):
        return None
    return _translated_to(outcome)


def _translated_to(outcome: Outcome) -> str | None:
    translations = (hop.header for hop in outcome.hops if hop.action is Action.DNAT)
    return next((format_host_port(*header[2:]) for header in translations), None)


def _plugins_masquerade(outcome: Outcome) -> Hop | None:
    site = None
    for hop in (each for each in outcome.hops if not each.tunnel):
        site = hop.site or site
        if hop.action is Action.SNAT and site and site.origin and _PLUGIN_CHAIN.search(site.chain):
            return hop
    return None


def _with_reply_lost(outcome: Outcome) -> Outcome:
    hops = tuple(dropwhile(lambda hop: not hop.is_reply, reversed(outcome.hops)))[::-1]
    return replace(outcome, verdict=Verdict.DROPPED, destination=None, source=None, hops=hops)


def blame(node: str, expected: Endings, outcomes: list[Outcome]) -> str:
    endpoints = {each.destination for each in expected}
    for outcome in outcomes:
        if not endings_of([outcome], like=expected).keys() <= expected.keys():
            guesses = (each for each in outcome.caveats if each.startswith(ASSUMES))
            return "; ".join([_blame(outcome, endpoints, node), *guesses])
    missing = endpoints - {outcome.destination for outcome in outcomes}
    # One more reply than expected may have been lost.
    for outcome in outcomes:
        if _translated_to(outcome) in missing - {None}:
            return _blame(outcome, endpoints, node)
    return f"no rule leads to {', '.join(sorted(filter(None, missing))[:6])}" if missing else ""


def _blame(outcome: Outcome, endpoints: Collection[str | None], node: str) -> str:
    hops = outcome.hops
    if outcome.verdict is Verdict.UNKNOWN:
        return outcome.reason
    translation = next((i for i, hop in enumerate(hops) if hop.action is Action.DNAT), None)
    if translation is not None:
        endpoint = format_host_port(*hops[translation].header[2:])
        if endpoint not in endpoints:
            return f"{endpoint} is not an endpoint to use here: {_last_rule(hops[:translation])}"
    is_untranslated = translation is None and any(endpoints)
    missing = f"nothing on {node} translates {format_host_port(*hops[0].header[2:])}"
    if outcome.cause is Cause.RULE:
        # That rule may have come first, or may only have caught what no Service claimed.
        refusal = f"{outcome.reason}: {_last_rule(hops)}"
        return f"{missing} before {refusal}" if is_untranslated else refusal
    if is_untranslated:
        return missing
    masquerade = next((i for i, hop in enumerate(hops) if hop.action is Action.SNAT), None)
    if masquerade is not None and outcome.verdict is Verdict.DELIVERED:
        return f"it is masqueraded: {_last_rule(hops[:masquerade])}"
    return outcome.reason or f"nothing masquerades {format_address(hops[0].header.source)}"


def _last_rule(hops: tuple[Hop, ...]) -> str:
    hop = next((hop for hop in reversed(hops) if hop.site), None)
    if hop is None or hop.site is None:
        return "by no rule"
    return f"{hop.site.origin or hop.node}, chain {hop.site.chain}: {hop.site.rule}"
