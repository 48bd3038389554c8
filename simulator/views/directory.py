"""Puts Kubernetes names to addresses."""

from collections.abc import Iterator

from msgspec import Struct

from proxy.cluster.objects import Service, ServicePort
from proxy.net import Address, is_loopback
from proxy.plan.model import FrontendKind
from simulator.model.addresses import addresses_in
from simulator.model.outcome import Probe
from simulator.resolve.frontends import cluster_ips, load_balancer_ips
from simulator.running.simulation import Simulation


class Frontend(Struct, frozen=True):
    service: Service
    kind: FrontendKind
    # None if the Service has the probe's address, but not its port.
    port: ServicePort | None

    @property
    def label(self) -> str:
        name = self.port.name if self.port else ""
        return f"{self.service.key}:{name}" if name else self.service.key


def frontend_of(simulation: Simulation, probe: Probe) -> Frontend | None:
    """What the probe is aimed at, by the objects rather than by the rules."""
    order = list(FrontendKind)
    return min(
        _candidates(simulation, probe),
        key=lambda frontend: (frontend.port is None, order.index(frontend.kind)),
        default=None,
    )


def host_network_pod(simulation: Simulation, address: Address, port: int) -> str | None:
    """The pod that the EndpointSlices name for a port on a node's address."""
    for key, endpoint_slice in simulation.cluster.slices.items():
        if any(each.port == port for each in endpoint_slice.ports or ()):
            document = simulation.cluster.documents.get(("EndpointSlice", key), {})
            for endpoint in document.get("endpoints") or ():
                name = (endpoint.get("targetRef") or {}).get("name")
                if name and address in addresses_in(endpoint.get("addresses") or ()):
                    return f"{endpoint_slice.metadata.namespace}/{name}"
    return None


def _candidates(simulation: Simulation, probe: Probe) -> Iterator[Frontend]:
    network = simulation.network
    is_node = (
        probe.address in network.nodes
        or is_loopback(probe.address)
        or probe.address in network.gateways
    )
    for service in simulation.cluster.services.values():
        ports = [port for port in service.spec.ports if port.protocol == probe.protocol.name]
        addresses = {
            FrontendKind.CLUSTER_IP: cluster_ips(service),
            FrontendKind.LOAD_BALANCER: load_balancer_ips(service),
            FrontendKind.EXTERNAL_IP: addresses_in(service.spec.external_ips),
        }
        for kind, held in addresses.items():
            if probe.address in held:
                port = next((port for port in ports if port.port == probe.port), None)
                yield Frontend(service, kind, port)
        for port in ports:
            if is_node and port.node_port == probe.port:
                yield Frontend(service, FrontendKind.NODE_PORT, port)
