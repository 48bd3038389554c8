"""What a trace must add when a Windows node is on the way."""

from collections.abc import Iterable, Iterator

from proxy.net import family_of
from proxy.settings import UNTRIED_ON_WINDOWS, WINDOWS_MODE
from simulator.model.outcome import Outcome, Probe
from simulator.resolve.owners import Owner
from simulator.running.simulation import Simulation
from simulator.verify.oracle.catalog import Frontend, Kind, ServedPort
from simulator.verify.oracle.endpoints import any_usable
from simulator.verify.oracle.sites import Sites
from simulator.verify.oracle.windows import candidates, is_preserved, pool_on_windows
from simulator.views.findings import why_no_endpoints
from simulator.walk.engines.hns import PRESERVES_DESTINATION, TABLE

_CANNOT_REFUSE = "Windows can't refuse it, so it goes on untranslated"


def windows_notes(simulation: Simulation, outcomes: Iterable[Outcome]) -> Iterator[str]:
    hops = [hop for outcome in outcomes for hop in outcome.hops]
    sender = hops[0].node
    if WINDOWS_MODE in map(simulation.mode_on, {hop.node for hop in hops}):
        yield UNTRIED_ON_WINDOWS
    if any(hop.node == sender and hop.site and hop.site.table == TABLE for hop in hops):
        yield "Kubernetes warns that a Windows node may fail to reach Services from its own network"
    if any(hop.site and hop.site.rule.endswith(PRESERVES_DESTINATION) for hop in hops):
        yield "under preserve-destination the pod must itself accept the load balancer's address"


def why_untranslated(
    simulation: Simulation, probe: Probe, outcome: Outcome, owner: Owner, offer: ServedPort
) -> str | None:
    """If the last node on the way is a Windows one with no load balancer for the frontend."""
    name = next((hop.node for hop in reversed(outcome.hops) if hop.node), "")
    if simulation.mode_on(name) != WINDOWS_MODE or owner.kind is None:
        return None
    sites, settings = Sites(simulation.cluster), simulation.settings
    frontend = Frontend(offer, owner.kind, probe.address, probe.port)
    node = sites.nodes.get((name, family_of(probe.address)))
    if node is None or pool_on_windows(frontend, node, sites, settings):
        return None
    if not any_usable(offer.endpoints):
        cause = why_no_endpoints(simulation, owner, offer)
    elif candidates(frontend, node, settings):
        cause = f"its endpoints use {name}'s own network, where HNS has no endpoint for them"
    else:
        side = "internal" if owner.kind is Kind.CLUSTER_IP else "external"
        why = (
            "preserve-destination is set"
            if is_preserved(frontend)
            else f"{side}TrafficPolicy is Local"
        )
        cause = f"{why} and {name} has no ready endpoint"
    return f"{cause}; {_CANNOT_REFUSE}"
