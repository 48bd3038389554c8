"""Things go wrong around two proxies, while TCP and UDP traffic runs through both."""

import os
import shutil
import signal
import socket
import sys
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import pytest

from e2e.lab.control_plane import PROXY_TOKENS
from e2e.lab.objects import endpoint, endpoint_slice, probe, service
from e2e.lab.relay import Relay
from e2e.lab.waiting import wait_until
from e2e.vm.lending import is_borrowing
from proxy.kernel.nftables.api import AddElements, AddSet, AddTable, SetSpec, TableId
from proxy.kernel.nftables.linux import LinuxNftables
from proxy.kernel.nftables.rules import Field
from proxy.net import Family
from tests.support import ailing_proxy
from tests.support.daemon_lab import NODE, web

HEALTH_PORT = 10256
NETLINK_NETFILTER = "12"
WITH_IPVS = [
    pytest.mark.full_kernel,
    pytest.mark.slow,
    pytest.mark.skipif(is_borrowing(), reason="the VM can't disturb the API server it borrows"),
]


def probes_through(n):
    pod = f"default/pod-{n}-1"
    return [
        probe(pod, "10.96.0.10", 80),
        probe(pod, "10.96.0.53", 53, "UDP"),
        probe(pod, "fd00:10:96::10", 80),
        probe(f"node-{n}", "10.96.0.53", 53, "UDP"),
        probe("203.0.113.9", f"192.168.0.{n}", 30080),
    ]


def numbered(n, pods=1):
    """A Service that the traffic doesn't use."""
    pool = [endpoint(f"10.244.2.{11 + m}") for m in range(pods)]
    return service(f"s{n}", f"10.96.1.{n}"), endpoint_slice(f"s{n}", pool)


class Chaos:
    def __init__(self, lab, modes, stack):
        self.lab = lab
        self.modes = dict(zip(lab.nodes, modes, strict=True))
        self.relay = stack.enter_context(closing(Relay(lab.control_plane)))
        self.flags = [f"--master={self.relay.url}"]
        dns = service("dns", "10.96.0.53", port=53, protocol="UDP")
        dns_slice = endpoint_slice("dns", [endpoint("10.244.1.12")], protocol="UDP")
        lab.apply(*web(), dns, dns_slice, *numbered(1))
        self.start_proxies()
        lab.settle()
        self._probes = [*probes_through(1), *probes_through(2)]
        self._flows = [stack.enter_context(lab.flow(each)) for each in self._probes]
        assert {flow.ask().verdict for flow in self._flows} == {"delivered"}
        self.stream = stack.enter_context(lab.stream(*self._probes, interval=0.01))

    def start_proxies(self):
        for node, mode in self.modes.items():
            self.lab.start_proxy(node, mode=mode, flags=self.flags)

    def kill_proxies(self):
        for proxy in self.lab.proxies.values():
            proxy.kill()

    def start_ailing(self, node, ailment, *flags):
        flags = [*self.lab.proxy_flags(node, self.modes[node]), *flags]
        command = [sys.executable, ailing_proxy.__file__, ailment.__name__, *flags]
        self.lab.proxies[node] = self.lab.start(node, command, "ailing proxy")
        return self.lab.proxies[node]

    def let_traffic_run(self):
        """Whole rounds begin and end meanwhile."""
        self.stream.wait_for(3 * len(self._probes))

    def served(self, n):
        """On how many nodes the numbered Service is."""
        probes = [probe(node, f"10.96.1.{n}", 80) for node in self.modes]
        return [each.verdict for each in self.lab.send_all(probes)].count("delivered")

    def swap_services(self):
        self.lab.api.delete("Service", "default/s1")
        self.lab.apply(*numbered(2))

    def assert_nothing_was_lost(self):
        """Neither a new connection, nor one that has been open from the start."""
        self.let_traffic_run()
        assert self.stream.failures == []
        assert {flow.ask().verdict for flow in self._flows} == {"delivered"}

    def assert_recovers(self, timeout=60):
        """From `swap_services`."""
        self.lab.settle(timeout=timeout)
        assert (self.served(1), self.served(2)) == (0, 2)
        self.assert_nothing_was_lost()
        assert self.health() == [200, 200]

    def health(self, port=HEALTH_PORT, path="/healthz"):
        """None while the port is closed."""
        with suppress(ConnectionError):
            return [self.lab.http_get(node, port, path)[0] for node in self.modes]

    def wait_for_logs(self, text):
        for proxy in self.lab.proxies.values():
            proxy.wait_for_log(text)

    @contextmanager
    def paused(self):
        for proxy in self.lab.proxies.values():
            os.kill(proxy.pid, signal.SIGSTOP)
        yield
        for proxy in self.lab.proxies.values():
            os.kill(proxy.pid, signal.SIGCONT)


@pytest.fixture(
    params=[("nftables", "iptables"), pytest.param(("nftables", "ipvs"), marks=WITH_IPVS)],
    ids="-".join,
)
def chaos(lab, request):
    with ExitStack() as stack:
        yield Chaos(lab, request.param, stack)


def test_a_kill_after_each_write_of_a_sync(chaos):
    chaos.kill_proxies()
    chaos.swap_services()
    chaos.lab.apply(service("dual", "10.96.1.3", "fd00:10:96::103", node_port=30003))
    for node in chaos.modes:
        # Each run carries on from what the last one left.
        for deaths in range(30):  # noqa: B007
            run = chaos.start_ailing(node, ailing_proxy.dies_after_one_write)
            wait_until(lambda run=run: "are in place" in run.log or not run.running, "a write")
            if run.running:
                break
            assert run.wait() == -signal.SIGKILL
            chaos.assert_nothing_was_lost()
        assert 2 <= deaths < 29
    chaos.kill_proxies()
    chaos.start_proxies()
    chaos.assert_recovers()


def test_a_thread_that_dies_ends_the_process_and_a_sync_that_hangs_fails_health(chaos):
    chaos.kill_proxies()
    for run in [chaos.start_ailing(node, ailing_proxy.loses_a_thread) for node in chaos.modes]:
        assert run.wait() == 1
        assert "ZeroDivisionError" in run.log
    periods = ["--iptables-sync-period=0.5s", "--ipvs-sync-period=0.5s"]
    for node in chaos.modes:
        chaos.start_ailing(node, ailing_proxy.hangs_on_a_change, *periods)
    chaos.wait_for_logs("are in place")
    wait_until(lambda: chaos.health() == [200, 200], "good health")
    chaos.swap_services()
    wait_until(lambda: chaos.health(path="/livez") == chaos.health() == [503, 503], "ill health")
    assert chaos.served(2) == 0
    # As the kubelet would, when its probe fails.
    assert [proxy.stop() for proxy in chaos.lab.proxies.values()] == [0, 0]
    chaos.start_proxies()
    chaos.assert_recovers()


def test_a_restart_of_the_api_server_that_expires_the_version_and_the_token(chaos):
    control_plane = chaos.lab.control_plane
    try:
        # Paused, they come back to a server that is up, and so hear that their version is gone.
        with chaos.paused():
            control_plane.accept_tokens("rotated")
            control_plane.restart()
            chaos.swap_services()
        chaos.wait_for_logs("answered 401")
        control_plane.token_file.write_text("rotated")
        chaos.wait_for_logs("answered 410")
        chaos.assert_recovers()
    finally:
        control_plane.token_file.write_text(PROXY_TOKENS[0])
        control_plane.accept_tokens(*PROXY_TOKENS)
        control_plane.restart()


@pytest.mark.slow
def test_an_outage_of_the_api_server(chaos):
    chaos.lab.control_plane.stop()
    chaos.wait_for_logs("Failed to list")
    chaos.assert_nothing_was_lost()
    assert (chaos.served(1), chaos.health()) == (2, [200, 200])
    chaos.lab.control_plane.start()
    chaos.swap_services()
    chaos.assert_recovers()


@pytest.mark.parametrize(
    "is_long",
    [pytest.param(False, id="brief"), pytest.param(True, marks=pytest.mark.slow, id="long")],
)
def test_a_partition(chaos, is_long):
    for node in chaos.modes:
        chaos.lab.partition(node)
    chaos.swap_services()
    if is_long:
        chaos.wait_for_logs("Failed to watch")
    chaos.let_traffic_run()
    assert (chaos.served(1), chaos.served(2)) == (2, 0)
    # As upstream has it: a restart would not help, and the rules still work.
    assert chaos.health() == [200, 200]
    for node in chaos.modes:
        chaos.lab.heal(node)
    chaos.assert_recovers()


def test_replies_that_are_cut_short_remove_no_rule(chaos):
    # Enough for a handshake or the Node, and short of this slice, in a watch or in a list.
    chaos.relay.cut_after = 8000
    large = endpoint_slice("large", [endpoint(f"10.244.2.{n}") for n in range(1, 250)])
    chaos.lab.api.apply(large)
    chaos.wait_for_logs('"Failed to watch" kind="EndpointSlice"')
    chaos.kill_proxies()
    chaos.start_proxies()
    chaos.swap_services()
    chaos.wait_for_logs('"Failed to list" kind="EndpointSlice"')
    chaos.let_traffic_run()
    assert (chaos.served(1), chaos.served(2)) == (2, 0)
    chaos.relay.cut_after = None
    chaos.assert_recovers()


def test_an_upgrade_that_overlaps_and_a_health_port_that_is_taken(chaos):
    lab, old = chaos.lab, list(chaos.lab.proxies.values())
    chaos.flags.append(f"--healthz-bind-address=0.0.0.0:{HEALTH_PORT + 1}")
    with ExitStack() as squatters:
        for host in lab.nodes.values():
            with host.entered():
                squatters.enter_context(socket.create_server(("", HEALTH_PORT + 1)))
        chaos.start_proxies()
        chaos.wait_for_logs("standing by")
        chaos.swap_services()
        chaos.assert_recovers()
        assert [proxy.stop() for proxy in old] == [0, 0]
        chaos.wait_for_logs("Address already in use")
        lab.settle()
    wait_until(lambda: chaos.health(HEALTH_PORT + 1) == [200, 200], "the health ports")
    chaos.assert_nothing_was_lost()


def test_only_connections_between_a_flush_and_its_repair_fail(chaos):
    chaos.assert_nothing_was_lost()
    with chaos.paused():
        for host in chaos.lab.nodes.values():
            host.run("nft", "flush ruleset")
        chaos.let_traffic_run()
    for proxy in chaos.lab.proxies.values():
        proxy.wait_until(lambda proxy=proxy: proxy.log.count("Repaired") >= 2, "both repairs")
    # The round that was under way at the repair must end first.
    chaos.let_traffic_run()
    assert chaos.stream.failures
    chaos.stream.failures.clear()
    chaos.swap_services()
    chaos.assert_recovers()


def lost_notifications(proxy):
    rows = map(str.split, Path(f"/proc/{proxy.pid}/net/netlink").read_text().splitlines())
    return sum(int(row[8]) for row in rows if row[1] == NETLINK_NETFILTER)


def test_an_edit_whose_notification_was_lost_is_undone(chaos):
    host, proxy = chaos.lab.nodes[NODE], chaos.lab.proxies[NODE]
    with host.entered():
        flooder = LinuxNftables()
    keys = dict.fromkeys(n.to_bytes(4) for n in range(5000))
    flood = [AddTable(), AddSet("s", SetSpec(Field.IP_DADDR)), AddElements("s", keys)]
    with chaos.paused():
        for n in range(100):
            flooder.commit(TableId(Family.IPV4, f"flood-{n}"), flood)
            if lost := lost_notifications(proxy):
                break
        host.run("nft", "insert rule ip kube-proxy dispatch ip daddr 10.96.1.2 drop")
        assert 0 < lost < lost_notifications(proxy)
    chaos.swap_services()
    proxy.wait_for_log("Repaired")
    chaos.assert_recovers()


@pytest.mark.slow
def test_connections_that_stay_open_and_silent(chaos):
    chaos.relay.silence()
    chaos.swap_services()
    chaos.let_traffic_run()
    assert chaos.served(2) == 0
    chaos.assert_recovers(timeout=90)


@pytest.mark.slow
def test_a_restore_of_etcd_from_a_backup(chaos):
    lab, control_plane = chaos.lab, chaos.lab.control_plane
    store, backup = control_plane.folder / "etcd", control_plane.folder / "backup"

    @contextmanager
    def stopped():
        control_plane.stop()
        control_plane.etcd.stop()
        yield
        control_plane.etcd.start()
        control_plane.start()

    with stopped():
        shutil.copytree(store, backup)
    # So many versions that the restored store won't soon reach the proxies'.
    for n in range(300):
        lab.api.apply(numbered(3, pods=1 + n % 2)[1])
    lab.apply(*numbered(3))
    lab.settle()
    with stopped():
        shutil.rmtree(store)
        backup.rename(store)
    chaos.swap_services()
    chaos.assert_recovers()
    assert chaos.served(3) == 0
