"""Tells when a proxy, ours or upstream's, has programmed all that the API server holds.

A watch delivers changes in order. So after the last change, one more Service and its slices get
new ports: a node that answers on those has seen all that came before.
"""

import itertools

from e2e.lab.api import Api
from e2e.lab.network import Network
from e2e.lab.probing import send_all
from proxy.cluster.objects import SERVICE_NAME_LABEL
from proxy.net import Family, family_of, format_host_port, parse_address
from simulator.model.cluster import Document
from simulator.model.outcome import Probe, Sender

NAMESPACE = "lab"
_CLUSTER_IPS = {Family.IPV4: "10.111.255.254", Family.IPV6: "fd00:10:96::fffe"}
_ENDPOINTS = {Family.IPV4: "198.19.255.2", Family.IPV6: "2001:2::2"}
_ports = itertools.cycle(range(20000, 22000))


class Marker:
    def __init__(self, api: Api, network: Network) -> None:
        self._network = network
        self._port = next(_ports)
        for address in _ENDPOINTS.values():
            network.serve(parse_address(address), self._port)
        api.apply(self._service(), *map(self._slice, Family))

    def has_reached(self, node: str) -> bool:
        families = [family_of(ip) for ip in self._network.facts[node].ips]
        probes = [
            Probe(Sender(node=node), parse_address(_CLUSTER_IPS[family]), self._port)
            for family in families
        ]
        reached = [outcome.destination for outcome in send_all(self._network, probes, 0.01)]
        return reached == [
            format_host_port(parse_address(_ENDPOINTS[family]), self._port) for family in families
        ]

    def _service(self) -> Document:
        return {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"namespace": NAMESPACE, "name": "marker"},
            "spec": {
                "ipFamilyPolicy": "RequireDualStack",
                "clusterIP": _CLUSTER_IPS[Family.IPV4],
                "clusterIPs": list(_CLUSTER_IPS.values()),
                "ports": [{"port": self._port}],
            },
        }

    def _slice(self, family: Family) -> Document:
        return {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {
                "namespace": NAMESPACE,
                "name": f"marker-{family.lower()}",
                "labels": {SERVICE_NAME_LABEL: "marker"},
            },
            "addressType": family,
            "ports": [{"name": "", "port": self._port}],
            "endpoints": [{"addresses": [_ENDPOINTS[family]]}],
        }
