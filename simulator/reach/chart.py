"""The map: a row for outside and for each workload, and a column for each Service port."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec import Struct

from proxy.cluster.objects import Key
from simulator.inputs.wording import some_of
from simulator.model.cluster import Cluster, InputError
from simulator.model.pods import Basis, Identity, Pod
from simulator.policy.dns import Query
from simulator.reach.dns import Queries
from simulator.reach.outage import Consequence, consequences
from simulator.reach.surveyor import Access, Reach, Surveyor
from simulator.reach.targets import Target, service_targets

MAX_CELLS = 4_000_000
OUTSIDE = "outside"


class Client(Struct, frozen=True, eq=False):
    """A workload, a pod that has none, or with no pods, all that is outside the cluster."""

    kind: str
    key: Key
    pods: tuple[Pod, ...] = ()

    @property
    def namespace(self) -> str:
        return self.key.rpartition("/")[0]

    def __str__(self) -> str:
        return f"{self.kind} {self.key}" if self.pods else OUTSIDE


class Row(Struct, frozen=True):
    client: Client
    # One for each target.
    accesses: list[Access]
    # Set if policy keeps any of its pods from DNS.
    failed_query: Query | None = None

    @property
    def dns_label(self) -> str:
        return "no DNS?" if self.failed_query and self.failed_query.caveats else "no DNS"


class Chart(Struct, frozen=True):
    targets: list[Target]
    rows: list[Row]
    # What has no row or column, in sentences.
    omissions: list[str]
    # Of losing the nodes that were taken away.
    consequences: list[Consequence]

    @property
    def summary(self) -> str:
        counts = Counter(access.reach for row in self.rows for access in row.accesses)
        doubts = sum(bool(access.caveats) for row in self.rows for access in row.accesses)
        tally = ", ".join(f"{counts[reach]:,} {reach}" for reach in Reach)
        return (
            f"Clients: {len(self.rows):,}. Service ports: {len(self.targets):,}. "
            f"Pairs that connect: {tally}.{f' In doubt: {doubts:,}.' if doubts else ''}"
        )


def draw_chart(surveyor: Surveyor, sources: Sequence[str] = (), to: Sequence[str] = ()) -> Chart:
    """`sources` and `to` keep only some namespaces, or objects given as NAMESPACE/NAME."""
    cluster = surveyor.cluster
    everything = service_targets(cluster, surveyor.catalog)
    clients = clients_of(cluster)
    _check_names("--from", sources, [each.key for each in clients])
    _check_names("--to", to, [each.key for each in everything])
    clients = [each for each in clients if _is_chosen(each.key, sources)]
    targets = [each for each in everything if _is_chosen(each.key, to)]
    queries = Queries(surveyor, everything)
    rows = [
        Row(client, accesses, queries.first_failure(client.pods))
        for client, accesses in zip(clients, _survey(surveyor, clients, targets), strict=True)
    ]
    return Chart(targets, rows, _omissions(cluster, everything), consequences(cluster))


def _survey(surveyor: Surveyor, clients: list[Client], targets: list[Target]) -> list[list[Access]]:
    """For each client, its access to each target."""
    if len(clients) * len(targets) > MAX_CELLS:
        raise InputError(
            f"{len(clients):,} workloads and {len(targets):,} ports make over {MAX_CELLS:,} "
            "pairs; choose fewer with --from or --to"
        )
    rows: list[list[Access]] = [[] for _ in clients]
    for target in targets:
        for client, row in zip(clients, rows, strict=True):
            pods = client.pods
            row.append(surveyor.from_pods(pods, target) if pods else surveyor.from_outside(target))
    return rows


def clients_of(cluster: Cluster) -> list[Client]:
    """Outside, and then by namespace and name."""
    pods: dict[Identity, list[Pod]] = defaultdict(list)
    for pod in cluster.pods.values():
        if pod.addresses:
            pods[workload_of(pod)].append(pod)
    clients = [Client(kind, key, tuple(found)) for (kind, key), found in pods.items()]
    clients.sort(key=lambda client: (client.namespace, client.key, client.kind))
    return [Client(OUTSIDE, OUTSIDE), *clients]


def workload_of(pod: Pod) -> Identity:
    if pod.basis is Basis.ENDPOINT and not pod.owner:
        return "Pods", f"{pod.namespace}/(endpoints)"
    return pod.owner or ("Pod", pod.key)


def _is_chosen(key: Key, names: Sequence[str]) -> bool:
    return not names or key in names or key.partition("/")[0] in names


def _check_names(flag: str, names: Sequence[str], keys: list[Key]) -> None:
    known = dict.fromkeys([*(key.partition("/")[0] for key in keys), *keys])
    for name in names:
        if name not in known:
            raise InputError(f"{flag}: the map has nothing in {name!r}; it has {some_of(known, 8)}")


def _omissions(cluster: Cluster, targets: list[Target]) -> list[str]:
    shown = {each.key for each in targets}
    running = {pod.owner for pod in cluster.pods.values()}
    groups = {
        "Services with no port for the proxy or its clients, such as ExternalName": [
            key for key in cluster.services if key not in shown
        ],
        "workloads with no running pod": [
            f"{each.kind} {each.key}"
            for identity, each in cluster.workloads.items()
            if identity not in running and not each.owner
        ],
    }
    return [f"Left out {what}: {some_of(names)}." for what, names in groups.items() if names]
