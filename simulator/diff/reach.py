"""The workloads that a change of policy connects or cuts off."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from proxy.net import format_address
from proxy.settings import Settings
from simulator.model.cluster import Cluster
from simulator.policy.parties import Party
from simulator.policy.plugin import Plugin
from simulator.reach.chart import OUTSIDE, clients_of
from simulator.reach.dns import Queries
from simulator.reach.outside import clients_among, ranges_drawn
from simulator.reach.surveyor import Access, Reach, Surveyor, in_short
from simulator.reach.targets import Target, bare_targets, service_targets, sockets_of

# A client's name, and its access on each side.
_Pairs: TypeAlias = Iterator[tuple[str, Access, Access]]


class ReachChange(NamedTuple):
    target: str
    clients: list[str]
    before: Access
    after: Access

    @property
    def is_loss(self) -> bool:
        return self.after.share < self.before.share


class _Side:
    def __init__(self, cluster: Cluster, settings: Settings, plugin: Plugin) -> None:
        self.surveyor = Surveyor(cluster, settings, plugin)
        services = service_targets(cluster, self.surveyor.catalog)
        everything = *services, *bare_targets(cluster, services)
        self.targets = {f"{each.kind} {each}": each for each in everything}
        self.clients = {str(each): each.pods for each in clients_of(cluster) if each.pods}
        self._queries = Queries(self.surveyor, services)
        self._plugin = plugin
        self.ground = settings, cluster.nodes

    def traits_of_client(self, client: str) -> list[object]:
        """All that decides what it reaches, in values that can be compared across sides."""
        parties = self._plugin.parties
        pods = self.clients[client]
        return [self._traits(parties.of(pod, each)) for pod in pods for each in pod.addresses]

    def traits_of_target(self, target: Target) -> list[object]:
        parties = self._plugin.parties
        servers = (parties.listening(ip, target.protocol, port) for ip, port in sockets_of(target))
        offers = ((each.offer.service, each.offer.endpoints) for each in target.frontends)
        return [target.sockets, *offers, *map(self._traits, servers)]

    def _traits(self, party: Party) -> object:
        profile, pod = self._plugin.profile(party), party.pod
        rules = [(p.key, p.rules) for p in (*profile.ingress.policies, *profile.egress.policies)]
        labels = self._plugin.parties.namespace_labels(party.namespace)
        about = pod and (pod.key, pod.node, pod.labels, pod.ports, pod.host_network)
        return party.address, about, labels, rules

    def to_dns(self, client: str) -> Access:
        failure = self._queries.first_failure(self.clients[client])
        if failure is None or failure.refusal is None:
            return Access(Reach.WHOLLY, 1)
        if failure.is_guess:
            return Access(Reach.WHOLLY, 1, (), failure.caveats)
        return Access(Reach.NOT_AT_ALL, 0, (in_short(failure.refusal),), failure.caveats)


def reach_changes(
    before: tuple[Cluster, Settings], after: tuple[Cluster, Settings]
) -> list[ReachChange]:
    """Only those in which policy has a part, between workloads and ports that both sides have."""
    plugins = Plugin(before[0]), Plugin(after[0])
    if not any(plugin.policies for plugin in plugins):
        return []
    old, new = _Side(*before, plugins[0]), _Side(*after, plugins[1])
    clients = [name for name in new.clients if name in old.clients]
    found = _grouped("DNS", ((each, old.to_dns(each), new.to_dns(each)) for each in clients))
    # Most changes touch few pods, and trying every pair would take minutes in a large cluster.
    altered = [
        each
        for each in clients
        if old.ground != new.ground or old.traits_of_client(each) != new.traits_of_client(each)
    ]
    have_moved = old.ground != new.ground or any(
        len(old.clients[each]) != len(new.clients[each]) for each in altered
    )
    for name, target in new.targets.items():
        if earlier := old.targets.get(name):
            is_same = old.traits_of_target(earlier) == new.traits_of_target(target)
            is_rescaled = have_moved or {*sockets_of(earlier)} != {*sockets_of(target)}
            pairs = _from_outside(old.surveyor, new.surveyor, earlier, target)
            found += _grouped(name, pairs, is_rescaled)
            pairs = _from_pods(old, new, earlier, target, altered if is_same else clients)
            found += _grouped(name, pairs, is_rescaled)
    return found


def _from_pods(old: _Side, new: _Side, was: Target, now: Target, clients: list[str]) -> _Pairs:
    for name in clients:
        before = old.surveyor.from_pods(old.clients[name], was)
        yield name, before, new.surveyor.from_pods(new.clients[name], now)


def _from_outside(old: Surveyor, new: Surveyor, was: Target, now: Target) -> _Pairs:
    """Each side's own clients might all lie where the two agree."""
    ranges = [*ranges_drawn(old.plugin, was), *ranges_drawn(new.plugin, now)]
    for client in clients_among(new.cluster, new.catalog, ranges) if now.entrances else ():
        before, after = old.from_address(client, was), new.from_address(client, now)
        if before and after:
            yield f"{OUTSIDE} ({format_address(client)})", before, after


def _grouped(target: str, pairs: _Pairs, is_rescaled: bool = False) -> list[ReachChange]:
    clients: dict[tuple[Access, Access], list[str]] = defaultdict(list)
    for client, was, now in pairs:
        if was.share != now.share and _is_policys_doing(was, now, is_rescaled):
            clients[was, now].append(client)
    return [ReachChange(target, names, was, now) for (was, now), names in clients.items()]


def _is_policys_doing(was: Access, now: Access, is_rescaled: bool) -> bool:
    """A share that only follows the number of replicas is none."""
    worse, better = sorted((was, now), key=lambda each: each.share)
    has_new_cause = was.reach is not now.reach or not {*worse.reasons} <= {*better.reasons}
    return worse.is_filtered and (has_new_cause or not is_rescaled)
