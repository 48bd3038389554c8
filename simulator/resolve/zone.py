"""The address records that cluster DNS serves, as Kubernetes specifies them and CoreDNS adds to."""

from collections.abc import Iterator

from msgspec import Struct

from proxy.cluster.objects import Key, Service
from proxy.net import Address, format_address
from simulator.inputs.wording import some_of
from simulator.model.addresses import address_or_none
from simulator.model.cluster import Cluster
from simulator.resolve.frontends import cluster_ips

DEFAULT_DOMAIN = "cluster.local"


class Record(Struct, frozen=True):
    """With neither addresses nor an alias, it stands for a name that just fails to exist."""

    # The rest of a sentence that starts with the name.
    meaning: str
    service: Key = ""
    addresses: tuple[Address, ...] = ()
    alias: str = ""


class _Member(Struct, frozen=True):
    hostname: str
    address: Address
    is_ready: bool


class Zone:
    def __init__(self, cluster: Cluster, domain: str = DEFAULT_DOMAIN) -> None:
        self.cluster = cluster
        self.domain = domain.strip(".").lower()

    def holds(self, name: str) -> bool:
        return name.endswith(f".{self.domain}")

    def name_of(self, service: Key) -> str:
        namespace, _, name = service.partition("/")
        return f"{name}.{namespace}.svc.{self.domain}"

    def record(self, name: str) -> Record | None:
        """For a whole name, in lower case and without its last dot."""
        match name.removesuffix(f".{self.domain}").split(".") if self.holds(name) else None:
            case [dashed, _, "pod"] if address := _undashed(dashed):
                return Record("spells out a pod's address", addresses=(address,))
            case [*host, bare, namespace, "svc"] if len(host) < 2:
                service = self.cluster.services.get(f"{namespace}/{bare}")
                if service:
                    return self._of_host(service, host[0]) if host else self._of_service(service)
        return None

    def _of_service(self, service: Service) -> Record:
        key = service.key
        if service.spec.type == "ExternalName":
            alias = self.cluster.documents["Service", key]["spec"].get("externalName", "")
            return Record(f"is ExternalName Service {key}, an alias of {alias}", key, alias=alias)
        if addresses := cluster_ips(service):
            return Record(f"is the ClusterIP of Service {key}", key, tuple(addresses))
        members = list(self._members(key))
        if ready := dict.fromkeys(each.address for each in members if each.is_ready):
            return Record(f"lists the ready endpoints of headless Service {key}", key, (*ready,))
        lack = "no endpoint that is ready" if members else "no endpoints"
        return Record(f"would be headless Service {key}, but that has {lack}", key)

    def _of_host(self, service: Service, hostname: str) -> Record:
        key, members = service.key, list(self._members(service.key))
        named = [each for each in members if each.hostname == hostname]
        if ready := dict.fromkeys(each.address for each in named if each.is_ready):
            return Record(f"is one endpoint of Service {key}", key, (*ready,))
        if named:
            remedy = "publishNotReadyAddresses would give it its name sooner"
            return Record(f"would be an endpoint of Service {key} that isn't ready; {remedy}", key)
        pod = self.cluster.pods.get(f"{service.metadata.namespace}/{hostname}")
        if pod and (pod.hostname, pod.subdomain) != (hostname, service.metadata.name):
            has = f"{pod.hostname or 'none'} and {pod.subdomain or 'none'}"
            return Record(
                f"needs a pod with the hostname {hostname} and the subdomain (a StatefulSet's "
                f"serviceName) {service.metadata.name}, but pod {pod.key} has {has}",
                key,
            )
        hostnames = some_of(dict.fromkeys(each.hostname for each in members)) or "none"
        return Record(f"would be an endpoint of Service {key}, which has {hostnames}", key)

    def _members(self, service: Key) -> Iterator[_Member]:
        for key, endpoint_slice in self.cluster.slices.items():
            if endpoint_slice.service_key == service:
                written = self.cluster.documents["EndpointSlice", key].get("endpoints") or ()
                for endpoint, fields in zip(endpoint_slice.endpoints or (), written, strict=True):
                    for address in filter(None, map(address_or_none, endpoint.addresses)):
                        hostname = fields.get("hostname") or _dashed(address)
                        yield _Member(hostname, address, endpoint.conditions.ready is not False)


def _dashed(address: Address) -> str:
    return format_address(address).replace(".", "-").replace(":", "-")


def _undashed(label: str) -> Address | None:
    return address_or_none(label.replace("-", ".")) or address_or_none(label.replace("-", ":"))
