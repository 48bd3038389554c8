"""What-if: a cluster just after it loses some nodes, before any pod has been replaced."""

from collections.abc import Collection, Iterator, Sequence
from enum import StrEnum
from itertools import compress

from msgspec import Struct
from msgspec.structs import replace

from proxy.cluster.objects import EndpointSlice, Key, SliceEndpoint
from proxy.net import Address
from simulator.inputs.wording import quoted, some_of, suggestion
from simulator.model.addresses import addresses_in
from simulator.model.cluster import Cluster, Document, InputError
from simulator.reach.outside import entry_nodes, is_balanced, nodes_in
from simulator.reach.targets import Target, endpoints_behind, service_targets
from simulator.verify.oracle.catalog import Catalog, Frontend, Kind
from simulator.verify.oracle.endpoints import any_usable, local_pool


class Effect(StrEnum):
    NO_ENDPOINTS = "no endpoints"
    LOCAL_DROP = "local drop"
    REBALANCED = "rebalanced"


class Consequence(Struct, frozen=True):
    effect: Effect
    service: Key
    # As "80/TCP".
    port: str
    # It follows the port's name in a sentence.
    message: str
    # The nodes that were taken away.
    lost: str

    @property
    def summary(self) -> str:
        """For a place that names the Service already."""
        return f"without {self.lost}, port {self.port} {self.message}"

    def __str__(self) -> str:
        return f"Without {self.lost}, port {self.port} of Service {self.service} {self.message}."


def nodes_named(cluster: Cluster, names: Sequence[str]) -> list[str]:
    """Each name is node/NAME or zone/NAME."""
    known: dict[str, list[str]] = {f"node/{name}": [name] for name in cluster.nodes}
    for name, node in cluster.nodes.items():
        if zone := node.metadata.labels.zone:
            known.setdefault(f"zone/{zone}", []).append(name)
    for name in names:
        if name not in known:
            kind = name.partition("/")[0]
            alike = [each for each in known if each.startswith(f"{kind}/")]
            advice = f"; it has {some_of(alike, 8)}" if alike else suggestion(name, known)
            advice = advice or ("; no node has a zone" if kind == "zone" else "")
            advice = advice or "; write node/NAME or zone/NAME"
            raise InputError(f"--without: the cluster has no {quoted(name)}{advice}")
    lost = sorted({node for name in names for node in known[name]})
    if len(lost) == len(cluster.nodes):
        raise InputError("--without: that would leave no node")
    return lost


def without(cluster: Cluster, lost: Collection[str]) -> Cluster:
    gone = {key: pod for key, pod in cluster.pods.items() if pod.node in lost}
    addresses = {address for pod in gone.values() for address in pod.addresses}
    for name in lost:
        held = cluster.nodes[name].status.addresses
        addresses.update(addresses_in(each.address for each in held))
    removed = {*(("Node", name) for name in lost), *(("Pod", key) for key in gone)}
    documents = {key: each for key, each in cluster.documents.items() if key not in removed}
    slices = {}
    for key, old in cluster.slices.items():
        kept = [not _is_lost(each, lost, addresses) for each in old.endpoints or ()]
        slices[key] = old if all(kept) else _keeping(old, kept, documents)
    return replace(
        cluster,
        nodes={name: node for name, node in cluster.nodes.items() if name not in lost},
        pods={key: pod for key, pod in cluster.pods.items() if key not in gone},
        slices=slices,
        documents=documents,
        intact=cluster,
    )


def consequences(cluster: Cluster) -> list[Consequence]:
    """Of a cluster that `without` has made; and none of any other."""
    if cluster.intact is None:
        return []
    old_catalog, catalog = Catalog(cluster.intact), Catalog(cluster)
    lost = some_of(sorted(cluster.intact.nodes.keys() - cluster.nodes.keys()))
    before = {str(each): each for each in service_targets(cluster.intact, old_catalog)}
    return list(
        dict.fromkeys(
            Consequence(effect, target.key, target.port_label, message, lost)
            for target in service_targets(cluster, catalog)
            # Whether ranges are served depends on the mode, and they fare as the declared ports do.
            if not any(each.offer.ranges for each in target.frontends)
            for effect, message in _effects(before[str(target)], target, catalog)
        )
    )


def _is_lost(endpoint: SliceEndpoint, nodes: Collection[str], addresses: set[Address]) -> bool:
    return endpoint.node_name in nodes or not addresses.isdisjoint(addresses_in(endpoint.addresses))


def _keeping(
    old: EndpointSlice, kept: list[bool], documents: dict[tuple[str, Key], Document]
) -> EndpointSlice:
    if document := documents.get(("EndpointSlice", old.key)):
        listed = list(compress(document["endpoints"], kept))
        documents["EndpointSlice", old.key] = document | {"endpoints": listed}
    return replace(old, endpoints=tuple(compress(old.endpoints or (), kept)))


def _serves(target: Target) -> bool:
    return bool(target.sockets) or any_usable(endpoints_behind(target))


def _effects(old: Target, new: Target, catalog: Catalog) -> Iterator[tuple[Effect, str]]:
    if not _serves(new):
        if _serves(old):
            result = "connections are refused" if new.frontends else "its name no longer resolves"
            yield Effect.NO_ENDPOINTS, f"loses all its endpoints, so {result}"
        return
    had = {each.node for each in endpoints_behind(old) if each.node and any_usable([each])}
    if lost := sorted(had - {name for name, _ in catalog.sites.nodes}):
        for frontend in new.frontends:
            is_used = frontend.kind is Kind.CLUSTER_IP or frontend in new.entrances
            if frontend.is_local and is_used:
                yield from _local_effects(frontend, catalog, some_of(lost))


def _local_effects(frontend: Frontend, catalog: Catalog, lost: str) -> Iterator[tuple[Effect, str]]:
    """The nodes that remain keep their endpoints, but they get what the lost ones served."""
    if is_balanced(frontend):
        healthy = some_of([each.name for each in entry_nodes(catalog, frontend)], 8)
        yield (
            Effect.REBALANCED,
            f"is served only on {healthy}, where a load balancer that checks health sends what "
            f"{lost} took",
        )
        return
    nodes = nodes_in(catalog, frontend.offer.family)
    bare = [each.name for each in nodes if not local_pool(frontend.offer.endpoints, each.name)]
    if bare and not frontend.offer.asks.local_fallback:
        is_internal = frontend.kind is Kind.CLUSTER_IP
        field = "internalTrafficPolicy" if is_internal else "externalTrafficPolicy"
        moved = "the clients that move" if is_internal else "the traffic that moves"
        yield (
            Effect.LOCAL_DROP,
            f"drops {moved} from {lost} to {some_of(bare, 8)}, since its {field} is Local",
        )
