"""Keeps one family's virtual servers, addresses, ipsets and chains equal to the plan.

None of these has transactions, so order does the work: a frontend is in its sets before it has a
virtual server, and has that before its address is bound. It leaves its sets last.
"""

import logging
from collections.abc import Collection, Mapping

from proxy.backends.api import Differences, Survey, two_sided
from proxy.backends.chain_keeper import ChainKeeper
from proxy.backends.ipvs.chains import layout
from proxy.backends.ipvs.clean_up import destroy_sets
from proxy.backends.ipvs.device import Device
from proxy.backends.ipvs.members import Members
from proxy.backends.ipvs.offers import Moves, Offers
from proxy.backends.ipvs.servers import Servers
from proxy.backends.ipvs.sets import recorded_frontends, upstream_set_names
from proxy.cluster.objects import Key
from proxy.kernel.api import Kernel
from proxy.kernel.ipvs.api import Listener, Timeouts
from proxy.net import Address, Family, format_address
from proxy.plan.model import NodePlan, Place, Plan
from proxy.plan.problems import ENDPOINT_REFUSED, Problem
from proxy.settings import IpvsSettings

log = logging.getLogger(__name__)

_SAMPLE_SIZE = 4


class IpvsBackend:
    def __init__(self, kernel: Kernel, family: Family, settings: IpvsSettings) -> None:
        self._kernel = kernel
        self._family = family
        self._settings = settings
        self._timeouts = Timeouts(
            settings.tcp_timeout, settings.tcp_fin_timeout, settings.udp_timeout
        )
        self._chains = ChainKeeper(kernel.iptables, family)
        self._servers = Servers(kernel.ipvs, family, settings)
        self._unchecked: list[Listener] = []
        self._start_afresh(None)

    def reconcile(self, plan: Plan) -> bool:
        self._start_afresh(plan.node)
        self._set_timeouts()
        differed = self._device.create() | self._members.create_sets()
        to_bind, to_unbind = self._take_in_whole(plan)
        missing, stale = self._members.compare()
        if stale:
            self._servers.claim(recorded_frontends(self._kernel.ipsets, self._family))

        self._members.add(missing)
        # The rules come first, so that no frontend is ever open without its source ranges. But a
        # predecessor's must serve until all that ours lead to is in place.
        has_predecessor = self._chains.has_predecessor()
        if not has_predecessor:
            differed |= self._chains.reconcile(layout(plan.node))
        differed |= self._servers.reconcile(self._offers.current)
        self._device.write(to_bind, to_unbind)
        self._members.remove(stale)
        if has_predecessor:
            differed |= self._chains.reconcile(layout(plan.node))
        for warning in destroy_sets(self._kernel.ipsets, upstream_set_names(self._family)):
            log.warning("Left part of another proxy's state", extra={"reason": warning})
        return differed or bool(to_bind or to_unbind or missing or stale)

    def take_udp_frontends(self) -> Collection[Place]:
        """Only iptables mode's: IPVS ends a virtual server's flows when it is deleted."""
        return self._chains.take_udp_frontends()

    def apply(self, plan: Plan, changed: Collection[Key]) -> None:
        if plan.node != self._node:
            self.reconcile(plan)
        else:
            moves = self._offers.update(plan, changed)
            self._write(moves, *self._device.follow(moves))

    def survey(self, plan: Plan) -> Survey:
        refused = self._servers.refused_changes()

        def search(kernel: Kernel) -> Differences:
            return IpvsBackend(kernel, self._family, self._settings)._differences(plan) - refused

        return search

    def has_drifted(self) -> bool:
        """IPVS announces no change, so each call looks at a few more frontends, in rotation."""
        self._unchecked = self._unchecked or list(self._offers.current)
        sample = self._unchecked[-_SAMPLE_SIZE:]
        del self._unchecked[-_SAMPLE_SIZE:]
        return (
            not all(map(self._is_intact, sample))
            or not self._members.have_right_sizes()
            or self._chains.has_drifted()
        )

    def tidy(self) -> list[Problem]:
        self._servers.end_drains()
        self._write({}, *self._device.follow_host())
        self._chains.look_again()
        return self.left_out()

    def unreached(self) -> set[tuple[Key, Address]]:
        current = self._offers.current
        return {(current[each.listener].service, each.address) for each in self._servers.unusable()}

    def left_out(self) -> list[Problem]:
        refused = {(key, format_address(address)) for key, address in self.unreached()}
        return [
            Problem("Service", key, "endpoints", f"IPVS can't forward to {ip}", ENDPOINT_REFUSED)
            for key, ip in sorted(refused)
        ]

    def statistics(self) -> Mapping[tuple[str, ...], int]:
        return {}

    def _start_afresh(self, node: NodePlan | None) -> None:
        self._node = node
        self._offers = Offers(node.node_port_addresses or () if node else ())
        self._device = Device(self._kernel.links, self._family)
        self._members = Members(self._kernel.ipsets, self._family)

    def _take_in_whole(self, plan: Plan) -> tuple[list[Address], list[Address]]:
        """Returns the addresses to bind and to unbind."""
        moves = self._offers.update(plan, plan.services)
        bindings = self._device.start(moves)
        self._members.count(moves, self._device.bound, ())
        return bindings

    def _differences(self, plan: Plan) -> Differences:
        self._start_afresh(plan.node)
        to_bind, to_unbind = self._take_in_whole(plan)
        missing, stale = (
            [(role, entry) for role, entries in side.items() for entry in entries]
            for side in self._members.compare()
        )
        timeouts = zip(self._timeouts, self._kernel.ipvs.timeouts(), strict=True)
        return {
            *two_sided([*missing, *to_bind], [*stale, *to_unbind]),
            *self._servers.differences(self._offers.current),
            *self._chains.differences(layout(plan.node)),
            *upstream_set_names(self._family).intersection(self._kernel.ipsets.names()),
            *[wanted for wanted, found in timeouts if wanted not in (0, found)],
        }

    def _write(self, moves: Moves, to_bind: list[Address], to_unbind: list[Address]) -> None:
        added, removed = self._members.count(moves, to_bind, to_unbind)
        self._members.add(added)
        self._servers.update(moves)
        self._device.write(to_bind, to_unbind)
        self._members.remove(removed)

    def _is_intact(self, listener: Listener) -> bool:
        offer = self._offers.current.get(listener)
        if offer is None:
            return True
        is_unbound = self._device.has_lost(listener.address)
        return not is_unbound and self._servers.is_intact(listener, offer)

    def _set_timeouts(self) -> None:
        if any(self._timeouts):
            try:
                self._kernel.ipvs.set_timeouts(self._timeouts)
            except OSError as error:
                # Services are better served with the kernel's timeouts than not at all.
                log.warning("Could not set the IPVS timeouts", extra={"err": error})
