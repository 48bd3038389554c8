"""Keeps one family's load balancers and remote endpoints equal to the plan.

HNS has no transactions, so order does the work: an endpoint is made before a load balancer refers
to it, and is deleted after the last has let it go. What HNS refuses is left out and tried again.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from functools import partial
from itertools import cycle

from proxy.backends.api import Differences, Survey
from proxy.backends.kernelspace.balancers import Balancers
from proxy.backends.kernelspace.bids import HEALTH_CHECK, Bids
from proxy.backends.kernelspace.endpoints import Endpoints
from proxy.backends.kernelspace.failures import OUTAGES, REFUSALS, Failures
from proxy.backends.kernelspace.shortfall import Shortfall
from proxy.backends.kernelspace.site import PLUGIN_ENDPOINT, Site, find_network
from proxy.backends.kernelspace.wants import Wants
from proxy.cluster.objects import Key
from proxy.kernel.api import Kernel
from proxy.kernel.hns.api import Hns, HnsError, Listener
from proxy.net import Address, Family
from proxy.plan.model import NodePlan, Plan
from proxy.plan.problems import Problem
from proxy.settings import WinkernelSettings

_SAMPLE_SIZE = 4


class KernelspaceBackend:
    _node: NodePlan
    _bids: Bids
    _endpoints: Endpoints
    _balancers: Balancers
    _wants: Wants
    _shortfall: Shortfall

    def __init__(
        self, hns: Hns, family: Family, settings: WinkernelSettings, is_leaving: bool = False
    ) -> None:
        self._hns = hns
        self._family = family
        self._settings = settings
        self._is_leaving = is_leaving
        self._failures = Failures()
        # What the next `_write` must look at. A dict, so that it goes in the plan's order.
        self._due_listeners: dict[Listener, None] = {}
        self._due_addresses: set[Address] = set()
        self._unchecked: list[Listener] = []
        # HNS announces no change and is slow to ask, so each call takes one of these.
        self._checks = cycle([self._has_lost_balancers, self._has_lost_endpoints, self._has_moved])

    def reconcile(self, plan: Plan) -> bool:
        self._read(plan)
        self._write()
        if self._is_leaving and self._shortfall.refused:
            raise OSError(min(self._shortfall.refused.values()))
        return bool(self._endpoints.writes or self._balancers.writes)

    def apply(self, plan: Plan, changed: Collection[Key]) -> None:
        if plan.node.node_ip != self._node.node_ip:
            self.reconcile(plan)
            return
        self._take_in(plan, changed)
        if self._due_listeners or self._due_addresses:
            self._catch_up(with_routes=self._endpoints.site.network.is_overlay)

    def survey(self, plan: Plan) -> Survey:
        refused = set(self._shortfall.refused)

        def search(kernel: Kernel) -> Differences:
            surveyor = KernelspaceBackend(kernel.hns, self._family, self._settings)
            return {each for each in surveyor._differences(plan) if each[0] not in refused}

        return search

    def has_drifted(self) -> bool:
        return next(self._checks)()

    def tidy(self) -> list[Problem]:
        self._due_listeners |= dict.fromkeys(self._shortfall.lacks)
        for subject in self._shortfall.refused:
            if isinstance(subject, Listener):
                self._due_listeners[subject] = None
            else:
                self._note_news_of([subject])
        self._catch_up(with_routes=True)
        return self.left_out()

    def left_out(self) -> list[Problem]:
        return sorted(set(self._shortfall.problems()))

    def unreached(self) -> set[tuple[Key, Address]]:
        return set(self._shortfall.unreached())

    def take_udp_frontends(self) -> tuple[()]:
        return ()

    def statistics(self) -> Mapping[tuple[str, ...], int]:
        return dict(self._failures.counts)

    def _read(self, plan: Plan) -> None:
        """Forget all that was believed. If HNS can't be read, nothing is written."""
        self._node = plan.node
        network = find_network(self._hns, self._settings.network_name)
        site = Site(self._hns, network, plan.node.node_ip)
        self._endpoints = Endpoints(self._hns, self._family, site)
        self._balancers = Balancers(self._hns, self._family, self._endpoints, self._failures)
        self._bids = Bids(self._family, self._settings)
        self._wants = Wants(self._bids, self._endpoints, self._settings)
        self._endpoints.refresh()
        self._balancers.refresh()
        self._due_listeners, self._due_addresses = {}, self._endpoints.addresses()
        self._shortfall, self._unchecked = Shortfall(self._bids, self._balancers), []
        self._take_in(plan, plan.services)
        self._due_listeners |= dict.fromkeys(self._balancers.listeners)

    def _take_in(self, plan: Plan, changed: Iterable[Key]) -> None:
        for key in changed:
            listeners, addresses = self._bids.replace(key, plan.services.get(key))
            self._due_listeners |= dict.fromkeys(listeners)
            self._due_addresses |= addresses

    def _catch_up(self, with_routes: bool) -> None:
        if with_routes:
            self._follow_routes()
        self._has_lost_endpoints()
        self._write()

    def _follow_routes(self) -> None:
        """An overlay gains a route for each node that joins, perhaps after its pods are listed."""
        known = self._endpoints.site.network
        network = find_network(self._hns, known.name)
        if network.id != known.id:
            raise OSError(f"the HNS network {known.name} has been made anew")
        if network != known:
            self._endpoints.site = Site(self._hns, network, self._node.node_ip)
            self._note_news_of(self._bids.addresses())

    def _note_news_of(self, addresses: Iterable[Address]) -> None:
        for address in addresses:
            self._due_addresses.add(address)
            self._due_listeners |= dict.fromkeys(self._bids.users_of(address))

    def _write(self) -> None:
        """A failure that spares the rest of HNS is raised only after the rest has been written."""
        # A wrong endpoint must be let go and deleted before the right one can have its address.
        outdated = list(filter(self._is_outdated, self._due_addresses))
        self._note_news_of(outdated)
        listeners, self._due_listeners = self._due_listeners, {}
        addresses, self._due_addresses = sorted(self._due_addresses), set()
        self._provide_source_vip()
        errors: list[HnsError] = []
        for _ in range(2 if outdated else 1):
            for address in addresses:
                self._shortfall.refused.pop(address, None)
                self._attempt(address, partial(self._provide, address), errors)
            unsure = {each for each in addresses if errors and self._is_unprovided(each)}
            spared = {each for address in unsure for each in self._bids.users_of(address)}
            for listener in listeners:
                self._shortfall.refused.pop(listener, None)
                if listener not in spared:
                    self._attempt(listener, partial(self._put, listener), errors)
            for address in addresses:
                self._attempt(address, partial(self._prune, address), errors)
        if errors:
            raise errors[0]

    def _attempt(
        self, subject: Listener | Address, work: Callable[[], None], errors: list[HnsError]
    ) -> None:
        try:
            work()
        except HnsError as error:
            if error.code in OUTAGES:
                raise
            if error.code in REFUSALS:
                self._shortfall.refused[subject] = str(error)
            else:
                errors.append(error)

    def _provide_source_vip(self) -> None:
        source_vip = self._wants.source_vip()
        if source_vip and not self._endpoints.has(source_vip) and not self._is_leaving:
            self._endpoints.create(self._endpoints.site.source_endpoint(source_vip))

    def _provide(self, address: Address) -> None:
        if not self._endpoints.has(address) and (wanted := self._wants.remote_endpoint(address)):
            self._endpoints.create(wanted)

    def _put(self, listener: Listener) -> None:
        wanted, lacks = self._wants.balancer(listener)
        self._shortfall.lacks.pop(listener, None)
        if lacks:
            self._shortfall.lacks[listener] = lacks
        if wanted:
            self._balancers.put(listener, wanted, self._bids.current[listener])
        else:
            self._balancers.remove(listener)

    def _prune(self, address: Address) -> None:
        for endpoint_id in self._surplus(address):
            self._endpoints.delete(endpoint_id)

    def _surplus(self, address: Address) -> list[str]:
        if address == self._wants.source_vip():
            return []
        return self._endpoints.surplus(address, self._wants.remote_endpoint(address))

    def _is_missing(self, address: Address) -> bool:
        wanted = self._wants.remote_endpoint(address)
        return bool(wanted and not self._endpoints.serving(wanted))

    def _is_outdated(self, address: Address) -> bool:
        return self._endpoints.has(address) and self._is_missing(address)

    def _is_unprovided(self, address: Address) -> bool:
        """Through a passing failure, for which no pool should shrink."""
        is_settled = self._endpoints.has(address) or address in self._shortfall.refused
        return not is_settled and self._is_missing(address)

    def _differences(self, plan: Plan) -> Iterator[tuple[Hashable, ...]]:
        """Each says what was wanted, or a busy Service would seem to be one lasting fault."""
        self._read(plan)
        for listener in self._due_listeners:
            if not self._balancers.holds(listener, self._wants.balancer(listener)[0]):
                yield listener, self._bids.current.get(listener)
        for address in filter(self._is_amiss, self._due_addresses):
            yield address, self._wants.remote_endpoint(address)
        if (source_vip := self._wants.source_vip()) and not self._endpoints.has(source_vip):
            yield (source_vip,)

    def _is_amiss(self, address: Address) -> bool:
        return self._is_missing(address) or bool(self._surplus(address))

    def _has_moved(self) -> bool:
        known = self._endpoints.site.network
        network = self._hns.network(known.name)
        return network is None or network.id != known.id

    def _has_lost_balancers(self) -> bool:
        touched = self._balancers.refresh()
        self._unchecked = self._unchecked or list(self._balancers.listeners)
        sample = self._unchecked[-_SAMPLE_SIZE:]
        del self._unchecked[-_SAMPLE_SIZE:]
        return not all(map(self._balancers.is_intact, sample)) or not all(
            self._balancers.holds(each, self._wants.balancer(each)[0]) for each in touched
        )

    def _has_lost_endpoints(self) -> bool:
        """Pods come and go all day. Their endpoints are noted, and can wait for the next write."""
        endpoints, source_vip = self._endpoints, self._wants.source_vip()
        come, gone = endpoints.refresh()
        arrivals = {address for each in come for address in endpoints.addresses_of(each)}
        touched = arrivals.union(*map(endpoints.addresses_of, gone))
        self._note_news_of(touched)
        names = {each.name for each in come + gone}
        has_root_changed = self._settings.root_endpoint_name in names
        if has_root_changed or PLUGIN_ENDPOINT in names:
            self._due_listeners |= {
                listener: None
                for listener, bid in self._bids.current.items()
                if bid.kind == HEALTH_CHECK or PLUGIN_ENDPOINT in names
            }
        return (
            (has_root_changed and self._settings.forward_health_checks)
            or source_vip in touched
            or any(map(self._bids.users_of, arrivals))
            or any(map(self._is_amiss, touched))
        )
