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
from proxy.cluster.node_manager import NodeManager
from proxy.cluster.objects import Key
from proxy.cluster.reflector import Reflector
from proxy.config.options import Options
from proxy.config.watch import config_file_changed
from proxy.conntrack.reconciler import FlowReconciler
from proxy.daemon import host
from proxy.daemon.audit import Reader
from proxy.daemon.cleanup import Sweep, clean_up
from proxy.daemon.families import check_families, primary_family
from proxy.daemon.loop import Periods, SyncLoop
from proxy.daemon.pending import Pending
from proxy.daemon.reporter import Reporter
from proxy.daemon.supervisor import FatalError, Supervisor
from proxy.kernel.linux import LinuxKernel
from proxy.net import Family, format_address, parse_address
from proxy.plan.localhost import relay_address
from proxy.plan.planner import Planner
from proxy.platform.linux_lock import LinuxLock
from proxy.settings import DetectLocal
from proxy.status.status import Status

if TYPE_CHECKING:
    from proxy.daemon.relay import Relay

log = logging.getLogger(__name__)

_CLEANUP_PATIENCE_SECONDS = 2
_CONFIG_POLL_SECONDS = 1
_HANDOVER_SECONDS = 0.1


def run(options: Options, supervisor: Supervisor) -> None:
    """Returns only for --cleanup and --init-only."""
    host.require_net_admin()
    try:
        if options.cleanup:
            _clean_up_everything(options)
            return
        daemon = Daemon(options, supervisor)
        daemon.set_up_host()
        if not options.init_only:
            daemon.serve()
        log.info("Exiting: the node is set up, and --init-only was given")
    except OSError as error:
        raise FatalError(str(error)) from error


def _clean_up_everything(options: Options) -> None:
    with closing(LinuxLock(LinuxKernel())) as lock:
        if not lock.acquire(_CLEANUP_PATIENCE_SECONDS):
            raise FatalError("kube-proxy-py is running on this node, and would put its rules back")
        if not clean_up(LinuxKernel(), host.host_families(), options.settings, heir=None):
            raise FatalError("the clean-up is incomplete")


class Daemon:
    def __init__(self, options: Options, supervisor: Supervisor) -> None:
        """Waits for the Node, on which the families and the plan depend."""
        config, settings = options.config, options.settings
        self._options = options
        self._spawn = supervisor.spawn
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
        self._kernel = LinuxKernel()
        self._mode = load_mode(settings.mode)
        self._node = host.with_host_addresses(self._nodes.settle(), self._kernel)
        self._families = host.supported_families(
            self._kernel, self._mode, settings, primary_family(self._node), host.host_families()
        )
        check_families(settings, self._node, self._families)
        self._planner = Planner(self._families, settings, self._mode.capabilities, self._node)

    def set_up_host(self) -> None:
        wanted: dict[str, int] = {}
        for plan in self._planner.plans.values():
            wanted |= self._mode.sysctls(self._kernel, plan, self._options.settings)
        host.set_sysctls(self._kernel, self._options.config.conntrack, wanted)
        host.set_oom_score(self._options.config.oom_score_adj)

    def serve(self) -> NoReturn:
        status = Status(
            self._options,
            self._families,
            post_event=self._post_listen_event,
            problems=self._planner.problems,
        )
        pending = self._follow_cluster(status)
        self._spawn("status", status.serve)
        with closing(LinuxLock(self._kernel)) as lock:
            _wait_for_turn(lock, status)
            status.bind()
            self._announce()
            self._sync_for_ever(self._make_loop(pending, status), lock)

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
        name = self._node.name
        fields = {
            "version": __version__,
            "mode": self._options.settings.mode,
            "node": name,
            "IPs": list(map(format_address, self._node.ips)),
            "ipFamilies": self._families,
        }
        log.info("Starting", extra=fields)
        self._events.record(Event("Node", name, "Starting", "StartKubeProxy", is_warning=False))
        self._spawn("events", self._events.run)

    def _post_listen_event(self, service: Key, reason: str, note: str) -> None:
        self._events.record(Event("Service", service, reason, "Listen", note))

    def _make_loop(self, pending: Pending, status: Status) -> SyncLoop:
        flows = {family: self._start_flow_reconciler(family, status) for family in self._families}
        reader = Reader(LinuxKernel(beside=self._kernel))
        self._spawn("audit", reader.run)
        return SyncLoop(
            kernel=self._kernel,
            mode=self._mode,
            settings=self._options.settings,
            node=self._node,
            planner=self._planner,
            pending=pending,
            observer=Reporter(status, self._events, flows, self._start_relays(status)),
            periods=Periods(self._options.sync_period, self._options.min_sync_period),
            read_aside=reader.submit,
        )

    def _start_flow_reconciler(self, family: Family, status: Status) -> FlowReconciler:
        kernel = LinuxKernel(beside=self._kernel)
        flows = FlowReconciler(kernel, family, partial(status.conntrack_pass, family))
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

    def _sync_for_ever(self, loop: SyncLoop, lock: LinuxLock) -> NoReturn:
        while not loop.has_synced:
            loop.wait()
            loop.step()
        log.info("The rules are in place")
        # Only now, so that no connection finds the node without rules.
        settings = self._options.settings
        attempt = partial(clean_up, self._kernel, self._families, settings, heir=settings.mode)
        sweep = Sweep(attempt, self._options.sync_period)
        sweep.run_if_due()
        # What exists now mostly stays, and a collection that walked it would delay a sync.
        gc.freeze()
        while True:
            repairs = loop.repairs
            loop.wait()
            loop.step()
            if not lock.keep(after_repair=loop.repairs > repairs):
                raise FatalError("another instance has begun to write this node's rules")
            sweep.run_if_due()


def _watch_config(options: Options) -> NoReturn:
    while not config_file_changed(options):
        time.sleep(_CONFIG_POLL_SECONDS)
    raise FatalError(f"the configuration file {options.config_file} was updated")


def _wait_for_turn(lock: LinuxLock, status: Status) -> None:
    if not lock.try_acquire():
        status.stand_by()
        log.info("Another process holds this node's lock; standing by to take over")
        lock.acquire()
        # A process that is ending may free the lock a moment before its health ports.
        time.sleep(_HANDOVER_SECONDS)
