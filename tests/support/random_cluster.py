"""Seeded random clusters that use every Service feature, with settings and probes to match.

Everything is valid, so an API server would take the documents as they are.
"""

from copy import deepcopy
from random import Random

import msgspec

from proxy.cluster.objects import (
    SERVICE_NAME_LABEL,
    ZONE_LABEL,
    EndpointSlice,
    Node,
    Service,
    ServiceCidr,
)
from proxy.config.rule_flags import settings_from_flags
from proxy.net import Cidr, Family, Transport, family_of, format_address, parse_address
from proxy.settings import DetectLocal
from simulator.model.cluster import Cluster, Pod
from simulator.model.outcome import Probe, Sender

_ADDRESSES = {
    "node": ("192.168.0.{}", "fd00:192:168::{}"),
    "pod": ("10.244.{}.{}", "fd00:10:244:{}::{}"),
    "podCIDR": ("10.244.{}.0/24", "fd00:10:244:{}::/64"),
    "clusterCIDR": ("10.244.0.0/16", "fd00:10:244::/48"),
    "serviceCIDR": ("10.96.0.0/12", "fd00:10:96::/112"),
    "clusterIP": ("10.96.1.{}", "fd00:10:96::1{:02}"),
    "external": ("198.51.100.{}", "2001:db8:2::{}"),
    "client": ("203.0.113.{}", "2001:db8:3::{}"),
    "outside endpoint": ("192.0.2.{}", "2001:db8:4::{}"),
    "loopback": ("127.0.0.1", "::1"),
}
_SOURCE_RANGES = [
    *("203.0.113.0/24", "203.0.113.1/32", " 203.0.113.2/31 ", "10.244.1.0/24", "10.244.0.0/16"),
    *("192.168.0.0/24", "192.168.0.1/32", "0.0.0.0/0", "2001:db8:3::/64", "2001:db8:3::1/128"),
    *("fd00:10:244:1::/64", "fd00:192:168::/64", "fd00:192:168::2/128", "::/0"),
]
_NODE_PORT_RANGES = [
    *("192.168.0.0/24", "10.244.0.0/16", "127.0.0.0/8", "0.0.0.0/0"),
    *("fd00:192:168::/64", "fd00:10:244::/48", "::1/128"),
]
_CONDITIONS = [
    *[{"ready": True}] * 5,
    {},
    {"ready": False, "serving": False},
    *[{"ready": False, "serving": True, "terminating": True}] * 2,
    {"ready": False, "serving": False, "terminating": True},
]
_ZONES = ["a", "b"]
# Each list ends with a malformed value.
_ANNOTATIONS = {
    "split": [
        *("pod-1-*=1,pod-*=3", "pod-?-11=2, *=1", "host-*=0,pod-2-*=1,pod-1-12=1", "absent-*=1"),
        *("pod-*-11=1,pod-*-12=2,host-*=3", "pod-1-*=1,pod-*=half"),
    ],
    "balance": ["source-hash", "source-hash", "source-hash", "random", "hash"],
    "port-ranges": [
        *("70-90,5000-5010/UDP", "400-500/TCP,400-500/udp", "5000-5005,5003-5010,65535/UDP"),
        *("1-81/UDP,5010/TCP", "5010-5000"),
    ],
    "local-fallback": ["true", "true", "true", "false", "yes"],
    "close-connections": ["true", "true", "false", "1"],
}
_PORTS_NEAR_RANGES = [69, 70, 81, 90, 91, 450, 4999, 5000, 5004, 5010, 5011, 65535]
_KINDS = {
    "Node": Node,
    "Service": Service,
    "EndpointSlice": EndpointSlice,
    "ServiceCIDR": ServiceCidr,
}


def _address(kind, family, *numbers):
    return _ADDRESSES[kind][family is Family.IPV6].format(*numbers)


class RandomCluster:
    """`cluster`, `flags` and `settings` depend only on the seed, and on the calls made since.

    Without `conflicts`, no two Services claim one frontend and no endpoint is listed twice.
    With `annotated`, Services have this proxy's annotations, which upstream ignores.
    In IPVS mode every node answers ARP for an externalIP, unless it has `--ipvs-strict-arp`. The
    simulator has no ARP, so only the clusters that get that flag use a node's address as one.
    """

    def __init__(
        self,
        seed,
        mode="nftables",
        protocols=("TCP", "UDP"),
        conflicts=True,
        annotated=False,
        more_nodes=0,
    ):
        self._is_annotated = annotated
        self._conflicts = conflicts
        self._is_windows = mode == "kernelspace"
        self._claims_nodes = mode != "ipvs" or seed % 2 == 0
        self._random = Random(seed)
        self._protocols = protocols
        both = list(Family)
        self._families = self._random.choice([both, both, both[::-1], both[:1], both[1:]])
        self._numbers = range(1, self._random.randint(2, 3) + more_nodes + 1)
        self._fixed = [*map(self._node, self._numbers), self._service_cidr()]
        self._pods = {pod.key: pod for number in self._numbers for pod in self._pods_of(number)}
        self._services = {n: self._service(n) for n in range(1, self._random.randint(3, 7) + 1)}
        self.flags = self._flags(mode)
        self.settings = settings_from_flags(self.flags)
        self.cluster = self._assemble()

    def change(self, count=5):
        """Replace `cluster` with one in which Services have come, gone and changed."""
        for number in self._random.sample(range(1, 9), count):
            if number not in self._services or self._chance(0.3):
                self._services[number] = self._service(number)
            elif self._chance(0.3) and len(self._services) > 1:
                del self._services[number]
            else:
                service = deepcopy(self._services[number][0])
                if self._is_annotated and self._chance(0.5):
                    self._annotate(service)
                self._services[number] = [service, *self._slices(service)]
        self.cluster = self._assemble()

    def probes(self, count):
        """Distinct connections from every kind of sender, most of them to a frontend."""
        targets = list(self._targets())
        chosen = self._random.choices(targets, k=count)
        return list(dict.fromkeys(self._probe(*target) for target in chosen))

    def _chance(self, probability):
        return self._random.random() < probability

    def _some(self, choices, fewest, most):
        return self._random.sample(choices, self._random.randint(fewest, min(most, len(choices))))

    def _all(self, kind, *numbers):
        return [_address(kind, family, *numbers) for family in self._families]

    def _flags(self, mode):
        detection = self._random.choice([DetectLocal.CLUSTER_CIDR, *DetectLocal])
        cidrs = self._all("clusterCIDR")[: self._random.choice([0, 1, 2, 2, 2])]
        ranges = self._random.choice([[], [], ["primary"], self._some(_NODE_PORT_RANGES, 1, 3)])
        flags = {
            "proxy-mode": mode,
            "cluster-cidr": ",".join(cidrs),
            "detect-local-mode": detection,
            "pod-bridge-interface": "cni0",
            "pod-interface-name-prefix": "cni",
            "masquerade-all": self._chance(0.2),
            "iptables-masquerade-bit": self._random.choice([14, 14, 0, 31]),
            "nodeport-addresses": ",".join(ranges),
            "iptables-localhost-nodeports": self._chance(0.8),
            "feature-gates": f"PreferSameTrafficDistribution={self._chance(0.9)}",
            "ipvs-strict-arp": self._claims_nodes,
        }
        if self._is_annotated and mode == "nftables":
            flags["service-metrics"] = self._chance(0.5)
        if self._is_windows:
            flags |= {name: self._chance(0.5) for name in ("enable-dsr", "forward-healthcheck-vip")}
        return [f"--{name}={value}" for name, value in flags.items()]

    def _node(self, number):
        labels = {ZONE_LABEL: self._random.choice(_ZONES)} if self._chance(0.9) else {}
        addresses = [{"type": "InternalIP", "address": ip} for ip in self._all("node", number)]
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": f"node-{number}", "labels": labels},
            "spec": {"podCIDRs": self._all("podCIDR", number)},
            "status": {"addresses": addresses},
        }

    def _service_cidr(self):
        return {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "ServiceCIDR",
            "metadata": {"name": "services"},
            "spec": {"cidrs": self._all("serviceCIDR")},
        }

    def _pods_of(self, number):
        node = f"node-{number}"
        for last in (11, 12):
            addresses = tuple(map(parse_address, self._all("pod", number, last)))
            yield Pod(f"default/pod-{number}-{last}", node, addresses)
        addresses = tuple(map(parse_address, self._all("node", number)))
        yield Pod(f"default/host-{number}", node, addresses, host_network=True)

    def _service(self, number):
        kind = self._random.choice(["ClusterIP", "NodePort", "LoadBalancer", "LoadBalancer"])
        families = self._some(self._families, 1, 2)
        ips = [_address("clusterIP", family, number) for family in families]
        spec = {
            "type": kind,
            "clusterIP": ips[0],
            "clusterIPs": ips,
            "ipFamilies": [family.value for family in families],
            "ipFamilyPolicy": "RequireDualStack" if ips[1:] else "SingleStack",
            "ports": self._ports(number, kind),
            "internalTrafficPolicy": "Local" if self._chance(0.3) else "Cluster",
            "sessionAffinity": "ClientIP" if self._chance(0.2) else "None",
        }
        metadata = {"namespace": "default", "name": f"service-{number}"}
        service = {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}
        if self._is_windows and self._chance(0.3):
            metadata["annotations"] = {"preserve-destination": "true"}
        self._annotate(service)
        self._expose(service, number)
        return [service, *self._slices(service)]

    def _annotate(self, service):
        for name, values in _ANNOTATIONS.items() if self._is_annotated else ():
            annotations = service["metadata"].setdefault("annotations", {})
            annotations.pop(f"kube-proxy-py/{name}", None)
            if self._chance(0.5):
                annotations[f"kube-proxy-py/{name}"] = self._random.choice(values)

    def _ports(self, number, kind):
        choices = [(port, protocol) for port in (80, 443) for protocol in self._protocols]
        ports = []
        for index, (port, protocol) in enumerate(self._some(choices, 1, 2)):
            ports.append({"name": f"port-{index}", "port": port, "protocol": protocol})
            if kind != "ClusterIP":
                ports[-1]["nodePort"] = 30000 + 10 * number + index
        return ports

    def _expose(self, service, number):
        spec = service["spec"]
        if self._conflicts:
            # So few that Services collide: with each other, with a ClusterIP, and with a node.
            balancers = [ip for n in range(1, 5) for ip in self._all("external", n)]
            hosts = self._all("node", 1) if self._claims_nodes else self._all("external", 5)
            external = balancers + self._all("clusterIP", 1) + hosts
        else:
            balancers = [ip for n in (1, 2) for ip in self._all("external", 10 * number + n)]
            external = self._all("external", 10 * number)
        if self._chance(0.4):
            spec["externalIPs"] = self._some(external, 1, 3)
        if spec["type"] == "LoadBalancer":
            modes = ["VIP", "VIP", "VIP", "Proxy"]
            ips = self._some(balancers, 1, 3)
            ingress = [{"ip": ip, "ipMode": self._random.choice(modes)} for ip in ips]
            service["status"] = {"loadBalancer": {"ingress": ingress}}
            if self._chance(0.5):
                spec["loadBalancerSourceRanges"] = self._some(_SOURCE_RANGES, 1, 4)
        if spec["type"] != "ClusterIP" or "externalIPs" in spec:
            spec["externalTrafficPolicy"] = self._random.choice(["Cluster", "Local"])

    def _slices(self, service):
        name, spec = service["metadata"]["name"], service["spec"]
        hints = self._random.choice([[], [], ["forZones"], ["forZones", "forNodes"]])
        for family in spec["ipFamilies"]:
            for index in range(self._random.choice([0, 1, 1, 1, 1, 2, 2])):
                target = 8080 + (self._random.randrange(2) if self._conflicts else index)
                ports = [
                    {"name": port["name"], "protocol": port["protocol"], "port": target + 10 * n}
                    for n, port in enumerate(spec["ports"])
                ]
                yield {
                    "apiVersion": "discovery.k8s.io/v1",
                    "kind": "EndpointSlice",
                    "metadata": {
                        "namespace": "default",
                        "name": f"{name}-{family.lower()}-{index}",
                        "labels": {SERVICE_NAME_LABEL: name},
                    },
                    "addressType": family,
                    "ports": ports,
                    "endpoints": self._endpoints(Family(family), hints),
                }

    def _endpoints(self, family, hints):
        candidates = [
            {
                "addresses": [format_address(address)],
                "nodeName": pod.node,
                "targetRef": {"kind": "Pod", "name": pod.key.partition("/")[2]},
            }
            for pod in self._pods.values()
            for address in pod.addresses
            if family_of(address) is family
        ]
        candidates.append({"addresses": [_address("outside endpoint", family, 1)]})
        names = {"forZones": _ZONES, "forNodes": [f"node-{number}" for number in self._numbers]}
        endpoints = self._some(candidates, 1, 4)
        for endpoint in endpoints:
            endpoint["conditions"] = self._random.choice(_CONDITIONS)
            if hints and self._chance(0.9):
                endpoint["hints"] = {h: [{"name": self._random.choice(names[h])}] for h in hints}
        return endpoints

    def _assemble(self):
        pod_cidrs = tuple(map(Cidr.parse, self._all("clusterCIDR")))
        cluster = Cluster(pods=self._pods, pod_cidrs=pod_cidrs)
        homes = (cluster.nodes, cluster.services, cluster.slices, cluster.service_cidrs)
        home_of = dict(zip(_KINDS, homes, strict=True))
        for documents in (self._fixed, *self._services.values()):
            for document in documents:
                kind = document["kind"]
                slim = msgspec.convert(document, _KINDS[kind])
                home_of[kind][slim.key] = slim
                cluster.documents[kind, slim.key] = document
        return cluster

    def _targets(self):
        for service in self.cluster.services.values():
            spec = service.spec
            ingress = [each.ip for each in service.status.load_balancer.ingress]
            for port in spec.ports:
                for ip in (*spec.cluster_ips, *spec.cluster_ips, *spec.external_ips, *ingress):
                    yield ip, port.port, port.protocol
                for ip in self._node_addresses(spec.cluster_ips) if port.node_port else ():
                    yield ip, port.node_port, port.protocol
            if service.metadata.annotations.port_ranges:
                for ip in (*spec.cluster_ips, *spec.external_ips, *ingress):
                    for port in self._random.sample(_PORTS_NEAR_RANGES, 3):
                        yield ip, port, self._random.choice(self._protocols)
            # A near miss, or another Service's frontend.
            ip = self._random.choice([*spec.cluster_ips, *ingress, *self._all("clusterIP", 99)])
            port = self._random.choice([80, 443, 8080, spec.ports[0].node_port or 81])
            yield ip, port, self._random.choice(self._protocols)

    def _node_addresses(self, cluster_ips):
        for ip in cluster_ips:
            family, number = family_of(parse_address(ip)), self._random.choice(self._numbers)
            yield _address("node", family, number)
            others = [("node", 1), ("pod", number, 1), ("loopback",)]
            kind, *numbers = self._random.choice(others)
            yield _address(kind, family, *numbers)

    def _probe(self, ip, port, protocol):
        address = parse_address(ip)
        node = f"node-{self._random.choice(self._numbers)}"
        client = _address("client", family_of(address), self._random.randint(1, 2))
        senders = [
            Sender(node=node),
            Sender(pod=self._random.choice(list(self._pods))),
            Sender(address=parse_address(client), via=node),
        ]
        is_loopback = ip in _ADDRESSES["loopback"]
        sender = senders[0] if is_loopback else self._random.choice(senders)
        return Probe(sender, address, port, Transport[protocol])
