"""Node ports, for Service ports and for health checks."""

from collections.abc import Iterator

from simulator.inputs import schema
from simulator.inputs.inventory import Inventory
from simulator.inputs.ranges import (
    NODE_PORT_BANDS,
    NODE_PORTS,
    Pool,
)
from simulator.model.sourced import FieldPath


class NodePorts:
    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        self._pool = Pool(NODE_PORT_BANDS)
        self._owners: dict[int, str] = {}

    def claim(self, service: schema.Service) -> None:
        for number, owner, field in self._chosen(service):
            self._pool.claim(number)
            if service.was_applied:
                self._owners.setdefault(number, owner)
            elif (first := self._owners.setdefault(number, owner)) != owner:
                self._inventory.refuse_clash(service, f"{number} is taken by {first}", *field)
                self._give_up(service.spec, field)
            elif number not in NODE_PORTS:
                statement = "Took the API server to allow node ports outside 30000-32767, for"
                self._inventory.assumptions.add(statement, service.key)

    @staticmethod
    def _give_up(spec: schema.ServiceSpec, field: FieldPath) -> None:
        match field:
            case (_, "ports", int(index), _):
                spec.ports[index].node_port = 0
            case _:
                spec.health_check_node_port = 0

    @staticmethod
    def _chosen(service: schema.Service) -> Iterator[tuple[int, str, FieldPath]]:
        for index, port in enumerate(service.spec.ports):
            if port.node_port:
                yield port.node_port, f"Service {service.key}", ("spec", "ports", index, "nodePort")
        if number := service.spec.health_check_node_port:
            owner = f"the health check of Service {service.key}"
            yield number, owner, ("spec", "healthCheckNodePort")

    def keep(self, service: schema.Service, old: schema.Service) -> None:
        spec = service.spec
        had = {port.name: port.node_port for port in old.spec.ports}
        kept: set[tuple[str, int]] = set()
        for port in self._missing(service):
            number = had.get(port.name, 0)
            if number and (port.protocol, number) not in kept:
                is_shared = any(number == each for _, each in kept)
                if is_shared or self._pool.claim(number):
                    port.node_port = number
                    kept.add((port.protocol, number))
                    self._note_kept(service)
        number = old.spec.health_check_node_port
        if self._lacks_health_check(spec) and number and self._pool.claim(number):
            spec.health_check_node_port = number
            self._note_kept(service)

    def fill(self, service: schema.Service) -> None:
        spec = service.spec
        # One port number in two protocols shares a node port.
        shared = {port.port: port.node_port for port in reversed(spec.ports) if port.node_port}
        used = {(port.protocol, port.node_port) for port in spec.ports}
        for port in self._missing(service):
            if port.port not in shared or (port.protocol, shared[port.port]) in used:
                shared[port.port] = self._allocate(service, str(port.port))
            port.node_port = shared[port.port]
            used.add((port.protocol, port.node_port))
        if self._lacks_health_check(spec):
            spec.health_check_node_port = self._allocate(service, "health")

    @staticmethod
    def _missing(service: schema.Service) -> list[schema.ServicePort]:
        spec = service.spec
        is_wanted = spec.type == "NodePort" or spec.allocate_load_balancer_node_ports
        return [port for port in spec.ports if not port.node_port] if is_wanted else []

    @staticmethod
    def _lacks_health_check(spec: schema.ServiceSpec) -> bool:
        return spec.needs_health_check and not spec.health_check_node_port

    def _allocate(self, service: schema.Service, purpose: str) -> int:
        number = self._pool.allocate(f"{service.key}:{purpose}")
        if number is None:
            reason = f"all {len(NODE_PORTS):,} node ports are taken"
            raise self._inventory.error(service, reason, "spec", "ports")
        self._note(service)
        return number

    def _note_kept(self, service: schema.Service) -> None:
        # A dump's ports are real.
        if service.key not in self._inventory.replaced_services:
            self._note(service)

    def _note(self, service: schema.Service) -> None:
        self._inventory.assumptions.add("Made up node ports for", service.key)
