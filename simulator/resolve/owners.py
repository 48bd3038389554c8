"""Which Service owns an address, by the objects rather than by the rules."""

from collections.abc import Iterator

from msgspec import Struct

from proxy.cluster.objects import Service, ServicePort
from proxy.net import Family, family_of, is_loopback
from simulator.model.addresses import addresses_in
from simulator.model.cluster import Cluster
from simulator.model.outcome import Probe
from simulator.network.model import Network
from simulator.resolve.frontends import cluster_ips, load_balancer_ips
from simulator.verify.oracle.catalog import Catalog, Kind, Offer


class Owner(Struct, frozen=True):
    service: Service
    kind: Kind
    # None if the Service has the probe's address, but not its port.
    port: ServicePort | None
    # None if proxies are not to serve it there.
    offer: Offer | None = None

    @property
    def label(self) -> str:
        name = self.port.name if self.port else ""
        return f"{self.service.key}:{name}" if name else self.service.key


class Owners:
    """The oracle's catalog settles every clash, so that `trace` and `verify` name the same one."""

    def __init__(self, cluster: Cluster, network: Network) -> None:
        self._cluster = cluster
        self._network = network
        self._catalog = Catalog(cluster)

    def of(self, probe: Probe) -> Owner | None:
        is_node = bool(self._network.holder_of(probe.address)) or is_loopback(probe.address)
        frontend = self._catalog.at(probe.address, probe.protocol, probe.port)
        if not frontend and is_node:
            frontend = self._catalog.node_port(family_of(probe.address), probe.protocol, probe.port)
        if frontend:
            offer = frontend.offer
            return Owner(offer.service, frontend.kind, offer.port, offer)
        return min(self._unserved(probe, is_node), key=lambda each: not each.port, default=None)

    def _unserved(self, probe: Probe, is_node: bool) -> Iterator[Owner]:
        """The Services that list the address, though no proxy serves the probe for them."""
        for service in self._cluster.services.values():
            ports = [port for port in service.spec.ports if port.protocol == probe.protocol.name]
            for kind, held in (
                (Kind.CLUSTER_IP, cluster_ips(service)),
                (Kind.LOAD_BALANCER, load_balancer_ips(service)),
                (Kind.EXTERNAL_IP, addresses_in(service.spec.external_ips)),
            ):
                if probe.address in held:
                    port = next((port for port in ports if port.port == probe.port), None)
                    yield Owner(service, kind, port)
            for port in ports:
                if is_node and port.node_port == probe.port:
                    yield Owner(service, Kind.NODE_PORT, port)


def why_no_endpoints(cluster: Cluster, offer: Offer) -> str:
    """For a port that has none to use: the rest of a sentence that starts with its name."""
    if offer.endpoints:
        return f"has no ready endpoint ({len(offer.endpoints)} not ready)"
    spec = cluster.documents.get(("Service", offer.service.key), {}).get("spec", {})
    if not (selector := spec.get("selector")):
        return "has no endpoints: it has no selector, and no EndpointSlice lists any"
    slices = (each for each in cluster.slices.values() if each.service_key == offer.service.key)
    if any(each.endpoints and each.address_type == offer.family for each in slices):
        targets = {port.get("name", ""): port.get("targetPort") for port in spec["ports"]}
        return f"has no endpoints: no selected pod has the targetPort {targets[offer.port.name]!r}"
    family = " and has an IPv6 address" if offer.family is Family.IPV6 else ""
    labels = ",".join(f"{name}={value}" for name, value in selector.items())
    return f"has no endpoints: no running pod matches {labels}{family}"
