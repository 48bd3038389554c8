"""The addresses that a load balancer controller would write to Services' status."""

from proxy.cluster.objects import Key
from proxy.net import Address, Family, family_of, format_address
from simulator.inputs import schema
from simulator.inputs.inventory import Inventory
from simulator.inputs.ranges import LOAD_BALANCER_RANGES, Pool, as_text, hosts
from simulator.model.addresses import address_or_none, addresses_in


class LoadBalancerIps:
    def __init__(self, inventory: Inventory, host_addresses: set[Address]) -> None:
        taken = host_addresses.union(*(each.addresses for each in inventory.services.values()))
        self._inventory = inventory
        self._kept: dict[tuple[Key, Family], Address] = {}
        self._pools = {
            family: Pool(
                [hosts(cidr, skip=16) for cidr in LOAD_BALANCER_RANGES[family]],
                (int.from_bytes(each) for each in taken if family_of(each) is family),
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
        if service.spec.load_balancer_ip != old.spec.load_balancer_ip:
            return
        for address in addresses_in(each.ip for each in old.ingress):
            self._pools[family_of(address)].claim(int.from_bytes(address))
            self._kept.setdefault((service.key, family_of(address)), address)
        if old.ingress and service.spec.ip_families == old.spec.ip_families:
            service.status = old.status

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
        return as_text(number, family)
