"""The objects that both proxies are given, as bulky as a real cluster's."""

import itertools
import re
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

from e2e.lab import objects
from proxy.cluster.objects import TRIGGER_TIME_ANNOTATION
from proxy.net import Address, Cidr, Family, Transport, format_address, parse_address
from simulator.model.cluster import Document

NODE = "node-1"
NODE_IP = "192.168.0.1"
POD_CIDRS = (Cidr.parse("10.128.0.0/9"), Cidr.parse("fd00:10:244::/64"))
ENDPOINT_RANGES = (Cidr.parse("10.160.0.0/11"), Cidr.parse("fd00:10:244::1:0:0/96"))
TARGET_PORT = 8080

# Where the numbering of each starts.
_CLUSTER_IPS = {Family.IPV4: parse_address("10.97.0.0"), Family.IPV6: parse_address("fd00:10:96::")}
_BALANCERS = parse_address("198.18.0.0")
_MOST_SERVICES = 100_000
_MOST_MIXED_SERVICES = 12_000  # there are only so many node ports
_SLICE_SIZE = 100
_HUGE_SIZE = 1000
_NODES = 100
# Of every twenty Services in the mixed load, these are not plain.
_MIX = ("node port", "node port", "ranges", "local", "affinity", "udp", "udp", "dual", "dual")
_CYCLE = 20
# In the annotated load, every tenth Service has one of these in turn.
_ANNOTATIONS = {
    "split": "pod-*2=20,pod-*7=20,*=60",
    "balance": "source-hash",
    "port-ranges": "10000-20000/UDP",
    "local-fallback": "true",
    "close-connections": "true",
}
# Changes to these are timed apart, if at all: knocks find their endpoints in other ways.
_NOT_PLAIN = ("affinity", "udp", "huge", "balance", "split")
_LONG_AGO = "2025-01-01T00:00:00Z"


class Frontend(NamedTuple):
    address: Address
    port: int
    protocol: Transport = Transport.TCP


class Load(NamedTuple):
    services: int
    endpoints: int
    # "mixed", "annotated", or empty.
    variety: str

    @classmethod
    def parse(cls, text: str) -> "Load":
        found = re.fullmatch(r"(?:(mixed|annotated)-)?([1-9]\d*)x([1-9]\d*)", text)
        if not found:
            raise ValueError(text)
        load = cls(int(found[2]), int(found[3]), found[1] or "")
        most = _MOST_MIXED_SERVICES if load.variety == "mixed" else _MOST_SERVICES
        if not 10 <= load.services <= most or load.endpoints >= _SLICE_SIZE:
            raise ValueError(text)
        return load

    def __str__(self) -> str:
        return f"{self.variety}-{self.services}x{self.endpoints}".lstrip("-")


class Workload:
    def __init__(self, load: Load) -> None:
        self.load = load
        self.documents: list[Document] = []
        self.frontends: list[Frontend] = []
        # The Services that get changed: a ClusterIP of each, and the slice behind it.
        self.changeable: list[tuple[Frontend, Document]] = []
        # The same for the others, by kind.
        self.unusual: dict[str, list[tuple[Frontend, Document]]] = {}
        self.endpoint_count = 0
        self._pod_numbers = itertools.count(2)
        self._node_ports = itertools.count(30000)
        for number in range(load.services):
            self._add(number, self._kind(number))

    def service(self, number: int, kind: str = "plain") -> Document:
        name = f"service-{number}"
        families = list(Family) if kind == "dual" else [Family.IPV4]
        addresses = [_nth(_CLUSTER_IPS[family], number + 0x100) for family in families]
        service = objects.service(
            name, *addresses, selector={"app": name}, **self._spec(number, kind)
        )
        service["metadata"]["labels"] = {"app": name, "app.kubernetes.io/managed-by": "bench"}
        if kind in _ANNOTATIONS:
            service["metadata"]["annotations"] = {f"kube-proxy-py/{kind}": _ANNOTATIONS[kind]}
        return _with_managed_fields(service)

    def slices(self, service: Document, size: int) -> Iterator[Document]:
        name, protocol = service["metadata"]["name"], service["spec"]["ports"][0]["protocol"]
        for family, start in itertools.product(
            service["spec"]["ipFamilies"], range(0, size, _SLICE_SIZE)
        ):
            count = min(_SLICE_SIZE, size - start)
            endpoints = [self.new_endpoint(Family(family)) for _ in range(count)]
            if service["spec"].get("externalTrafficPolicy") == "Local":
                endpoints[0]["nodeName"] = NODE
            document = objects.endpoint_slice(
                name, endpoints, port=TARGET_PORT, protocol=protocol, family=family
            )
            owner = {"apiVersion": "v1", "kind": "Service", "name": name, "uid": str(uuid.uuid4())}
            document["metadata"]["name"] += f"-{start}"
            document["metadata"]["ownerReferences"] = [owner]
            document["metadata"]["annotations"] = {TRIGGER_TIME_ANNOTATION: _LONG_AGO}
            yield _with_managed_fields(document)

    def new_endpoint(self, family: Family = Family.IPV4) -> Document:
        number = next(self._pod_numbers)
        address = _nth(ENDPOINT_RANGES[family is Family.IPV6].first, number)
        node = f"node-{1 + number % _NODES}"
        pod = {
            "kind": "Pod",
            "namespace": "default",
            "name": f"pod-{number}",
            "uid": str(uuid.uuid4()),
        }
        endpoint = objects.endpoint(address, node, ready=True, serving=True, terminating=False)
        return endpoint | {"zone": f"zone-{number % 3}", "targetRef": pod}

    def _add(self, number: int, kind: str) -> None:
        service = self.service(number, kind)
        slices = list(self.slices(service, _HUGE_SIZE if kind == "huge" else self.load.endpoints))
        self.documents += (service, *slices)
        self.frontends += frontends_of(service)
        self.endpoint_count += sum(len(each["endpoints"]) for each in slices)
        group = self.unusual.setdefault(kind, []) if kind in _NOT_PLAIN else self.changeable
        group.append((frontends_of(service)[0], slices[0]))

    def _kind(self, number: int) -> str:
        if self.load.variety == "annotated" and number % 10 == 0:
            return list(_ANNOTATIONS)[number // 10 % len(_ANNOTATIONS)]
        if self.load.variety != "mixed":
            return "plain"
        if number % 2000 == _CYCLE - 1:
            return "huge"
        return _MIX[number % _CYCLE] if number % _CYCLE < len(_MIX) else "plain"

    def _spec(self, number: int, kind: str) -> dict[str, Any]:
        if kind not in ("node port", "ranges", "local"):
            return {"affinity": {"sessionAffinity": "ClientIP"}, "udp": {"protocol": "UDP"}}.get(
                kind, {}
            )
        spec: dict[str, Any] = {"node_port": next(self._node_ports)}
        if kind != "node port":
            spec["ingress"] = [_nth(_BALANCERS, number)]
        if kind == "ranges":
            spec["loadBalancerSourceRanges"] = [str(POD_CIDRS[0]), "203.0.113.0/24"]
        if kind == "local":
            spec |= {
                "externalTrafficPolicy": "Local",
                "healthCheckNodePort": next(self._node_ports),
            }
        return spec


def frontends_of(service: Document) -> list[Frontend]:
    (port,) = service["spec"]["ports"]
    ingress = service.get("status", {}).get("loadBalancer", {}).get("ingress", ())
    places = [(ip, port["port"]) for ip in service["spec"]["clusterIPs"]]
    places += [(entry["ip"], port["port"]) for entry in ingress]
    places += [(NODE_IP, port["nodePort"])] if port["nodePort"] else []
    return [
        Frontend(parse_address(ip), number, Transport[port["protocol"]]) for ip, number in places
    ]


def _with_managed_fields(document: Document) -> Document:
    """The API server's record of who wrote each field, which a proxy must read past."""

    def fields(value: object) -> Document:
        if not isinstance(value, dict):
            return {}
        return {".": {}} | {f"f:{name}": fields(each) for name, each in value.items()}

    document["metadata"]["managedFields"] = [
        {
            "manager": "kube-controller-manager",
            "operation": "Update",
            "apiVersion": document["apiVersion"],
            "time": _LONG_AGO,
            "fieldsType": "FieldsV1",
            "fieldsV1": fields(document),
        }
    ]
    return document


def _nth(first: Address, number: int) -> str:
    return format_address((int.from_bytes(first) + number).to_bytes(len(first)))
