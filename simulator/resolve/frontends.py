"""Reads `svc/NAME:PORT` and its kin: the names for a Service's addresses, which may be made up."""

from collections.abc import Sequence

from proxy.cluster.objects import Service, ServicePort
from proxy.net import Address, Transport
from simulator.inputs.wording import some_of
from simulator.model.addresses import addresses_in
from simulator.model.cluster import InputError
from simulator.resolve.names import port_number
from simulator.verify.oracle.annotations import asks_of

FRONTEND_KINDS = ("svc", "service", "lb", "external", "nodeport")


def cluster_ips(service: Service) -> list[Address]:
    return addresses_in(service.spec.cluster_ips or (service.spec.cluster_ip,))


def load_balancer_ips(service: Service) -> list[Address]:
    return addresses_in(entry.ip for entry in service.status.load_balancer.ingress)


def service_port(service: Service, text: str, protocol: Transport | None = None) -> ServicePort:
    """By name or number, or the only one if `text` is empty. TCP wins a shared number.

    The number or the protocol may be one that the Service doesn't use.
    """
    ports = [port for port in service.spec.ports if port.protocol in Transport.__members__]
    named = [port for port in ports if text in ("", port.name, str(port.port))]
    named = [port for port in named if Transport[port.protocol] is protocol] or named
    if len({port.port for port in named}) == 1:
        return min(named, key=lambda port: Transport[port.protocol])
    if text.isdigit():
        number, ranges = port_number(text), asks_of(service, ["port_ranges"]).port_ranges
        protocols = (each for each, within in ranges if number in within)
        return ServicePort(port=number, protocol=min(protocols, default=Transport.TCP).name)
    if not ports:
        raise InputError(f"Service {service.key} has no ports, so give a number")
    offered = some_of([f"{port.port}/{port.protocol} {port.name}".strip() for port in ports], 10)
    trouble = "has several ports, so name one" if named else f"has no port {text}"
    raise InputError(f"Service {service.key} {trouble}; it has {offered}")


def frontend(
    kind: str, service: Service, port: ServicePort, node_addresses: Sequence[Address]
) -> tuple[Sequence[Address], int]:
    """The addresses and port of one of FRONTEND_KINDS. A NodePort is at `node_addresses`."""
    if kind == "nodeport":
        if not port.node_port:
            raise InputError(f"Service {service.key} has no NodePort for port {port.port}")
        sizes = {len(address) for address in cluster_ips(service)}
        return [address for address in node_addresses if len(address) in sizes], port.node_port
    addresses, what = {
        "lb": (load_balancer_ips(service), "load balancer IP"),
        "external": (addresses_in(service.spec.external_ips), "externalIP"),
    }.get(kind, (cluster_ips(service), "ClusterIP"))
    if not addresses:
        raise InputError(f"Service {service.key} has no {what}")
    return addresses, port.port
