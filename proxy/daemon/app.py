"""Starts the daemon's parts in order, and joins them."""

import gc
import logging
import time
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from proxy import __version__
from proxy.backends import load_mode
from proxy.cluster import resources
from proxy.cluster.client import ApiClient
from proxy.cluster.events import Event, EventRecorder
from proxy.cluster.lookup import is_service_live
from proxy.cluster.node_manager import NodeManager
from proxy.cluster.objects import Key
from proxy.cluster.reflector import Reflector
from proxy.config.options import Options
from proxy.config.watch import config_file_changed
from proxy.conntrack.reconciler import FlowReconciler
from proxy.daemon.audit import Reader
from proxy.daemon.cleanup import clean_up, start_sweep, succeed_others
from proxy.daemon.families import check_families
from proxy.daemon.host import Footing
from proxy.daemon.loop import Periods, SyncLoop
from proxy.daemon.pending import Pending
from proxy.daemon.reporter import Reporter
from proxy.daemon.supervisor import FatalError, Supervisor
from proxy.net import Family, format_address, parse_address
from proxy.plan.localhost import relay_address
from proxy.platform.api import Lock, Platform
from proxy.settings import DetectLocal
from proxy.status.connections import Connections
from proxy.status.status import Status

if TYPE_CHECKING:
    from proxy.daemon.relay import Relay

log = logging.getLogger(__name__)

_CLEANUP_PATIENCE_SECONDS = 2
_CONFIG_POLL_SECONDS = 1
_HANDOVER_SECONDS = 0.1
_REHEARSAL_RETRY_SECONDS = 2


def run(options: Options, supervisor: Supervisor, platform: Platform) -> None:
    """Returns only for --cleanup and --init-only."""
    try:
        platform.require_privileges()
        if options.cleanup:
            _clean_up_everything(options, platform)
            return
        mode = options.settings.mode
        if (needed := load_mode(mode).platform) != platform.name:
            raise FatalError(f"{mode} mode runs only on {needed.title()}")
        platform.prepare(options, supervisor.spawn)
        daemon = Daemon(options, supervisor, platform)
        daemon.set_up_host()
        if not options.init_only:
            daemon.serve()
        log.info("Exiting: the node is set up, and --init-only was given")
    except OSError as error:
        raise FatalError(str(error)) from error


def _clean_up_everything(options: Options, platform: Platform) -> None:
    kernel = platform.open_kernel()
    with closing(platform.open_lock(kernel)) as lock:
        if not lock.acquire(_CLEANUP_PATIENCE_SECONDS):
            raise FatalError("kube-proxy-py is running on this node, and would put its rules back")
        if not clean_up(platform.name, kernel, platform.families(), options.settings, heir=None):
            raise FatalError("the clean-up is incomplete")


class Daemon:
    def __init__(self, options: Options, supervisor: Supervisor, platform: Platform) -> None:
        """Waits for the Node, on which the families and the plan depend."""
        config, settings = options.config, options.settings
        self._options = options
        self._platform = platform
        self._spawn = supervisor.spawn
        self._flows: dict[Family, FlowReconciler] = {}
        if options.config_file:
            self._spawn("config", partial(_watch_config, options))
        self._client = ApiClient.connect(config.client_connection.kubeconfig, options.master)
        self._events = EventRecorder(self._client, options.node_name)
        needs_pod_cidrs = settings.detect_local is DetectLocal.NODE_CIDR
        self._nodes = NodeManager(
            options.node_name, needs_pod_cidrs, supervisor.fail, parse_address(config.bind_address)
        )
        node_resource = resources.node_named(options.node_name)
        self._spawn("node", Reflector(self._client, node_resource, self._nodes.deliver).run)
        self._footing = footing = Footing(platform, settings, self._nodes.settle())
        self._kernel, self._families = footing.kernel, footing.families
        check_families(settings, footing.node, footing.families)

    def set_up_host(self) -> None:
        self._platform.set_limits(self._kernel, self._options.config)
        self._footing.set_sysctls()

    def serve(self) -> NoReturn:
        status = Status(
            self._options,
            self._families,
            post_event=self._post_listen_event,
            problems=self._footing.planner.problems,
            connections=self._start_counting() if self._options.settings.service_metrics else None,
        )
        pending = self._follow_cluster(status)
        self._spawn("status", status.serve)
        with closing(self._platform.open_lock(self._kernel)) as lock:
            _wait_for_turn(lock, status, self._footing)
            status.bind()
            self._announce()
            self._sync_for_ever(self._make_loop(pending, status), lock)

    def _start_counting(self) -> Connections:
        kernel = self._platform.open_kernel(beside=self._kernel)
        return Connections(partial(self._footing.mode.read_counts, kernel), self._families)

    def _follow_cluster(self, status: Status) -> Pending:
        client, pending = self._client, Pending(status)
        client.on_request = status.api_request
        self._nodes.subscribe(on_facts=pending.set_node, on_eligibility=status.set_node_eligible)
        contact = status.api_contact
        slices = Reflector(client, resources.SLICES, pending.add_slices, on_contact=contact)
        services = Reflector(client, resources.SERVICES, pending.add_services, on_contact=contact)
        cidrs = Reflector(client, resources.SERVICE_CIDRS, pending.add_service_cidrs)
        self._spawn("slices", slices.run)
        self._spawn("services", services.run)
        self._spawn("service CIDRs", cidrs.run)
        return pending

    def _announce(self) -> None:
        node = self._footing.node
        fields = {
            "version": __version__,
            "mode": self._options.settings.mode,
            "node": node.name,
            "IPs": list(map(format_address, node.ips)),
            "ipFamilies": self._families,
        }
        log.info("Starting", extra=fields)
        event = Event("Node", node.name, "Starting", "StartKubeProxy", is_warning=False)
        self._events.record(event)
        self._spawn("events", self._events.run)

    def _post_listen_event(self, service: Key, reason: str, note: str) -> None:
        self._events.record(Event("Service", service, reason, "Listen", note))

    def _make_loop(self, pending: Pending, status: Status) -> SyncLoop:
        tracked = self._families if self._platform.tracks_flows else ()
        self._flows = {family: self._start_flow_reconciler(family, status) for family in tracked}
        reader = Reader(self._platform.open_kernel(beside=self._kernel))
        self._spawn("audit", reader.run)
        return SyncLoop(
            kernel=self._kernel,
            mode=self._footing.mode,
            settings=self._options.settings,
            node=self._footing.node,
            planner=self._footing.planner,
            pending=pending,
            observer=Reporter(status, self._events, self._flows, self._start_relays(status)),
            periods=Periods(
                self._options.sync_period,
                self._options.min_sync_period,
                not self._options.is_min_sync_given,
            ),
            read_aside=reader.submit,
        )

    def _start_flow_reconciler(self, family: Family, status: Status) -> FlowReconciler:
        kernel = self._platform.open_kernel(beside=self._kernel)
        flows = FlowReconciler(
            kernel,
            family,
            on_pass=partial(status.conntrack_pass, family),
            on_busy=partial(status.conntrack_busy, family),
            is_live=partial(is_service_live, self._client),
        )
        self._spawn(f"{family} flows", flows.run)
        return flows

    def _start_relays(self, status: Status) -> dict[Family, "Relay"]:
        relays = {}
        for family in self._families:
            if address := relay_address(family, self._options.settings):
                # Imported late, so that only a node that relays pays for asyncio.
                from proxy.daemon.relay import Relay

                report = partial(status.relay_listening, family)
                relays[family] = Relay(address, report, self._post_listen_event)
                self._spawn(f"{family} relay", relays[family].run)
        return relays

    def _sync_for_ever(self, loop: SyncLoop, lock: Lock) -> NoReturn:
        _sync_at_first(loop)
        log.info("The rules are in place")
        # Only now, so that no connection finds the node without rules.
        platform, settings = self._platform.name, self._options.settings
        kernel = self._platform.open_kernel(beside=self._kernel)
        attempt = partial(succeed_others, platform, kernel, self._families, settings, self._flows)
        start_sweep(attempt, self._options.sync_period)
        while True:
            repairs = loop.repairs
            loop.wait()
            loop.step()
            if not lock.keep(after_repair=loop.repairs > repairs):
                raise FatalError("another instance has begun to write this node's rules")


def _sync_at_first(loop: SyncLoop) -> None:
    """What this makes is much, and mostly stays. A collection that walked it would delay a sync."""
    while not loop.has_synced:
        gc.disable()
        loop.wait()
        loop.step()
        if loop.has_synced:
            gc.freeze()
        gc.enable()  # Each time round, since the API server may be away for hours.


def _watch_config(options: Options) -> NoReturn:
    while not config_file_changed(options):
        time.sleep(_CONFIG_POLL_SECONDS)
    raise FatalError(f"the configuration file {options.config_file} was updated")


def _wait_for_turn(lock: Lock, status: Status, footing: Footing) -> None:
    # To stand by is to be ready, whereupon a surge rollout stops the instance that works.
    while not lock.try_acquire() and not footing.rehearse():
        time.sleep(_REHEARSAL_RETRY_SECONDS)
    if not lock.try_acquire():
        status.stand_by()
        log.info("Another process holds this node's lock; standing by to take over")
        lock.acquire()
        # A process that is ending may free the lock a moment before its health ports.
        time.sleep(_HANDOVER_SECONDS)
