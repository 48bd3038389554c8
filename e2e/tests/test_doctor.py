"""`doctor` on real nodes, beside either proxy: healthy, and with each fault planted."""

import signal
import socket
import threading
from contextlib import contextmanager
from itertools import count

import pytest
from prometheus_client.parser import text_string_to_metric_families

from e2e.lab.objects import endpoint, endpoint_slice, probe, service
from e2e.lab.waiting import scaled
from e2e.lab.zones import TELL_ZONE, confirm_zones
from proxy.kernel.nftables.linux import LinuxNftables
from simulator.doctor.live_tables import read_live_tables
from simulator.dumps.collect import collect
from tests.support.doctor_lab import command, doctor
from tests.support.dumps import OBJECTS, endings, fixture, on_node_1
from tests.support.random_cluster import RandomCluster

NODE = "node-1"
DUAL = [
    service("dual", "10.96.0.30", "fd00:10:96::30", protocol="UDP", node_port=30082),
    endpoint_slice("dual", [endpoint("10.244.2.11", "node-2")], protocol="UDP"),
    endpoint_slice(
        "dual", [endpoint("fd00:10:244:2::11", "node-2")], protocol="UDP", family="IPv6"
    ),
    service("far", "10.96.0.31", internalTrafficPolicy="Local", externalIPs=["198.51.100.9"]),
    endpoint_slice("far", [endpoint("10.244.2.12", "node-2")]),
    service("empty", "10.96.0.32", externalIPs=["198.51.100.10"]),
]
WEB = probe("default/pod-1-1", "10.96.0.20", 80)
FAR = probe("default/pod-1-1", "198.51.100.9", 80)
UNASKED = ["--proxy-health=", "--proxy-metrics="]


def proxies(*in_ci):
    for program in ("ours", "upstream"):
        for mode in ("nftables", "iptables", "ipvs"):
            marks = [pytest.mark.full_kernel] * (mode == "ipvs")
            marks += [] if f"{program}-{mode}" in in_ci else [pytest.mark.slow]
            yield pytest.param(program, mode, marks=marks, id=f"{program}-{mode}")


def the_finding(lab, kind, *flags):
    findings = doctor(lab, "--settle=0", *flags)
    assert list(findings) == [kind], findings
    return findings[kind]


def start(lab, program, mode, flags=()):
    lab.apply(*OBJECTS, *DUAL)
    lab.start_proxy(NODE, program, mode, flags)
    lab.settle()
    return lab.nodes[NODE]


@contextmanager
def planted(lab, fault, cure):
    lab.nodes[NODE].run("sh", "-ec", fault)
    yield
    lab.nodes[NODE].run("sh", "-ec", cure)


def nft(chain, rule):
    table = f"table inet other {{ chain early {{ {chain}; {rule}; }}; }}"
    return f"nft '{table}'", "nft delete table inet other"


def sysctl(path, value, before):
    return (f"echo {each} > /proc/sys/net/{path}" for each in (value, before))


def fails(lab, connection, tries=30):
    return any(each.verdict != "delivered" for each in lab.send_all([connection] * tries))


@pytest.mark.parametrize(("program", "mode"), list(proxies("ours-nftables")))
def test_a_healthy_node_has_no_finding_and_is_left_as_it_was(lab, program, mode):
    node = start(lab, program, mode)

    def state():
        listings = "nft --stateless --handle list ruleset; ipset save; ip address; ip route"
        return node.run("sh", "-c", listings).stdout

    before = state()
    assert doctor(lab) == {}
    assert state() == before
    assert doctor(lab, "--probe", *["--takeover"] * (mode == "nftables")) == {}
    assert doctor(lab, *UNASKED) == {}


@pytest.mark.parametrize(("program", "mode"), list(proxies()))
def test_each_fault_of_the_host_is_one_finding_that_names_it(lab, program, mode):
    start(lab, program, mode)
    early = "type filter hook prerouting priority -300"
    hijack = "ip daddr 198.51.100.9 tcp dport 80 dnat ip to 10.244.1.12:9"
    faults = [
        ("forwarding-off", "net.ipv4.ip_forward is 0", sysctl("ipv4/ip_forward", 0, 1)),
        ("forwarding-off", "conf.eth0.forwarding", sysctl("ipv4/conf/eth0/forwarding", 0, 1)),
        (
            "firewall-drop",
            "policy of chain early",
            nft("type filter hook forward priority 5", "policy drop"),
        ),
        ("firewall-drop", "ip daddr 198.51.100.9 drop", nft(early, "ip daddr 198.51.100.9 drop")),
        ("firewall-drop", "on the way back", nft(early, "ip saddr 10.244.2.12 drop")),
        ("foreign-nat", "dnat ip to", nft("type nat hook prerouting priority -120", hijack)),
        (
            "no-route",
            "route to 10.244.2.0/25 refuses",
            ("ip route add blackhole 10.244.2.0/25", "ip route del blackhole 10.244.2.0/25"),
        ),
    ]
    if mode != "ipvs":
        faults.append(("foreign-nat", "notrack", nft(early, "ip daddr 198.51.100.9 notrack")))
    for code, words, (fault, cure) in faults:
        assert not fails(lab, FAR, 1)
        with planted(lab, fault, cure):
            assert fails(lab, FAR, 1), fault
            assert words in the_finding(lab, f"error {code}")


@pytest.mark.parametrize(("program", "mode"), list(proxies("upstream-iptables")))
def test_a_dead_proxy_is_the_one_cause_of_all_that_its_rules_lack(lab, program, mode):
    start(lab, program, mode)
    lab.proxies[NODE].kill()
    assert "no proxy listens on port 10256" in the_finding(lab, "error proxy-down")
    lab.api.delete("Service", "default/dual")
    assert "IPv6 NodePort 30082/UDP" in the_finding(lab, "warning leftover-rules", *UNASKED)
    lab.apply(endpoint_slice("far", [endpoint("10.244.2.11", "node-2")]))
    assert "to 10.244.2.12:8080" in the_finding(lab, "error stale-rules", *UNASKED)
    lab.apply(service("new", "10.96.0.40"), endpoint_slice("new", [endpoint("10.244.2.11")]))
    message = the_finding(lab, "error proxy-down")
    for words in ("default/new (10.96.0.40:80", "lacks 10.244.2.11:8080", "NodePort 30082/UDP"):
        assert words in message
    lab.proxies[NODE].start()
    lab.settle()
    assert doctor(lab) == {}


@pytest.mark.slow
def test_a_full_conntrack_table_is_found(lab):
    """The limit is the whole machine's, so the table is filled to it."""
    node = start(lab, "ours", "nftables")
    most = int(node.run("cat", "/proc/sys/net/netfilter/nf_conntrack_max").stdout)
    node.set_sysctls({"netfilter/nf_conntrack_udp_timeout": 3600})
    with node.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        for number in range(most):
            sender.sendto(b"", (f"127.0.1.{number // 60000 + 1}", number % 60000 + 1))
    assert f"nf_conntrack_max is {most:,}" in the_finding(lab, "error conntrack-full")


@pytest.mark.parametrize("program", ["upstream", pytest.param("ours", marks=pytest.mark.slow)])
def test_the_proxys_table_is_read_without_nft_and_walks_the_same(lab, program):
    ranges = ["203.0.113.0/28", "203.0.113.64/26", "10.244.0.0/16"]
    lab.apply(
        service("guarded", "10.96.0.33", ingress=["198.51.100.2"], loadBalancerSourceRanges=ranges)
    )
    lab.apply(endpoint_slice("guarded", [endpoint("10.244.2.11", "node-2")]))
    with start(lab, program, "nftables").entered():
        live, text = read_live_tables(LinuxNftables()), collect(NODE, pytest.fail)
    assert (len(live.tables), live.is_rough) == (2, False)
    by_nft, by_netlink = on_node_1(text), on_node_1(text)
    kernel = by_netlink.kernel(NODE)
    kernel.nftables.tables, kernel.nftables.quotes = live.tables, {}
    targets = [(f"10.96.0.{n}", 80) for n in (20, 21, 22, 31, 32, 99)]
    targets += [(f"198.51.100.{n}", 80) for n in (1, 2, 9, 10)] + [("192.168.0.1", 30081)]
    senders = ["default/pod-1-2", NODE, "203.0.113.9", "203.0.113.20", "203.0.113.70"]
    probes = [probe(sender, *target, via=NODE) for sender in senders for target in targets]
    probes += [probe(sender, "fd00:10:96::30", 80, "UDP") for sender in senders[:2]]
    for each in probes:
        assert endings(by_netlink.trace(each)) == endings(by_nft.trace(each)), each

    lab.proxies[NODE].kill()
    lab.nodes[NODE].run("nft", "table ip kube-proxy { chain odd { limit rate 1/second drop; }; }")
    with lab.nodes[NODE].entered():
        assert [each.family for each in read_live_tables(LinuxNftables()).tables] == ["IPv6"]


@pytest.mark.slow
def test_a_hung_proxy_is_found(lab):
    start(lab, "ours", "nftables")
    lab.proxies[NODE]._popen.send_signal(signal.SIGSTOP)
    assert "127.0.0.1:10256 gives no answer" in the_finding(lab, "error proxy-down")


@pytest.mark.slow
def test_rules_that_were_altered_under_a_live_upstream_are_found(lab):
    node = start(lab, "upstream", "iptables")
    outsider = probe("203.0.113.70", "198.51.100.9", 80, via=NODE)
    saved = node.run("iptables-save", "-t", "nat").stdout
    edits = [
        ("-F KUBE-POSTROUTING", "missing-rules", "no rule masquerades"),
        ("-I POSTROUTING -j ACCEPT", "foreign-nat", "keeps the proxy from masquerading"),
        ("-I PREROUTING -d 198.51.100.9 -j ACCEPT", "foreign-nat", "-d 198.51.100.9/32 -j ACCEPT"),
        ("-F PREROUTING", "missing-rules", "no rule leads to the endpoints, for 5 Services"),
    ]
    for edit, code, words in edits:
        node.run("iptables", "-t", "nat", *edit.split())
        assert fails(lab, outsider, 1), edit
        assert words in the_finding(lab, f"error {code}")
        node.run("iptables-restore", stdin=saved)
    for words, kept in (("--rcheck", "keeps a client"), ("-s 203.0.113.0/28", "no rule leads")):
        lines = [line for line in saved.splitlines(keepends=True) if words not in line]
        node.run("iptables-restore", stdin="".join(lines))
        assert kept in the_finding(lab, "error missing-rules")
    node.run("iptables-restore", stdin=saved.replace("-s 203.0.113.0/28", ""))
    assert "outside loadBalancerSourceRanges" in the_finding(lab, "error stale-rules")


@pytest.mark.parametrize(("program", "mode"), list(proxies()))
def test_endpoints_and_services_that_keep_changing_give_no_error(lab, program, mode):
    start(lab, program, mode, ["--iptables-min-sync-period=1s", "--ipvs-min-sync-period=1s"])
    stop, api = threading.Event(), lab.control_plane.new_client()

    def churn():
        for turn in count():
            if stop.wait(scaled(0.03)):
                return
            pods = [endpoint(f"10.244.2.{20 + (turn + each) % 200}") for each in range(turn % 4)]
            api.apply(endpoint_slice("web", pods))
            # This one goes back and forth, so that two looks may see the same.
            api.apply(endpoint_slice("far", [endpoint(f"10.244.2.{11 + turn % 2}", "node-2")]))
            if turn % 10 == 0:
                api.apply(service(f"s{turn}", f"10.96.1.{turn // 10 % 250 + 1}"))
                api.apply(endpoint_slice(f"s{turn}", [endpoint("10.244.2.11")]))
            if turn % 10 == 5 and turn > 10:
                api.delete("Service", f"default/s{turn - 15}")

    (churner := threading.Thread(target=churn)).start()
    try:
        for _ in range(5):
            assert doctor(lab) == {}
        lab.proxies[NODE].kill()
        assert "meanwhile" in doctor(lab)["error proxy-down"]
        assert churner.is_alive()
    finally:
        stop.set()
        churner.join()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    "mode", ["nftables", "iptables", pytest.param("ipvs", marks=pytest.mark.full_kernel)]
)
def test_upstreams_rules_for_a_random_cluster_are_no_fault(make_lab, mode, seed):
    world = RandomCluster(seed, mode)
    lab = make_lab(world.cluster)
    lab.start_proxy(NODE, "upstream", mode, [*world.flags, TELL_ZONE])
    lab.settle()
    confirm_zones(lab)
    assert doctor(lab, "--settle=0") == {}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("program", ["ours", "upstream"])
def test_annotations_and_counters_are_no_fault_of_the_node(make_lab, program, seed):
    world, is_ours = RandomCluster(seed, annotated=True), program == "ours"
    flags = [each for each in world.flags if not each.startswith("--service-metrics")]
    lab = make_lab(world.cluster)
    lab.start_proxy(
        NODE, program, "nftables", [*flags, "--service-metrics" if is_ours else TELL_ZONE]
    )
    lab.settle()
    if not is_ours:
        confirm_zones(lab)
    # So that the counters have elements.
    lab.send_all(world.probes(40))
    codes = {kind.split()[-1] for kind in doctor(lab, "--settle=0")}
    assert codes <= ({"annotation-ignored", "split-pattern"} if is_ours else set())


def test_a_misspelt_annotation_is_found(lab):
    web = service("typo", "10.96.0.40")
    web["metadata"]["annotations"] = {"kube-proxy-py/spilt": "a=1"}
    lab.apply(web)
    start(lab, "ours", "nftables")
    assert "kube-proxy-py/spilt" in the_finding(lab, "warning annotation-ignored")


@pytest.mark.slow
@pytest.mark.parametrize("rules", ["like-flannel.txt", "cni-plugins.txt"])
@pytest.mark.parametrize("program", ["ours", "upstream"])
def test_a_network_plugins_ordinary_rules_are_no_fault(lab, program, rules):
    start(lab, program, "iptables").run("iptables-restore", "--noflush", stdin=fixture(rules))
    assert doctor(lab) == {}


def test_probes_find_what_the_nodes_own_rules_do_not_show(lab):
    lab.apply(
        service("remote", "10.96.0.34"),
        endpoint_slice("remote", [endpoint("10.244.2.11", "node-2")]),
    )
    start(lab, "ours", "nftables")
    lab.nodes["node-2"].run("iptables", "-P", "FORWARD", "DROP")
    assert doctor(lab) == {}
    message = the_finding(lab, "error probe-differs", "--probe")
    assert "timed out" in message
    assert "to 10.244.2.12:8080 on node-2" in message


@pytest.mark.slow
def test_what_a_takeover_would_change_is_what_it_changes(lab):
    start(lab, "upstream", "iptables")
    call = probe(NODE, "198.51.100.10", 80)
    message = the_finding(lab, "note takeover-change", "--takeover")
    assert "now left untranslated would be rejected" in message
    assert message.endswith("1 Service: default/empty (198.51.100.10:80/TCP from the node)")
    assert lab.send(call).verdict == "unreachable"
    lab.proxies[NODE].stop()
    lab.start_proxy(NODE, "ours", "iptables")
    lab.settle()
    assert lab.send(call).verdict == "rejected"
    assert doctor(lab, "--takeover") == {}


@pytest.mark.slow
@pytest.mark.parametrize("program", ["upstream", "ours"])
def test_what_a_change_of_mode_would_break_is_what_it_breaks(lab, program, tmp_path):
    node = start(lab, program, "iptables")
    flags = "--to-mode=nftables", f"--cni-conf-dir={tmp_path}"
    assert all(kind.startswith("note") or "localhost" in kind for kind in doctor(lab, *flags))

    node.ip(["address add 192.168.7.1/32 dev eth0"])
    node.set_sysctls({"netfilter/nf_conntrack_tcp_timeout_close": 600})
    for rule in ("-P FORWARD DROP", "-A FORWARD -s 10.244.0.0/16 -j ACCEPT"):
        node.run("iptables", *rule.split())
    for rule in ("-N CNI-DN-1", "-A CNI-DN-1 -j KUBE-MARK-MASQ"):
        node.run("iptables", "-t", "nat", *rule.split())
    (tmp_path / "10.conflist").write_text('{"externalSetMarkChain": "KUBE-MARK-MASQ"}')
    calls = [probe(NODE, address, 30080) for address in ("127.0.0.1", "192.168.7.1")]
    calls.append(probe("203.0.113.70", "192.168.0.1", 30080))
    assert not any(fails(lab, each, 1) for each in calls)
    found = doctor(lab, *flags)
    assert sum(kind.startswith("error") for kind in found) == 4
    assert "127.0.0.1" in found["error mode-localhost"]
    assert "192.168.7.1 on eth0 (in use on port 30080)" in found["error mode-secondary-address"]
    assert "the policy of chain FORWARD" in found["error mode-firewall"]
    assert "chain CNI-DN-1" in found["error mode-chain-in-use"]
    assert "10.conflist" in found["error mode-chain-in-use"]

    lab.proxies[NODE].stop()
    node.run("iptables", "-t", "nat", "-F", "CNI-DN-1")
    lab.start_proxy(NODE, "upstream", "nftables")
    lab.settle()
    assert all(fails(lab, each, 1) for each in calls)


def test_a_watcher_serves_metrics_by_finding(lab):
    start(lab, "upstream", "iptables")
    watcher = lab.start(NODE, command(lab, "--watch", "--interval=1", "--cpu-budget=1"))

    def metric(name, **labels):
        try:
            page = lab.http_get(NODE, 10270, "/metrics")[2]
        except ConnectionError:
            return None
        samples = (s for family in text_string_to_metric_families(page) for s in family.samples)
        name = f"kubeproxy_doctor_{name}"
        return next((s.value for s in samples if (s.name, s.labels) == (name, labels)), None)

    def errors():
        return metric("findings_by_severity", severity="error")

    watcher.wait_until(lambda: errors() == 0, "a first round")
    assert metric("proxy_info", implementation="upstream", mode="iptables") == 1
    assert metric("takeover_changes") == 1
    with planted(lab, "iptables -P FORWARD DROP", "iptables -P FORWARD ACCEPT"):
        watcher.wait_until(errors, "the fault")
        assert metric("findings", code="firewall-drop", severity="error") == 1
        assert metric("affected_services", code="firewall-drop") >= 3
        assert "chain FORWARD" in lab.http_get(NODE, 10270, "/report")[2]
    watcher.wait_until(lambda: errors() == 0, "the cure")
    assert watcher.log.count("[firewall-drop]") == 1
    assert watcher.stop() == 0


@pytest.mark.slow
def test_without_the_api_the_node_is_still_judged_and_never_called_well(lab):
    node = start(lab, "ours", "nftables")
    closed_port = "--master=https://127.0.0.1:9"
    done = node.run(*command(lab, closed_port), check=False)
    assert (done.returncode, "[api-unreachable]" in done.stdout) == (2, True)
    node.set_sysctls({"ipv4/ip_forward": 0})
    assert set(doctor(lab, closed_port)) == {"error forwarding-off", "warning api-unreachable"}
    done = node.run(*command(lab, "--node=nobody"), check=False)
    assert (done.returncode, "has no Node nobody" in done.stderr) == (2, True)
