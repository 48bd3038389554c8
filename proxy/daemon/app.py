"""Starts the daemon's parts in order, and joins them."""

import logging
from contextlib import closing
from typing import NoReturn

from proxy import __version__
from proxy.backends import load_mode
from proxy.cluster import resources
from proxy.cluster.client import ApiClient
from proxy.cluster.events import EventRecorder
from proxy.cluster.node_manager import NodeManager
from proxy.cluster.reflector import Reflector
from proxy.config.options import Options
from proxy.daemon import host
from proxy.daemon.cleanup import clean_up
from proxy.daemon.families import check_families, primary_family, with_bind_address
from proxy.daemon.loop import Periods, SyncLoop
from proxy.daemon.pending import Pending
from proxy.daemon.reporter import Reporter
from proxy.daemon.supervisor import FatalError, Supervisor
from proxy.daemon.writer_lock import WriterLock
from proxy.kernel.linux import LinuxKernel
from proxy.plan.planner import Planner
from proxy.settings import DetectLocal

log = logging.getLogger(__name__)

_CONFIG_POLL_SECONDS = 1
_CLEANUP_PATIENCE_SECONDS = 2


def run(options: Options, supervisor: Supervisor) -> None:
    """Returns only for --cleanup and --init-only."""
    host.require_net_admin()
    try:
        if options.cleanup:
            _clean_up_everything(options)
        elif options.init_only:
            _Daemon(options, supervisor).prepare()
            log.info("Exiting: the node is set up, and --init-only was given")
        else:
            _Daemon(options, supervisor).serve()
    except OSError as error:
        raise FatalError(str(error)) from error


def _clean_up_everything(options: Options) -> None:
    with closing(WriterLock()) as lock:
        if not lock.acquire(_CLEANUP_PATIENCE_SECONDS):
            raise FatalError("kube-proxy-py is running on this node, and would put its rules back")
        if not clean_up(LinuxKernel(), host.host_families(), options.settings, heir=None):
            raise FatalError("the clean-up is incomplete")


class _Daemon:
    def __init__(self, options: Options, supervisor: Supervisor) -> None:
        self._options = options
        self._supervisor = supervisor
        self._kernel = LinuxKernel()
        self._client = ApiClient.connect(
            options.config.client_connection.kubeconfig, options.master
        )
        self._pending = Pending()
        self._nodes = NodeManager(
            options.node_name,
            needs_pod_cidrs=options.settings.detect_local is DetectLocal.NODE_CIDR,
            on_zone=self._pending.set_zone,
            on_outdated=supervisor.fail,
        )

    def prepare(self) -> None:
        options, settings = self._options, self._options.settings
        reflector = Reflector(
            self._client, resources.node_named(options.node_name), self._nodes.deliver
        )
        self._supervisor.spawn("Node", reflector.run)
        self._mode = mode = load_mode(settings.mode)
        self._node = node = with_bind_address(self._nodes.settle(), options.config.bind_address)
        families = host.supported_families(
            self._kernel, mode, settings, primary_family(node), host.host_families()
        )
        check_families(settings, node, families)
        self._planner = Planner(families, settings, mode.capabilities, node)

    def serve(self) -> NoReturn:
        options, spawn, pending = self._options, self._supervisor.spawn, self._pending
        log.info("Starting", extra={"version": __version__, "mode": options.settings.mode})
        for name, reflector in {
            "slices": Reflector(self._client, resources.SLICES, pending.add_slices),
            "services": Reflector(self._client, resources.SERVICES, pending.add_services),
            "cidrs": Reflector(self._client, resources.SERVICE_CIDRS, pending.add_service_cidrs),
        }.items():
            spawn(name, reflector.run)
        self.prepare()
        lock = WriterLock()
        lock.acquire()
        events = EventRecorder(self._client, options.node_name)
        spawn("events", events.run)
        loop = SyncLoop(
            kernel=self._kernel,
            mode=self._mode,
            settings=options.settings,
            node=self._node,
            planner=self._planner,
            pending=pending,
            observer=Reporter(events),
            periods=Periods(options.sync_period, options.min_sync_period),
        )
        while not loop.has_synced:
            loop.wait()
            loop.step()
        clean_up(self._kernel, list(self._planner.plans), options.settings, options.settings.mode)
        while True:
            loop.wait()
            loop.step()
