"""ClusterIPs, from the ServiceCIDRs or else a default range."""

from collections.abc import Sequence

from proxy.cluster.objects import Key
from proxy.net import Address, Cidr, Family, family_of, format_address
from simulator.inputs import schema
from simulator.inputs.inventory import Inventory
from simulator.inputs.kinds import KINDS
from simulator.inputs.ranges import SERVICE_RANGES, AddressSet, Pool, as_text, hosts
from simulator.inputs.wording import some_of
from simulator.model.addresses import addresses_in

_DEFAULT_NAME = "kubernetes"


def _default_ranges(inventory: Inventory, host_addresses: set[Address]) -> dict[Family, Cidr]:
    """Proxies drop what is sent to the unused part of this range, so no host may be in it."""
    services = inventory.services.values()
    chosen = {address for each in services for address in addresses_in(each.spec.cluster_ips)}
    cluster_ips, others = AddressSet(chosen), AddressSet(host_addresses - chosen)
    outside = AddressSet(address for each in services for address in each.outside_addresses)

    def unfitness(cidr: Cidr) -> tuple[int, ...]:
        return others.count_in(cidr), not cluster_ips.count_in(cidr), outside.count_in(cidr)

    return {family: min(SERVICE_RANGES[family], key=unfitness) for family in Family}


class ClusterIps:
    def __init__(
        self, inventory: Inventory, families: Sequence[Family], host_addresses: set[Address]
    ) -> None:
        self._inventory = inventory
        self._owners: dict[Address, Key] = {}
        self._kept: dict[tuple[Key, Family], str] = {}
        given = [
            Cidr.parse(text)
            for _, each in sorted(inventory.service_cidrs.items())
            for text in each.spec.cidrs
        ]
        self._families = families
        self._defaults = {
            family: cidr
            for family, cidr in _default_ranges(inventory, host_addresses).items()
            if not any(each.family is family for each in given)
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
                self._inventory.refuse_clash(service, reason, "spec", "clusterIP")
                service.spec.cluster_ip, service.spec.cluster_ips = "", []
                return

    def keep(self, service: schema.Service, old: schema.Service) -> None:
        missing = self._missing(service.spec)
        for address in addresses_in(old.spec.cluster_ips):
            family = family_of(address)
            if family in missing and self._pools[family].claim(int.from_bytes(address)):
                self._kept[service.key, family] = format_address(address)

    def fill(self, service: schema.Service) -> None:
        spec, replaced = service.spec, self._inventory.replaced_services
        for family in self._missing(spec):
            text = self._kept.get((service.key, family)) or self._allocate(service, family)
            spec.cluster_ips = [*spec.cluster_ips, text]
            spec.cluster_ip = spec.cluster_ips[0]
            if (service.key, family) in self._kept and service.key in replaced:
                continue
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
        return as_text(number, family)

    def _publish_default_ranges(self, needed: Family) -> None:
        """Add a ServiceCIDR, which is only known once an address has been taken from it."""
        inventory = self._inventory
        families = [
            each for each in dict.fromkeys((*self._families, needed)) if each in self._defaults
        ]
        cidrs = [str(self._defaults.pop(family)) for family in families]
        name = _DEFAULT_NAME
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
