"""One of the two clusters that are compared."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from proxy.net import family_of, format_address, parse_address
from proxy.settings import Settings
from simulator.check.engine import findings_of_scope
from simulator.check.finding import Finding
from simulator.check.scope import Scope
from simulator.model.cluster import Cluster
from simulator.model.outcome import Outcome
from simulator.running.simulation import Simulation
from simulator.verify.cases import Case, Cases
from simulator.verify.oracle.catalog import Frontend, Kind
from simulator.verify.oracle.predict import Oracle


class Side:
    def __init__(self, cluster: Cluster, settings: Settings, with_clients: Cluster) -> None:
        self.cluster, self.settings = cluster, settings
        self._scope = scope = Scope(cluster, settings)
        # With --without, that is of the cluster as it was given.
        catalog = None if scope.remainder else scope.catalog
        self.simulation = Simulation(with_clients, settings)
        self._oracle = Oracle(with_clients, settings, catalog=catalog)
        self.catalog = self._oracle.catalog
        self.sites = self.catalog.sites
        self.cases = Cases(with_clients, self.catalog)

    @cached_property
    def findings(self) -> list[Finding]:
        return findings_of_scope(self._scope)

    def can_send(self, case: Case) -> bool:
        family, key = family_of(case.probe.address), case.probe.sender.pod
        pod = self.simulation.cluster.pods.get(key) if key else None
        has_sender = not key or (pod is not None and family in map(family_of, pod.addresses))
        return has_sender and (case.node, family) in self.sites.nodes

    def frontend(self, case: Case) -> Frontend | None:
        probe = case.probe
        if case.target.startswith(Kind.NODE_PORT):
            return self.catalog.node_port(family_of(probe.address), probe.protocol, probe.port)
        spot = probe.address, probe.protocol, probe.port
        return self.catalog.at(*spot) or self.catalog.in_range(*spot)

    def outcomes(self, case: Case) -> list[Outcome]:
        """Under a hash they are all clients', since a walk shows only a made-up client's luck."""
        if not self._oracle.draw(case.probe):
            return self.simulation.trace(case.probe)
        own = format_address(self.simulation.header(case.probe).source)
        return [
            Outcome(
                verdict=ending.verdict,
                probability=share,
                destination=ending.destination,
                source=ending.destination and (ending.source or own),
                masqueraded=ending.source not in (None, own) if ending.destination else None,
            )
            for ending, share in self._oracle.predict(case.probe).items()
        ]

    def shares(self, outcomes: Sequence[Outcome]) -> dict[str, float]:
        """By endpoint's name."""
        shares: dict[str, float] = defaultdict(float)
        for each in outcomes:
            if each.destination:
                shares[self._name(each.destination)] += each.probability
        return shares

    def is_split(self, case: Case) -> bool:
        frontend = self.frontend(case)
        return bool(frontend and frontend.offer.asks.split)

    def endpoints(self, outcomes: Sequence[Outcome]) -> dict[str, str]:
        """Each endpoint by name, with whose address it sees."""
        return {
            self._name(outcome.destination): self._whose(outcome.source)
            for outcome in outcomes
            if outcome.destination and outcome.source
        }

    def _name(self, destination: str) -> str:
        host, _, port = destination.rpartition(":")
        pod = self.sites.pod_by_address.get(parse_address(host.strip("[]")))
        return f"{pod.key}:{port}" if pod else destination

    def _whose(self, source: str) -> str:
        address = parse_address(source)
        is_nodes = address in self.sites.node_by_address or address in self.catalog.addresses
        return "the node's address" if is_nodes else "the client's address"
