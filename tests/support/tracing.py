"""Traces through a cluster that is built from manifests."""

from proxy.settings import Settings
from simulator.running.simulation import Simulation
from simulator.views.story import tell
from tests.support.manifests import build


def story_of(documents, source, to, via=None, mode="nftables"):
    cluster = build(*documents)
    simulation = Simulation(cluster, Settings(mode=mode, cluster_cidrs=cluster.pod_cidrs))
    return tell(simulation, simulation.resolver.probe(source, to, via))


def reached(story):
    """Each ending as the pod and port that got it, or else as its verdict."""
    return sorted(
        f"{each.server.name}:{each.outcome.destination.rpartition(':')[2]}"
        if each.outcome.destination
        else each.outcome.verdict.value
        for each in story.endings
    )


def within(namespace, *documents):
    return [each | {"metadata": each["metadata"] | {"namespace": namespace}} for each in documents]
