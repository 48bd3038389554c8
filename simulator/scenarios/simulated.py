"""The simulator as a test bed."""

from collections import Counter
from collections.abc import Sequence

from proxy.net import Transport
from simulator.model.cluster import Cluster
from simulator.model.outcome import Outcome, Probe
from simulator.running.simulation import Simulation
from simulator.scenarios.runner import Result, run_scenario
from simulator.scenarios.script import ProxyOptions, Scenario
from simulator.views.explain import explained


class SimulatedBed:
    def __init__(self, scenario: Scenario, mode: str, seed: int = 0) -> None:
        settings, is_enforced = scenario.options.settings(mode), scenario.network_policy
        self.simulation = Simulation(scenario.cluster, settings, seed, network_policy=is_enforced)
        self._established: set[Probe] = set()
        # Start every proxy now, so that it meets later changes as changes.
        for node in scenario.cluster.nodes:
            self.simulation.kernel(node)

    def update(self, cluster: Cluster) -> None:
        self.simulation.update(cluster)

    def restart_proxies(self, options: ProxyOptions) -> None:
        simulation = self.simulation
        simulation.fleet.settings = options.settings(simulation.settings.mode)
        for node in simulation.cluster.nodes:
            simulation.restart_proxy(node)

    def wait(self, seconds: float) -> None:
        self.simulation.wait(seconds)

    def send(self, probe: Probe) -> Outcome:
        if probe in self._established:
            self._established.remove(probe)
            outcome = self.simulation.send_more(probe)
        else:
            outcomes = self.simulation.send(probe)
            outcome = self.simulation.sent or outcomes[0]
        if probe.sender.port and probe.protocol is Transport.TCP and outcome.destination:
            self._established.add(probe)
        return explained(self.simulation, probe, outcome)

    def weigh(self, probe: Probe) -> tuple[list[Outcome], None]:
        return self.simulation.trace(probe), None

    def counts(self) -> Counter[tuple[str, ...]]:
        return self.simulation.connection_counts()

    def explore(self, probes: Sequence[tuple[Probe, int]]) -> list[list[Outcome]]:
        return [
            [explained(self.simulation, probe, each) for each in self.simulation.trace(probe)]
            for probe, _ in probes
        ]


def simulate(scenario: Scenario, mode: str) -> list[Result]:
    return run_scenario(scenario, mode, SimulatedBed(scenario, mode))
