"""Gives Services the addresses and ports that the API server and a load balancer would.

What the input chose is claimed first, then what an earlier version had, and the rest goes by the
hash of the Service's name.
"""

from collections.abc import Iterator, Mapping, Sequence

from proxy.cluster.objects import Key
from proxy.net import Address, Cidr, Family, family_of, format_address
from simulator.inputs import schema
from simulator.inputs.inventory import KINDS, Inventory
from simulator.inputs.ranges import (
    LOAD_BALANCER_RANGES,
    NODE_PORT_BANDS,
    NODE_PORTS,
    SERVICE_RANGES,
    AddressSet,
    Pool,
    address_or_none,
    addresses_in,
    hosts,
)
from simulator.inputs.wording import some_of
from simulator.inputs.yaml_values import FieldPath

DEFAULT_SERVICE_CIDR = "kubernetes"


def allocate(
    inventory: Inventory,
    families: Sequence[Family],
    earlier: Mapping[Key, schema.Service],
    in_other_use: set[Address],
) -> None:
    """`families` are the cluster's, the primary first."""
    services = [
        service
        for _, service in sorted(inventory.services.items())
        if service.spec.type != "ExternalName"
    ]
    for service in services:
        _choose_families(service.spec, families, earlier.get(service.key))
    for allocator in (
        _ClusterIps(inventory, families, in_other_use),
        _NodePorts(inventory),
        _LoadBalancerIps(inventory, in_other_use),
    ):
        for service in services:
            allocator.claim(service)
        for service in services:
            if old := earlier.get(service.key):
                allocator.keep(service, old)
        for service in services:
            allocator.fill(service)


def _choose_families(
    spec: schema.ServiceSpec, available: Sequence[Family], old: schema.Service | None
) -> None:
    is_bare = spec.is_headless and not spec.selector
    if not spec.ip_family_policy:
        spec.ip_family_policy = "RequireDualStack" if is_bare else "SingleStack"
    chosen = [family_of(address).value for address in addresses_in(spec.cluster_ips)]
    chosen += [name for name in spec.ip_families if name in tuple(Family) and name not in chosen]
    chosen = chosen or (old.spec.ip_families[:1] if old else []) or [available[0].value]
    policy = spec.ip_family_policy
    is_settled = bool(spec.cluster_ips and spec.ip_families)
    prefers_both = policy == "PreferDualStack" and len(available) > 1 and not is_settled
    if policy == "RequireDualStack" or prefers_both:
        chosen += [family.value for family in Family if family not in chosen]
    spec.ip_families = chosen


def _as_text(number: int, family: Family) -> str:
    return format_address(number.to_bytes(family.address_size))


class _ClusterIps:
    def __init__(
        self, inventory: Inventory, families: Sequence[Family], in_other_use: set[Address]
    ) -> None:
        self._inventory = inventory
        self._owners: dict[Address, Key] = {}
        self._kept: dict[tuple[Key, Family], str] = {}
        given = [
            Cidr.parse(text)
            for _, each in sorted(inventory.service_cidrs.items())
            for text in each.spec.cidrs
        ]
        used = AddressSet(in_other_use)
        self._families = families
        self._defaults = {
            family: min(SERVICE_RANGES[family], key=used.count_in)
            for family in Family
            if not any(cidr.family is family for cidr in given)
        }
        self._pools = {
            family: Pool(
                [
                    band
                    for cidr in (*given, *self._defaults.values())
                    if cidr.family is family
                    for band in self._bands(cidr)
                ]
            )
            for family in Family
        }

    @staticmethod
    def _bands(cidr: Cidr) -> tuple[range, range]:
        # The first address is the API server's own, and the next few are for those who choose.
        usable = hosts(cidr, skip=2)
        reserved = min(max(16, cidr.size // 16), 256)
        return usable[reserved:], usable[:reserved]

    def claim(self, service: schema.Service) -> None:
        for address in addresses_in(service.spec.cluster_ips):
            self._pools[family_of(address)].claim(int.from_bytes(address))
            owner = self._owners.setdefault(address, service.key)
            if owner != service.key and not service.was_applied:
                reason = f"{format_address(address)} is already the ClusterIP of Service {owner}"
                raise self._inventory.error(service, reason, "spec", "clusterIP")

    def keep(self, service: schema.Service, old: schema.Service) -> None:
        missing = self._missing(service.spec)
        for address in addresses_in(old.spec.cluster_ips):
            family = family_of(address)
            if family in missing and self._pools[family].claim(int.from_bytes(address)):
                self._kept[service.key, family] = format_address(address)

    def fill(self, service: schema.Service) -> None:
        spec = service.spec
        for family in self._missing(spec):
            text = self._kept.get((service.key, family)) or self._allocate(service, family)
            spec.cluster_ips = [*spec.cluster_ips, text]
            spec.cluster_ip = spec.cluster_ips[0]
            default = self._defaults.get(family)
            if default and addresses_in([text])[0] in default:
                self._publish_default_ranges(family)
            self._inventory.assumptions.add("Made up ClusterIPs for", service.key)

    @staticmethod
    def _missing(spec: schema.ServiceSpec) -> list[Family]:
        if spec.is_headless:
            return []
        return [Family(name) for name in spec.ip_families[len(spec.cluster_ips) :]]

    def _allocate(self, service: schema.Service, family: Family) -> str:
        number = self._pools[family].allocate(service.key)
        if number is None:
            reason = f"no {family} address is left in the ServiceCIDRs"
            raise self._inventory.error(service, reason, "spec", "clusterIP")
        return _as_text(number, family)

    def _publish_default_ranges(self, needed: Family) -> None:
        """Add a ServiceCIDR, which is only known once an address has been taken from it."""
        inventory = self._inventory
        families = [
            each for each in dict.fromkeys((*self._families, needed)) if each in self._defaults
        ]
        cidrs = [str(self._defaults.pop(family)) for family in families]
        name = DEFAULT_SERVICE_CIDR
        while name in inventory.service_cidrs:
            name += f"-{needed.lower()}"
        inventory.add(
            schema.ServiceCidr(
                api_version=KINDS["ServiceCIDR"].api_version,
                kind="ServiceCIDR",
                metadata=schema.Metadata(name=name),
                spec=schema.ServiceCidrSpec(cidrs=cidrs),
            )
        )
        inventory.assumptions.add("Took the range of ClusterIPs to be", some_of(cidrs))


class _NodePorts:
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
                raise self._inventory.error(service, f"{number} is taken by {first}", *field)
            elif number not in NODE_PORTS:
                statement = "Took the API server to allow node ports outside 30000-32767, for"
                self._inventory.assumptions.add(statement, service.key)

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
                    self._note(service)
        number = old.spec.health_check_node_port
        if self._lacks_health_check(spec) and number and self._pool.claim(number):
            spec.health_check_node_port = number
            self._note(service)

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

    def _note(self, service: schema.Service) -> None:
        self._inventory.assumptions.add("Made up node ports for", service.key)


class _LoadBalancerIps:
    def __init__(self, inventory: Inventory, in_other_use: set[Address]) -> None:
        self._inventory = inventory
        self._kept: dict[tuple[Key, Family], Address] = {}
        self._pools = {
            family: Pool(
                [hosts(cidr, skip=16) for cidr in LOAD_BALANCER_RANGES[family]],
                (int.from_bytes(each) for each in in_other_use if family_of(each) is family),
            )
            for family in Family
        }

    @staticmethod
    def _is_waiting(service: schema.Service) -> bool:
        # In a running cluster, a Service with no address really has none.
        is_new = not service.was_applied
        has_say = service.status and service.status.load_balancer.ingress is not None
        return service.spec.type == "LoadBalancer" and is_new and not has_say

    def claim(self, service: schema.Service) -> None:
        if self._is_waiting(service) and (wish := address_or_none(service.spec.load_balancer_ip)):
            self._kept[service.key, family_of(wish)] = wish

    def keep(self, service: schema.Service, old: schema.Service) -> None:
        if not self._is_waiting(service):
            return
        if old.was_applied and old.ingress and not service.spec.load_balancer_ip:
            service.status = old.status
            return
        for address in addresses_in(each.ip for each in old.ingress):
            family = family_of(address)
            if self._pools[family].claim(int.from_bytes(address)):
                self._kept.setdefault((service.key, family), address)

    def fill(self, service: schema.Service) -> None:
        if not self._is_waiting(service):
            return
        ingress = [
            schema.Ingress(ip=self._address(service, Family(name)), ip_mode="VIP")
            for name in service.spec.ip_families
        ]
        balancer = schema.LoadBalancerStatus(ingress=ingress)
        service.status = schema.ServiceStatus(load_balancer=balancer)
        statement = "Made up a load balancer that passes packets on unchanged (ipMode VIP) for"
        self._inventory.assumptions.add(statement, service.key)

    def _address(self, service: schema.Service, family: Family) -> str:
        if address := self._kept.get((service.key, family)):
            return format_address(address)
        number = self._pools[family].allocate(service.key)
        if number is None:
            raise self._inventory.error(service, "no load balancer address is left", "status")
        return _as_text(number, family)
