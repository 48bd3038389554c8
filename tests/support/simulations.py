"""A Simulation of `small_cluster` with some Services in it."""

import msgspec

from e2e.lab.objects import small_cluster
from proxy.cluster.objects import EndpointSlice, Service, ServiceCidr
from proxy.settings import Settings
from simulator.running.simulation import Simulation


def cluster_with(*documents):
    cluster = small_cluster()
    kinds = {
        "Service": (Service, cluster.services),
        "EndpointSlice": (EndpointSlice, cluster.slices),
        "ServiceCIDR": (ServiceCidr, cluster.service_cidrs),
    }
    for document in documents:
        kind, objects = kinds[document["kind"]]
        decoded = msgspec.convert(document, kind)
        objects[decoded.key] = decoded
        cluster.documents[document["kind"], decoded.key] = document
    return cluster


def simulate(*documents, seed=0, **settings):
    cluster = cluster_with(*documents)
    return Simulation(cluster, Settings(**{"cluster_cidrs": cluster.pod_cidrs, **settings}), seed)
