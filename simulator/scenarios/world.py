"""The objects of a scenario as its steps change them."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from proxy.cluster.objects import ZONE_LABEL, EndpointSlice, Key, Service
from proxy.net import format_address
from proxy.settings import Settings
from simulator.inputs import Sourced, build_cluster
from simulator.inputs.kinds import is_namespaced, objects_in, read_object
from simulator.inputs.wording import suggestion
from simulator.model.cluster import Cluster, Document, InputError, key_of
from simulator.network.topology import lay_out
from simulator.resolve.resolver import Resolver
from simulator.scenarios.format import Endpoints, File, NodeShorthand, as_list
from simulator.scenarios.places import at
from simulator.scenarios.slices import slices_for, without

_DEFAULT_NODES = {"node-1": NodeShorthand(), "node-2": NodeShorthand()}


class World:
    """Call `settle` after a change, for the cluster and the names that follow from it."""

    def __init__(self, file: File, source: Sourced, included: Iterable[Sourced]) -> None:
        self._families = list(dict.fromkeys(file.families))
        self._addresses = {name: as_list(texts) for name, texts in file.addresses.items()}
        self._objects: dict[tuple[str, Key], Sourced] = {}
        self._endpoints: Endpoints = {}
        self._built: Cluster | None = None
        # The latest version of every Service that there has been, so that a step can still name it.
        self._services: dict[Key, Service] = {}
        self._store(included)
        if file.objects:
            self.apply(source.child("objects"))
        self._add_nodes_and_pods(file, source.origin)
        self.set_endpoints(file.endpoints)

    def apply(self, objects: Sourced) -> None:
        self._store(
            replace(source, value=_dual_stack(source.value))
            if kind == "Service" and len(self._families) > 1
            else source
            for kind, source in objects_in(objects)
        )

    def delete(self, name: str) -> None:
        kind, _, rest = name.partition("/")
        key = key_of(rest) if is_namespaced(kind) else rest
        if self._objects.pop((kind, key), None) is None:
            known = (f"{each}/{key.removeprefix('default/')}" for each, key in self._objects)
            raise InputError(f"delete: there is no {name!r}{suggestion(name, known)}")
        if kind == "Service":
            self._endpoints.pop(key, None)
        elif kind == "Node":
            self._evict(key)

    def set_endpoints(self, endpoints: Endpoints) -> None:
        self._endpoints |= {key_of(name): entries for name, entries in endpoints.items()}

    def settle(self) -> tuple[Cluster, Resolver]:
        objects = self._objects.values()
        self._built = build_cluster(objects, previous=self._built, families=self._families)
        self._services |= self._built.services
        cluster = self._with_slices(self._built)
        return cluster, self._resolver(replace(cluster, services=dict(self._services)))

    def _evict(self, node: str) -> None:
        """A deleted Node's pods go too, and so do the endpoints that were on it."""
        assert self._built is not None
        hosts = self._resolver(self._built).hosts
        for key, entries in self._endpoints.items():
            names = (each if isinstance(each, str) else each.name for each in entries)
            self._endpoints[key] = [
                entry
                for entry, name in zip(entries, names, strict=True)
                if all(peer.node != node for peer in hosts.matching(name)[:1])
            ]
        gone = [pod for pod in self._built.pods.values() if pod.node == node]
        for pod in gone:
            self._objects.pop(("Pod", pod.key), None)
        addresses = {format_address(address) for pod in gone for address in pod.addresses}
        for (kind, key), source in self._objects.items():
            if kind in ("EndpointSlice", "Endpoints"):
                self._objects[kind, key] = replace(source, value=without(source.value, addresses))

    def _resolver(self, cluster: Cluster) -> Resolver:
        return Resolver(cluster, lay_out(cluster, Settings()), self._addresses)

    def _store(self, documents: Iterable[Sourced]) -> None:
        for document in documents:
            for kind, source in objects_in(document):
                self._objects[kind, read_object(kind, source).key] = source

    def _add_nodes_and_pods(self, file: File, origin: str) -> None:
        has_nodes = any(kind == "Node" for kind, _ in self._objects)
        nodes = file.nodes or ({} if has_nodes else _DEFAULT_NODES)
        self._store(Sourced(_node(name, entry), origin) for name, entry in nodes.items())
        known = [key for kind, key in self._objects if kind == "Node"]
        for name, node in file.pods.items():
            if node not in known:
                problem = f"there is no node {node!r}{suggestion(node, known)}"
                raise InputError(f"{origin}: pods.{name}: {problem}")
        self._store(Sourced(_pod(name, node), origin) for name, node in file.pods.items())

    def _with_slices(self, cluster: Cluster) -> Cluster:
        resolver = self._resolver(cluster)
        replaced = {k for k, each in cluster.slices.items() if each.service_key in self._endpoints}
        slices = {key: each for key, each in cluster.slices.items() if key not in replaced}
        documents = {
            (kind, key): document
            for (kind, key), document in cluster.documents.items()
            if kind != "EndpointSlice" or key not in replaced
        }
        for key, entries in self._endpoints.items():
            name = key.removeprefix("default/")
            with at(f"endpoints.{name}"):
                service = documents["Service", resolver.service(name).key]
                for document in slices_for(service, entries, resolver):
                    made = msgspec.convert(document, EndpointSlice)
                    slices[made.key] = made
                    documents["EndpointSlice", made.key] = document
        return replace(cluster, slices=slices, documents=documents)


def _dual_stack(service: Document) -> Document:
    """Unless it names its families itself."""
    spec = service.get("spec")
    if not isinstance(spec, dict) or spec.get("type") == "ExternalName" or "ipFamilies" in spec:
        return service
    return {**service, "spec": {"ipFamilyPolicy": "PreferDualStack", **spec}}


def _node(name: str, entry: NodeShorthand) -> Document:
    labels = {ZONE_LABEL: entry.zone} if entry.zone else {}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}}


def _pod(name: str, node: str) -> Document:
    namespace, _, bare = key_of(name).partition("/")
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": bare, "namespace": namespace},
        "spec": {"nodeName": node, "containers": [{"name": "main", "image": "pause"}]},
    }
