"""Which Service owns an address, by the objects rather than by the rules."""

from collections.abc import Iterator

from msgspec import Struct

from proxy.cluster.objects import Key, Service, ServicePort
from proxy.net import family_of, is_loopback
from proxy.settings import Settings
from simulator.model.addresses import addresses_in
from simulator.model.cluster import Cluster
from simulator.model.outcome import Probe
from simulator.model.systems import mode_on
from simulator.network.model import Network
from simulator.resolve.frontends import cluster_ips, load_balancer_ips
from simulator.verify.oracle.catalog import Catalog, Frontend, Kind, ServedPort


class Owner(Struct, frozen=True):
    service: Service
    kind: Kind
    # None if the Service has the probe's address, but not its port.
    port: ServicePort | None
    # None if proxies are not to serve it there.
    offer: ServedPort | None = None
    # The Services that claim the same address and port, and lose.
    rivals: tuple[Key, ...] = ()

    @property
    def label(self) -> str:
        name = self.port.name if self.port else ""
        return f"{self.service.key}:{name}" if name else self.service.key


class Owners:
    """The oracle's catalog settles every clash, so that `trace` and `verify` name the same one."""

    def __init__(self, cluster: Cluster, network: Network, settings: Settings) -> None:
        self._cluster = cluster
        self._network = network
        self._catalog = Catalog(cluster, settings.mode)
        self._settings = settings

    def of(self, probe: Probe) -> Owner | None:
        is_node = bool(self._network.holder_of(probe.address)) or is_loopback(probe.address)
        frontend = self._catalog.at(probe.address, probe.protocol, probe.port)
        if not frontend and is_node:
            frontend = self._catalog.node_port(family_of(probe.address), probe.protocol, probe.port)
        if frontend := frontend or self._in_range(probe):
            offer = frontend.offer
            losers = (loser for loser, winner in self._catalog.collisions if winner is frontend)
            rivals = tuple(each.offer.service.key for each in losers)
            return Owner(offer.service, frontend.kind, offer.port, offer, rivals)
        return min(self._unserved(probe, is_node), key=lambda each: not each.port, default=None)

    def _in_range(self, probe: Probe) -> Frontend | None:
        """The first node on the way decides, and spares its own addresses."""
        sender, holder = probe.sender, self._network.holder_of(probe.address)
        pod = self._cluster.pods.get(sender.pod or "")
        node = pod.node if pod else sender.node or holder or sender.via or ""
        if node == holder or mode_on(self._cluster, self._settings, node) != self._settings.mode:
            return None
        return self._catalog.in_range(probe.address, probe.protocol, probe.port)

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
