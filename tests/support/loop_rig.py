"""The daemon's loop with all that it reports to, on the fakes, with no thread and no socket."""

from functools import partial
from unittest.mock import patch

from fakes.kernel import FakeKernel
from proxy.backends import load_mode
from proxy.conntrack.reconciler import FlowReconciler
from proxy.daemon.host import with_host_addresses
from proxy.daemon.loop import Periods, SyncLoop
from proxy.daemon.pending import Pending
from proxy.daemon.reporter import Reporter
from proxy.net import Family
from proxy.plan.planner import Planner
from proxy.status.connections import Connections
from proxy.status.status import Status
from tests.support.configs import options
from tests.support.planning import HERE, changes


class _RecordingReporter(Reporter):
    def __init__(self, rig, *arguments):
        super().__init__(*arguments)
        self._rig = rig

    def synced(self, result, seconds):
        self._rig.syncs.append((self._rig.clock.now, result))
        super().synced(result, seconds)


class _Events(list):
    record = list.append


class _Server:
    """A real one would hold the machine's ports until the collector came by."""

    def __init__(self):
        self.handlers = {}

    def listen(self, address, port, handler):
        self.handlers[address, port] = handler
        return address, port

    def close(self, listener):
        del self.handlers[listener]


class LoopRig:
    """To restart the proxy, make another rig on the same kernel."""

    def __init__(
        self, *flags, kernel=None, mode=None, node=HERE, clock=None, families=Family, is_paced=False
    ):
        """A real kernel needs a `clock`, and keeps the interfaces that it has.

        Unless it `is_paced`, the default minimum period holds as if it had been set.
        """
        chosen = options("--proxy-mode=nftables", *flags)
        mode = mode or load_mode(chosen.settings.mode)
        self.kernel = kernel or FakeKernel()
        if clock is None:
            self.kernel.links.add_interface("eth0", node.ips)
        self.clock = clock or self.kernel.clock
        self.settings = chosen.settings
        node = with_host_addresses(node, self.kernel)
        capabilities = mode.capabilities_for(self.kernel)
        self.planner = Planner(families, chosen.settings, capabilities, node)
        self.events = _Events()
        self.syncs = []
        self.flows = {family: FlowReconciler(self.kernel, family) for family in families}
        self.server = _Server()
        with patch("proxy.status.status.HttpServer", lambda clock: self.server):
            self.status = Status(
                chosen,
                list(families),
                post_event=lambda *event: self.events.append(event),
                problems=self.planner.problems,
                connections=Connections(partial(mode.read_counts, self.kernel), Family)
                if chosen.settings.service_metrics
                else None,
                clock=self.clock,
            )
        self.pending = Pending(self.status)
        self.loop = SyncLoop(
            kernel=self.kernel,
            mode=mode,
            settings=chosen.settings,
            node=node,
            planner=self.planner,
            pending=self.pending,
            observer=_RecordingReporter(self, self.status, self.events, self.flows),
            periods=Periods(
                chosen.sync_period,
                chosen.min_sync_period,
                is_paced and not chosen.is_min_sync_given,
            ),
            read_aside=lambda reading: self.read_aside(reading),
            clock=self.clock,
        )

    def read_aside(self, reading):
        reading.take(self.kernel)

    def deliver(self, *objects, deleted=()):
        """As the three watches would, and then let the loop act."""
        news = changes(*objects, deleted=deleted)
        self.pending.add_services(news.services)
        self.pending.add_slices(news.slices)
        self.pending.add_service_cidrs(news.service_cidrs)
        self.run_for(0)

    def run_for(self, seconds):
        """Wake the loop exactly when it asks to be woken."""
        end = self.clock.now + seconds
        for _ in range(1_000_000):
            if self.loop.due_at() > max(end, self.clock.now):
                self.clock.now = max(end, self.clock.now)
                return
            self.clock.now = max(self.clock.now, self.loop.due_at())
            self.loop.step()
        raise AssertionError("the loop never rests")
