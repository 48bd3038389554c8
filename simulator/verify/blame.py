"""Holds dumped nodes against what the Services mean, and names the line that is to blame."""

from collections.abc import Collection

from msgspec.structs import replace

from proxy.net import Address, format_address, format_host_port, parse_address
from simulator.model.outcome import Action, Cause, Hop, Outcome, Verdict
from simulator.running.simulation import Simulation
from simulator.verify.cases import client_key
from simulator.verify.endings import endings_of
from simulator.verify.oracle.predict import Endings
from simulator.verify.oracle.sites import Sites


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
        for name in names:
            self._lodge(name, simulation.cluster.pods[client_key(name)].addresses)
            # A client that affinity had pinned would seem to lack the other endpoints.
            for pins in simulation.kernel(name).nftables.dynamic.values():
                pins.clear()

    def excuse(self, outcome: Outcome, expected: Endings) -> Outcome:
        """A real node may masquerade as any of its addresses, such as that of a tunnel."""
        sources = (each.source for each in expected if each.destination == outcome.destination)
        wanted, holder = next(sources, None), self._holder(outcome.source)
        is_as_good = holder in self._names and holder == self._holder(wanted)
        return replace(outcome, source=wanted) if is_as_good else outcome

    def _holder(self, source: str | None) -> str | None:
        return self._holders.get(parse_address(source)) if source else None

    def _lodge(self, node: str, client: Collection[Address]) -> None:
        """The made-up client pod stands behind an interface that real pods use."""
        network, wiring = self._network, self._network.wiring[node]
        pods = (address for address, at in network.pods.items() if at.node == node)
        usual = next(filter(None, map(wiring.pod_interface, pods)), network.pod_interface)
        for address in client if wiring.routes else ():
            wiring.add_neighbour(wiring.pod_interface(address) or usual, address)


def blame(node: str, expected: Endings, outcomes: list[Outcome]) -> str:
    endpoints = {each.destination for each in expected}
    for outcome in outcomes:
        if not endings_of([outcome], like=expected).keys() <= expected.keys():
            return _blame(outcome, endpoints, node)
    missing = endpoints - {outcome.destination for outcome in outcomes}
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
