import pytest
from msgspec.structs import replace

from e2e.lab.objects import endpoint, endpoint_slice, probe, service
from proxy.net import Family, Transport, format_host_port, parse_address
from proxy.settings import DetectLocal
from simulator.model.cluster import InputError, Pod
from simulator.model.outcome import Sender
from simulator.walk.branch import Branch
from tests.support.simulations import cluster_with, simulate

POD = "default/pod-1-1"
BACKENDS = {"10.244.1.12": "node-1", "10.244.2.11": "node-2", "10.244.2.12": "node-2"}
WEB = probe(POD, "10.96.0.10", 80)
ONE_SOCKET = replace(WEB, sender=Sender(pod=POD, port=5353), protocol=Transport.UDP)


def web(protocol="TCP", backends=BACKENDS, **spec):
    endpoints = [endpoint(*each) for each in backends.items()]
    return (
        service("web", "10.96.0.10", protocol=protocol, **spec),
        endpoint_slice("web", endpoints, protocol=protocol),
    )


def destinations(outcomes):
    return [outcome.destination for outcome in outcomes]


def test_each_endpoint_gets_its_share():
    outcomes = simulate(*web()).trace(WEB)
    assert destinations(outcomes) == [f"{address}:8080" for address in BACKENDS]
    assert [outcome.probability for outcome in outcomes] == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize("sent", [WEB, ONE_SOCKET])
def test_a_trace_leaves_nothing_behind(sent):
    simulation = simulate(*web(sent.protocol.name, sessionAffinity="ClientIP"))
    assert simulation.trace(sent) == simulation.trace(sent)
    assert len(simulation.trace(sent)) == 3


def test_the_seed_decides_which_ending_happens():
    def endings(seed):
        simulation = simulate(*web(), seed=seed)
        return [simulation.send(WEB) and simulation.sent.destination for _ in range(20)]

    assert endings(1) == endings(1) != endings(2)
    assert len(set(endings(1))) == 3


def test_the_caller_may_choose_the_ending():
    for address in BACKENDS:
        simulation = simulate(*web(sessionAffinity="ClientIP"))
        simulation.send(WEB, to=f"{address}:8080")
        assert destinations(simulation.trace(WEB)) == [f"{address}:8080"]


def test_an_unlisted_address_in_a_nodes_range_is_a_pod():
    simulation = simulate(*web())
    outcomes = simulation.trace(simulation.resolver.probe("10.244.2.77", "svc/web"))
    assert {(each.verdict, each.source) for each in outcomes} == {("delivered", "10.244.2.77")}


def test_affinity_is_renewed_survives_a_restart_and_expires():
    config = {"clientIP": {"timeoutSeconds": 60}}
    simulation = simulate(*web(sessionAffinity="ClientIP", sessionAffinityConfig=config))
    assert len(simulation.send(WEB)) == 3
    pinned = [simulation.sent.destination]
    for _ in range(2):
        simulation.wait(59)
        simulation.restart_proxy("node-1")
        assert destinations(simulation.send(WEB)) == pinned
    assert len(simulation.trace(probe("default/pod-1-2", "10.96.0.10", 80))) == 3
    simulation.wait(61)
    assert len(simulation.trace(WEB)) == 3


def test_a_udp_flow_lasts_until_it_is_idle():
    simulation = simulate(*web("UDP"))
    simulation.send(ONE_SOCKET)
    simulation.wait(29)
    assert destinations(simulation.trace(ONE_SOCKET)) == [simulation.sent.destination]
    simulation.wait(2)
    assert len(simulation.trace(ONE_SOCKET)) == 3


def test_a_udp_flow_is_cleared_only_when_its_own_endpoint_goes():
    simulation = simulate(*web("UDP"))
    simulation.send(ONE_SOCKET)
    chosen = simulation.sent.destination
    others = {ip: node for ip, node in BACKENDS.items() if f"{ip}:8080" != chosen}
    simulation.update(cluster_with(*web("UDP", BACKENDS | {"10.244.1.11": "node-1"})))
    assert destinations(simulation.trace(ONE_SOCKET)) == [chosen]
    simulation.update(cluster_with(*web("UDP", others)))
    assert destinations(simulation.trace(ONE_SOCKET)) == [f"{ip}:8080" for ip in others]


def test_an_update_reaches_nodes_that_have_started_and_those_that_have_not():
    simulation = simulate(*web(backends={"10.244.1.12": "node-1"}))
    simulation.trace(WEB)
    simulation.update(cluster_with(*web(backends={"10.244.2.12": "node-2"})))
    for pod in (POD, "default/pod-2-1"):
        assert destinations(simulation.trace(probe(pod, "10.96.0.10", 80))) == ["10.244.2.12:8080"]


def test_a_reply_on_another_flow_does_not_answer_the_entry_node():
    simulation = simulate(
        *web(backends={"10.244.1.12": "node-1"}, node_port=30080), mode="iptables"
    )
    detour = probe("203.0.113.9", "10.244.2.1", 30080, via="node-1")
    [outcome] = simulation.trace(detour)
    assert outcome.verdict == "dropped"
    assert "the next packet is invalid" in outcome.reason


def test_the_walk_follows_the_kernel_and_not_the_objects():
    simulation = simulate(*web())
    assert simulation.trace(WEB)[0].verdict == "delivered"
    simulation.kernel("node-1").nftables.tables.clear()
    assert [outcome.verdict for outcome in simulation.trace(WEB)] == ["unreachable"]


@pytest.mark.parametrize(
    "detector", [DetectLocal.BRIDGE_INTERFACE, DetectLocal.INTERFACE_NAME_PREFIX]
)
def test_pods_arrive_on_the_interface_that_the_settings_name(detector):
    simulation = simulate(*web(), detect_local=detector, pod_interface="br")
    assert {outcome.masqueraded for outcome in simulation.trace(WEB)} == {False}


def test_a_pod_outside_its_nodes_range_is_routed_to_by_address():
    cluster = cluster_with(*web(backends={"10.244.1.200": "node-2"}))
    cluster.pods["default/stray"] = Pod("default/stray", "node-2", (parse_address("10.244.1.200"),))
    simulation = simulate()
    simulation.update(cluster)
    [outcome] = simulation.trace(WEB)
    assert outcome.verdict == "delivered"
    assert "node-2" in {hop.node for hop in outcome.hops}


@pytest.mark.parametrize("mode", ["nftables", "iptables"])
def test_the_work_grows_no_faster_than_the_endpoints(mode, monkeypatch):
    choices = []
    option = Branch._option
    monkeypatch.setattr(Branch, "_option", lambda *args: choices.append(1) or option(*args))
    outside = {f"198.18.{n // 250}.{n % 250 + 1}": None for n in range(500)}
    outcomes = simulate(*web(backends=outside), mode=mode).trace(WEB)
    assert len(outcomes) == 500
    assert sum(outcome.probability for outcome in outcomes) == pytest.approx(1)
    assert len(choices) < 10 * 500


@pytest.mark.parametrize(
    ("source", "destination", "target", "protocol"),
    [
        ("pod/pod-1-1", "svc/web", "10.96.0.10:80", "UDP"),
        ("fd00:10:244:1::11", "svc/default/web:80", "[fd00:10:96::10]:80", "UDP"),
        ("node/node-1", "[fd00:10:96::10]:81", "[fd00:10:96::10]:81", "TCP"),
        ("2001:db8::9", "node/node-2:30080", "[fd00:192:168::2]:30080", "TCP"),
        ("203.0.113.9", "pod/default/pod-2-1:22", "10.244.2.11:22", "TCP"),
        ("default/pod-1-1", "pod-2-*:22", "10.244.2.11:22", "TCP"),
        ("gateway/node-1", "localhost:22", "127.0.0.1:22", "TCP"),
        ("pod-1-1", "svc/web:81", "10.96.0.10:81", "TCP"),
    ],
)
def test_names_resolve(source, destination, target, protocol):
    simulation = simulate(service("web", "10.96.0.10", "fd00:10:96::10", protocol="UDP"))
    found = simulation.resolver.probe(source, destination)
    assert (format_host_port(found.address, found.port), found.protocol.name) == (target, protocol)


@pytest.mark.parametrize(
    ("destination", "family", "target"),
    [
        ("svc/web", Family.IPV6, "[fd00:10:96::10]:80"),
        ("lb/web", None, "198.51.100.1:80"),
        ("lb/default/web:80", Family.IPV6, "[2001:db8:2::1]:80"),
        ("external/web:80", None, "198.51.100.2:80"),
        ("nodeport/web:80", None, "192.168.0.2:30080"),
        ("nodeport/web", Family.IPV6, "[fd00:192:168::2]:30080"),
    ],
)
def test_every_frontend_has_a_name(destination, family, target):
    exposed = {"ingress": ["198.51.100.1", "2001:db8:2::1"], "externalIPs": ["198.51.100.2"]}
    simulation = simulate(
        service("web", "10.96.0.10", "fd00:10:96::10", node_port=30080, **exposed)
    )

    found = simulation.resolver.probe("outside", destination, "node-2", family=family)

    assert format_host_port(found.address, found.port) == target
    assert (len(found.sender.address), found.sender.via) == (len(found.address), "node-2")


def test_a_cluster_may_use_the_reserved_class_e_range():
    objects = service("web", "240.0.0.10"), endpoint_slice("web", [endpoint("10.244.2.11")])
    simulation = simulate(*objects)
    outcomes = simulation.trace(simulation.resolver.probe(f"pod/{POD}", "240.0.0.10:80"))
    assert destinations(outcomes) == ["10.244.2.11:8080"]


def test_an_address_stands_for_its_owner():
    simulation = simulate()
    assert simulation.resolver.probe("10.244.1.11", "1.1.1.1:1").sender.pod == POD
    assert simulation.resolver.probe("192.168.0.2", "1.1.1.1:1").sender.node == "node-2"
    assert simulation.resolver.probe("10.244.2.1", "1.1.1.1:1").sender.node == "node-2"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("pod/default/pod-1", "svc/web"), "did you mean 'default/pod-1-1' or 'default/pod-1-2'"),
        (("node/nod-1", "svc/web"), "did you mean 'node-1'"),
        (("node/node-1", "svc/other/web"), "did you mean 'default/web'"),
        (("node/node-1", "svc/web:htp"), "has no port htp; it has 80/TCP"),
        (("node/node-1", "10.96.0.10"), "should be IP:PORT"),
        (("node/node-1", "10.96.0.10:65536"), "not a port from 1 to 65535"),
        (("outside", "nodeport/web"), r"whose NodePort is meant with --via \(node-1"),
        (("node/node-1", "lb/web"), "has no load balancer IP"),
        (("node/node-1", "svc/web", None, None, Family.IPV6), "svc/web has no IPv6 address"),
        (("node/node-1", "fd00::1:80"), r"\[IPv6\]:PORT"),
        (("web", "svc/web"), "should be pod/NAMESPACE/NAME"),
        (("203.0.113.9", "svc/web"), r"--via \(node-1, node-2\)"),
        (("203.0.113.9", "svc/web", "node-3"), "there is no node 'node-3'"),
        (("2001:db8::9", "svc/web", "node-1"), "has no IPv4 address"),
        (("127.0.0.1", "svc/web", "node-1"), "use node/NAME"),
        (("203.0.113.9", "127.0.0.1:80", "node-1"), "only from the node"),
        (("node/node-1", "224.0.0.1:80"), "not one host's address"),
    ],
)
def test_a_bad_name_is_explained(arguments, message):
    simulation = simulate(*web())
    with pytest.raises(InputError, match=message):
        simulation.trace(simulation.resolver.probe(*arguments))
