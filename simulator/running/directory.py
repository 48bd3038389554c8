"""Finds the Services whose rules a packet could match."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from proxy.cluster.objects import Changes, EndpointSlice, Key, Service
from proxy.net import Address
from simulator.model.addresses import addresses_in
from simulator.model.cluster import Cluster
from simulator.model.outcome import Header


class Directory:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_place: dict[Address | int, list[Key]] = defaultdict(list)
        for key, service in cluster.services.items():
            for place in places_of(service):
                self._by_place[place].append(key)
        self._slices: dict[Key | None, dict[Key, EndpointSlice]] = defaultdict(dict)
        for key, each in cluster.slices.items():
            self._slices[each.service_key][key] = each

    def at(self, places: Iterable[Address | int]) -> set[Key]:
        """The Services that have any of these addresses or node ports."""
        return {key for place in places for key in self._by_place.get(place, ())}

    def names_a_service(self, header: Header) -> bool:
        return not self._by_place.keys().isdisjoint(header)

    def named_in(self, header: Header) -> set[Key]:
        """The source counts too, since in IPVS mode a node holds its Services' addresses."""
        return self.at((header.source, header.destination, header.destination_port))

    def news_of(self, keys: Collection[Key]) -> Changes:
        """What a proxy must be told to serve these."""
        cluster = self._cluster
        return Changes(
            {key: cluster.services[key] for key in sorted(keys)},
            {name: each for key in keys for name, each in self._slices.get(key, {}).items()},
        )


def places_of(service: Service) -> set[Address | int]:
    """Its addresses and node ports."""
    spec = service.spec
    balanced = (entry.ip for entry in service.status.load_balancer.ingress)
    texts = (*(spec.cluster_ips or (spec.cluster_ip,)), *spec.external_ips, *balanced)
    ports = (spec.health_check_node_port, *(port.node_port for port in spec.ports))
    return {*addresses_in(texts), *filter(None, ports)}
