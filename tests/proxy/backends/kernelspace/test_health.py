"""Health answers follow what HNS holds, rather than what the plan asks for."""

import pytest

from proxy.kernel.hns.api import Code, Listener
from proxy.net import Family, Transport, format_address, parse_address
from tests.support.hns import add_pod
from tests.support.loop_rig import LoopRig
from tests.support.planning import HERE, endpoint, endpoints, service
from tests.support.windows_rig import LOCAL_POD, WindowsRig, bridge

HOST = format_address(HERE.ips[0])


def local(**spec):
    spec = {"ingress": ["203.0.113.1"], "ports": [{"port": 80, "nodePort": 30080}], **spec}
    spec |= {"type": "LoadBalancer", "externalTrafficPolicy": "Local", "healthCheckNodePort": 32000}
    return service("web", "10.96.0.1", **spec)


def here(*addresses):
    return endpoints("web", *(endpoint(each, node="here") for each in addresses))


def facts(rig):
    for kind in ("Service", "EndpointSlice"):
        rig.status.api_contact(kind, "")
    return rig.status.services.describe("ns/web")["families"]["IPv4"]


def health_check(rig):
    """The status and the weight that the port answers with."""
    (handler,) = {each for (_, port), each in rig.server.handlers.items() if port == 32000}
    answer = handler(None)
    return answer.code, answer.headers["X-Load-Balancing-Endpoint-Weight"]


@pytest.mark.parametrize(
    ("addresses", "answer"), [([HOST], (503, 0)), ([HOST, LOCAL_POD], (200, 1))]
)
def test_an_endpoint_on_the_hosts_network_is_not_counted_and_gets_an_event(addresses, answer):
    rig = WindowsRig(local(), here(*addresses))

    assert health_check(rig) == answer
    assert [(each.reason, "host network" in each.note) for each in rig.events] == [
        ("UnsupportedFeature", True)
    ]


def test_a_pod_counts_only_while_hns_has_its_endpoint():
    rig = WindowsRig(local(), here("10.244.1.9"))
    assert (health_check(rig), facts(rig)["upToDate"]) == ((503, 0), False)

    pod = add_pod(rig.hns, "10.244.1.9")
    rig.run_for(2)
    assert (health_check(rig), facts(rig)["upToDate"]) == ((200, 1), True)

    rig.hns.remove_endpoint(pod)
    rig.run_for(31)
    assert health_check(rig) == (503, 0)

    rig.deliver(deleted=[local()])
    assert rig.status.services.index()["services"] == []


@pytest.mark.parametrize(
    ("ingress", "address", "port", "answer"),
    [
        (["203.0.113.1"], "203.0.113.1", 80, (503, 0)),
        (["203.0.113.1"], None, 30080, (200, 1)),
        ([], None, 30080, (503, 0)),
    ],
)
def test_the_check_fails_while_hns_refuses_the_clouds_way_in(ingress, address, port, answer):
    kernel = bridge()
    vip = address and parse_address(address)
    kernel.hns.taken.add(Listener(Family.IPV4, vip, Transport.TCP, port))

    rig = WindowsRig(local(ingress=ingress), here(LOCAL_POD), kernel=kernel)
    assert health_check(rig) == answer

    kernel.hns.taken.clear()
    rig.run_for(31)
    assert health_check(rig) == (200, 1)


def test_ipvs_likewise_does_not_count_an_endpoint_that_it_refuses():
    rig = LoopRig("--proxy-mode=ipvs")
    rig.deliver(local(), here("239.0.0.1"))

    assert health_check(rig) == (503, 0)


@pytest.mark.parametrize("call", ["create_balancer", "create_endpoint"])
@pytest.mark.parametrize(("refused", "status"), [(1, 200), (2, 503), (3, 503)])
def test_a_node_is_not_ready_while_hns_refuses_most_services(call, refused, status):
    kernel, objects = bridge(), []
    kernel.hns.fail_next(call, Code.BAD_POLICY, times=refused)
    for n in (1, 2, 3):
        objects += [service(f"s{n}", f"10.96.0.{n}"), endpoints(f"s{n}", f"10.244.2.{n}")]

    rig = WindowsRig(*objects, kernel=kernel)
    answer = rig.status.services.health.readyz()
    assert (answer.code, f"refuses {refused} of 3".encode() in answer.body) == (status, True)

    rig.run_for(31)
    answer = rig.status.services.health.readyz()
    assert (answer.code, b"refuses" in answer.body) == (200, False)
