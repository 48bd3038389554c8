"""Holds dumped nodes against what the Services mean, and names the line that is to blame."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from proxy.net import format_address, format_host_port, parse_address
from proxy.settings import Settings
from simulator.dumps.dump import Dump
from simulator.dumps.host import DumpedHost
from simulator.dumps.simulation import DumpedSimulation
from simulator.model.cluster import Cluster
from simulator.model.outcome import Action, Cause, Hop, Outcome, Verdict
from simulator.verify.cases import Case, client_key
from simulator.verify.endings import endings_of
from simulator.verify.oracle.predict import Endings, Oracle
from simulator.verify.verifier import Verifier


class DumpVerifier(Verifier):
    """Unless others are named, it checks the dumped nodes."""

    simulation: DumpedSimulation

    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        dumps: Mapping[str, Dump],
        nodes: Collection[str] = (),
    ) -> None:
        self._dumps = dumps
        super().__init__(cluster, settings, nodes or list(dumps))

    def _simulate(self, cluster: Cluster, settings: Settings) -> DumpedSimulation:
        simulation = DumpedSimulation(cluster, settings, self._dumps)
        for host in simulation.dumped.values():
            _lodge_client(host, simulation)
            # A client that affinity had pinned would seem to lack the other endpoints.
            for pins in host.kernel.nftables.dynamic.values():
                pins.clear()
        return simulation

    def _make_oracle(self, cluster: Cluster, settings: Settings) -> Oracle:
        """No NodePort answers on a gateway that its node lacks, and a pod may have the address."""
        oracle = super()._make_oracle(cluster, settings)
        for address in self.simulation.absent_gateways:
            oracle.catalog.sites.node_by_address.pop(address, None)
        return oracle

    def _trace(self, case: Case, expected: Endings) -> list[Outcome]:
        """A real node may masquerade as any of its addresses, such as that of a tunnel."""
        by_destination = {each.destination: each.source for each in expected if each.source}
        outcomes = []
        for outcome in super()._trace(case, expected):
            wanted = by_destination.get(outcome.destination)
            owner = self._owner(outcome.source)
            is_as_good = owner in self._dumps and owner == self._owner(wanted)
            outcomes.append(replace(outcome, source=wanted) if is_as_good else outcome)
        return outcomes

    def _owner(self, source: str | None) -> str | None:
        network, address = self.simulation.network, parse_address(source) if source else b""
        # An absent gateway still stands, in a prediction, for the node's address towards its pods.
        owners = network.nodes, network.gateways, self.simulation.absent_gateways
        return next((each[address] for each in owners if address in each), None)

    def _why(self, case: Case, expected: Endings, outcomes: list[Outcome]) -> str:
        endpoints = {each.destination for each in expected}
        for outcome in outcomes:
            if not endings_of([outcome], like=expected).keys() <= expected.keys():
                return _blame(outcome, endpoints, case.node)
        missing = endpoints - {outcome.destination for outcome in outcomes}
        return f"no rule leads to {', '.join(sorted(filter(None, missing))[:6])}" if missing else ""


def _lodge_client(host: DumpedHost, simulation: DumpedSimulation) -> None:
    """The made-up client pod stands behind an interface that real pods use."""
    pods = (address for address, at in simulation.network.pods.items() if at.node == host.name)
    usual = next(
        filter(None, map(host.routing.pod_interface, pods)), simulation.network.pod_interface
    )
    for address in simulation.cluster.pods[client_key(host.name)].addresses:
        host.guests[address] = host.routing.pod_interface(address) or usual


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
