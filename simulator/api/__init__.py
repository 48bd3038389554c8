"""Assertions for users' own test suites. Import them from `simulator`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from proxy.config.command_line import parse_command_line
from proxy.config.errors import ConfigError
from proxy.config.rule_flags import settings_from_flags
from proxy.net import Family, family_of, format_host_port
from proxy.settings import Settings
from simulator.inputs import load_cluster
from simulator.model.cluster import InputError
from simulator.model.outcome import Outcome, Probe, Verdict
from simulator.policy.reading import require_valid_policies
from simulator.resolve.names import find
from simulator.resolve.resolver import Resolver
from simulator.resolve.zone import DEFAULT_DOMAIN
from simulator.running.cluster_cidr import with_default_cidr
from simulator.running.simulation import Simulation
from simulator.scenarios.checks import expectation_of
from simulator.scenarios.format import Expect, as_list
from simulator.scenarios.loader import load_scenario
from simulator.verify.output import as_text
from simulator.verify.scenarios import scenario_suite
from simulator.verify.verifier import Verifier
from simulator.views.explain import explained
from simulator.views.windows import windows_notes

if TYPE_CHECKING:
    from simulator.views.exchange import Exchange


class SimulatedCluster:
    """Manifests, completed as the commands do it. No call changes it, so tests can share one."""

    def __init__(
        self,
        *paths: str | Path,
        mode: str | None = None,
        flags: Sequence[str] = (),
        nodes: int | None = None,
        namespace: str = "default",
        cluster_domain: str = DEFAULT_DOMAIN,
        network_policy: bool = False,
    ) -> None:
        """`paths` are files and folders, and `flags` are the daemon's."""
        if not paths:
            raise InputError("name at least one file or folder")
        flags = [*flags, f"--proxy-mode={mode}"] if mode else flags
        settings = _settings(flags)
        cluster = load_cluster(paths, nodes, None, settings.cluster_cidrs, namespace)
        settings = with_default_cidr(settings, cluster, parse_command_line(flags))
        if network_policy:
            require_valid_policies(cluster)
        self._simulation = Simulation(cluster, settings, network_policy=network_policy)
        self._resolver = Resolver(cluster, self._simulation.network, domain=cluster_domain)

    def trace(
        self,
        sender: str,
        to: str,
        *,
        via: str | None = None,
        protocol: str | None = None,
        family: str | None = None,
    ) -> list[Outcome]:
        """Every way in which a connection to the first address of `to` can end."""
        return self._outcomes(self._probes(sender, to, via, protocol, family)[0])

    def send(self, packet: object, *, via: str | None = None) -> list["Exchange"]:
        """For each way in which a scapy packet's connection can end, what its two ends see."""
        from simulator.views.exchange import connection_of, exchange

        protocol, header = connection_of(packet)
        network = self._simulation.network
        via = via or network.node_for(header.destination) or next(iter(network.wiring))
        probe = self._resolver.probe_like(protocol, header, via)
        return [exchange(self._simulation, packet, each) for each in self._outcomes(probe)]

    def assert_reaches(
        self,
        sender: str,
        to: str,
        endpoints: str | Sequence[str] | None = None,
        *,
        masqueraded: bool | None = None,
        via: str | None = None,
        protocol: str | None = None,
        family: str | None = None,
    ) -> None:
        """Every connection is delivered, and to exactly these endpoints.

        Each pod that `sender` matches tries each address; without `via`, through each node.
        """
        __tracebackhide__ = True
        if endpoints is not None and not endpoints:
            raise InputError("`endpoints` is empty; use assert_blocked if none should be reached")
        names = as_list(endpoints if isinstance(endpoints, str) else list(endpoints or ()))
        expect = Expect(endpoints=names or None, masqueraded=masqueraded)
        for probe in self._probes(sender, to, via, protocol, family):
            outcomes = self._outcomes(probe)
            expectation = expectation_of(expect, family_of(probe.address), self._resolver)
            if faults := expectation.faults(outcomes, complete=True):
                raise AssertionError(_message(sender, to, probe, faults, outcomes))

    def assert_blocked(
        self,
        sender: str,
        to: str,
        *,
        via: str | None = None,
        protocol: str | None = None,
        family: str | None = None,
    ) -> None:
        """Every such connection is rejected, dropped or unreachable."""
        __tracebackhide__ = True
        for probe in self._probes(sender, to, via, protocol, family):
            faults = [
                f"{outcome.verdict} to {outcome.destination or 'somewhere'}"
                for outcome in self._simulation.trace(probe)
                if outcome.verdict in (Verdict.DELIVERED, Verdict.UNKNOWN)
            ]
            if faults:
                raise AssertionError(_message(sender, to, probe, faults, []))

    def assert_verified(self, *, fail_on_warnings: bool = False) -> None:
        """What `kube-proxy-sim verify` checks holds."""
        __tracebackhide__ = True
        if not self._simulation.cluster.services:
            raise InputError("the input holds no Service, so nothing can be verified")
        suite = Verifier(self._simulation.cluster, self._simulation.settings).suite("cluster")
        if suite.failures or (fail_on_warnings and suite.warnings):
            raise AssertionError(as_text([suite]))

    def _probes(
        self, sender: str, to: str, via: str | None, protocol: str | None, family: str | None
    ) -> list[Probe]:
        families = (
            [find("family", family, {each.value: each for each in Family})] if family else Family
        )
        probes = {
            probe: None
            for host in self._resolver.senders(sender)
            for each in families
            for node in ([via] if via else self._simulation.cluster.nodes)
            for probe in self._resolver.probes(host, to, each, node, protocol)
        }
        if not probes:
            raise InputError(f"{sender} and {to} have no {family or 'IP'} addresses in common")
        return list(probes)

    def _outcomes(self, probe: Probe) -> list[Outcome]:
        simulation = self._simulation
        outcomes = [explained(simulation, probe, each) for each in simulation.trace(probe)]
        notes = tuple(windows_notes(simulation, outcomes))
        return [replace(each, caveats=each.caveats + notes) for each in outcomes]


def _message(sender: str, to: str, probe: Probe, faults: list[str], outcomes: list[Outcome]) -> str:
    reasons = dict.fromkeys(outcome.reason for outcome in outcomes if outcome.reason)
    address = format_host_port(probe.address, probe.port)
    via = f" via {probe.sender.via}" if probe.sender.via else ""
    heading = f"{probe.sender.pod or sender} -> {to} ({address}){via}: {'; '.join(faults)}"
    return "\n".join([heading, *reasons])


def assert_scenario(path: str | Path, *, mode: str | None = None) -> None:
    """A scenario file passes in one mode, or in every mode that it allows."""
    __tracebackhide__ = True
    scenario = load_scenario(path)
    if mode is not None and mode not in scenario.modes:
        raise InputError(f"{path} runs in {', '.join(scenario.modes)}, and not in {mode!r}")
    suites = [scenario_suite(scenario, each) for each in ([mode] if mode else scenario.modes)]
    if any(suite.failures for suite in suites):
        raise AssertionError(as_text(suites))


def _settings(flags: Sequence[str]) -> Settings:
    try:
        return settings_from_flags(flags)
    except ConfigError as error:
        raise InputError(str(error)) from None
