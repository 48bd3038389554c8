import pytest

from e2e.lab.objects import endpoint, endpoint_slice, probe, service
from simulator.views.explain import explain
from simulator.views.story import tell
from tests.support.netfilter_cases import DROP, Case, base
from tests.support.simulations import simulate

POD, CLIENT, VIP, BALANCER = "default/pod-1-1", "203.0.113.9", "10.96.0.10", "198.51.100.1"
REMOTE = endpoint_slice("web", [endpoint("10.244.2.11", "node-2")])
UNREADY = endpoint_slice("web", [endpoint("10.244.2.11", "node-2", ready=False)])
RANGE = {"kind": "ServiceCIDR", "metadata": {"name": "all"}, "spec": {"cidrs": ["10.96.0.0/12"]}}
INSIDE, OUTSIDE = probe(POD, VIP, 80), probe(CLIENT, BALANCER, 80, via="node-1")


def web(**spec):
    return service("web", VIP, node_port=30080, ingress=[BALANCER], **spec)


def proxied():
    return web() | {"status": {"loadBalancer": {"ingress": [{"ip": BALANCER, "ipMode": "Proxy"}]}}}


CASES = [
    (
        [web(externalTrafficPolicy="Local"), REMOTE],
        OUTSIDE,
        "externalTrafficPolicy is Local and node-1 has no ready endpoint (they are on node-2)",
    ),
    ([web(internalTrafficPolicy="Local"), REMOTE], INSIDE, "internalTrafficPolicy is Local and"),
    (
        [web(loadBalancerSourceRanges=["10.0.0.0/8"]), REMOTE],
        OUTSIDE,
        "203.0.113.9 is outside loadBalancerSourceRanges (10.0.0.0/8)",
    ),
    (
        [web(loadBalancerSourceRanges=["10.0.0.0/8"]), REMOTE],
        probe("node-1", BALANCER, 80),
        "is outside loadBalancerSourceRanges",
    ),
    ([web(), UNREADY], INSIDE, "Service default/web has no ready endpoint (1 not ready)"),
    ([web(selector={"app": "wbe"})], INSIDE, "no pod in default matches the selector app=wbe"),
    (
        [web(selector={"app": "web"}), REMOTE | {"ports": []}],
        INSIDE,
        "no selected pod has the targetPort",
    ),
    ([web()], probe(CLIENT, "192.168.0.1", 30080), "it has no selector"),
    ([web(), REMOTE], probe(POD, VIP, 80, "UDP"), "has no port 80/UDP, only 80/TCP"),
    ([RANGE], INSIDE, "10.96.0.10 is in ServiceCIDR all, but no Service has it"),
    ([], INSIDE, "no Service, pod or node has the address 10.96.0.10"),
    ([], probe(POD, "192.168.0.1", 30080), "no Service has NodePort 30080/TCP"),
    ([proxied(), REMOTE], OUTSIDE, "the ipMode of 198.51.100.1 is Proxy"),
]


def reason(simulation, sent):
    [outcome] = simulation.trace(sent)
    return explain(simulation, sent, outcome)


@pytest.mark.parametrize("mode", ["nftables", "iptables", "ipvs"])
@pytest.mark.parametrize(("documents", "sent", "words"), CASES)
def test_a_failure_is_put_in_the_users_terms(documents, sent, words, mode):
    assert words in reason(simulate(*documents, mode=mode), sent)


@pytest.mark.parametrize(
    ("address", "words"),
    [("127.0.0.1", "only in iptables mode"), ("10.244.1.1", "--nodeport-addr")],
)
def test_a_node_port_on_the_wrong_address(address, words):
    assert words in reason(simulate(web(), REMOTE), probe("node-1", address, 30080))


def test_a_reply_that_goes_astray():
    simulation = simulate(web(), REMOTE, cluster_cidrs=())
    assert "node-1 did not masquerade" in reason(simulation, probe(CLIENT, VIP, 80, via="node-1"))


def test_a_foreign_rule_is_named_rather_than_the_service():
    simulation = simulate(web(), REMOTE)
    Case(INSIDE, base("filter", "prerouting", -150, DROP), None).install(
        simulation.kernel("node-1")
    )
    assert reason(simulation, INSIDE) == (
        "a rule drops it on node-1, in chain filter-prerouting--150: drop"
    )


@pytest.mark.parametrize("mode", ["nftables", "iptables", "ipvs"])
@pytest.mark.parametrize("older", ["a", "b"])
def test_a_shared_address_is_named_for_the_service_that_gets_it(older, mode):
    objects = []
    for number, name in enumerate("ab", start=1):
        objects.append(service(name, f"10.96.0.{number}", externalIPs=[BALANCER]))
        year = 2020 if name == older else 2021
        objects[-1]["metadata"]["creationTimestamp"] = f"{year}-01-01T00:00:00Z"
        objects.append(endpoint_slice(name, [endpoint(f"10.244.2.1{number}", "node-2")]))

    story = tell(simulate(*objects, mode=mode), OUTSIDE)

    assert story.frontend.endswith(f"Service default/{older}")
    assert story.endings[0].server.name == f"default/pod-2-{'ab'.index(older) + 1}"
