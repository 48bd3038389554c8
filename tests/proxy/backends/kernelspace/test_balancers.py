"""What the Windows mode asks of HNS for each kind of frontend, and what it leaves alone."""

import msgspec
import pytest

from proxy.backends import load_mode
from proxy.backends.api import UnsupportedError
from proxy.cluster.objects import Service
from proxy.config.errors import ConfigError
from proxy.config.startup import configure
from proxy.kernel.hns.api import Balancer, Code, Endpoint, MappingFlags, PortMapping, Version
from proxy.net import Family, parse_address
from proxy.platform.windows import wait_for_network
from tests.support.configs import options
from tests.support.hns import add_pod, network_id, remote_addresses, writes
from tests.support.planning import endpoint, endpoints, service
from tests.support.windows_rig import LOCAL_POD, WindowsRig, bridge, overlay

MODE = load_mode("kernelspace")
WEB = service("web", "10.96.0.1")
CLUSTER_IP = "10.96.0.1:80/TCP"
PODS = endpoints("web", endpoint(LOCAL_POD, node="here"), "10.244.2.1")
FRONTENDS = CLUSTER_IP, "*:30080/TCP", "198.51.100.1:80/TCP", "203.0.113.1:80/TCP"
LOCAL = {"externalTrafficPolicy": "Local", "healthCheckNodePort": 32000}
PRESERVE = {"preserve-destination": "true"}


def exposed(annotations=None, **spec):
    spec = {"ports": [{"port": 80, "nodePort": 30080}], "externalIPs": ["198.51.100.1"], **spec}
    document = msgspec.to_builtins(service("web", "10.96.0.1", ingress=["203.0.113.1"], **spec))
    document["metadata"]["annotations"] = annotations or {}
    return msgspec.convert(document, Service)


def shapes(rig):
    """For each frontend: the number of its endpoints, whether it has DSR, and its flags."""
    balancers = map(rig.balancer, FRONTENDS)
    return [(len(each.endpoints), int(each.is_dsr), each.mappings[0].flags) for each in balancers]


@pytest.mark.parametrize(
    ("given", "flags", "expected"),
    [
        (exposed(), [], [(2, 0, 0), (2, 0, 18), (2, 0, 16), (2, 0, 16)]),
        (exposed(), ["--enable-dsr"], [(2, 1, 0), (2, 0, 18), (2, 0, 16), (2, 0, 16)]),
        (exposed(**LOCAL), [], [(2, 0, 0), (1, 1, 18), (1, 1, 16), (1, 1, 16)]),
        (exposed(PRESERVE), [], [(2, 0, 0), (1, 0, 18), (2, 0, 16), (1, 1, 28)]),
        (exposed(PRESERVE, **LOCAL), [], [(2, 0, 0), (1, 1, 18), (1, 1, 16), (1, 1, 28)]),
    ],
)
def test_each_frontend_has_the_pool_and_flags_that_upstream_gives_it(given, flags, expected):
    assert shapes(WindowsRig(given, PODS, flags=flags)) == expected


def test_a_dual_stack_pod_has_one_endpoint_for_both_families():
    web = service("web", "10.96.0.1", "fd00:10:96::1", ports=[{"port": 80, "nodePort": 30080}])
    near = endpoint("fd00:10:244:1::5", node="here")
    pods6 = endpoints("web", near, "fd00:10:244:2::102:304", family="IPv6")

    rig = WindowsRig(web, PODS, pods6, families=list(Family))
    rig.run_for(10)

    four, six = rig.balancer(CLUSTER_IP), rig.balancer("[fd00:10:96::1]:80/TCP")
    assert (four.is_ipv6, six.is_ipv6, len(four.endpoints & six.endpoints)) == (False, True, 1)
    assert (len(rig.hns.balancers), len(rig.syncs)) == (4, 2)
    macs = [each.mac.hex("-") for each in rig.hns.endpoints.values() if each.is_remote]
    assert macs == ["02-11-0a-f4-02-01", "02-11-04-03-02-01"]


def test_a_remote_endpoint_is_shared_and_goes_with_its_last_user():
    other = service("other", "10.96.0.2")
    rig = WindowsRig(WEB, PODS, other, endpoints("other", "10.244.2.1"))
    assert rig.hns.calls["create_endpoint"] == 1

    rig.deliver(deleted=[WEB])
    assert remote_addresses(rig.hns) == ["10.244.2.1"]
    rig.deliver(deleted=[other])
    assert (remote_addresses(rig.hns), rig.hns.balancers) == ([], {})


@pytest.mark.parametrize(
    ("version", "annotations"), [(Version(15, 3), {}), (None, {"winProxyOptimization": "disabled"})]
)
def test_without_modify_a_load_balancer_is_made_anew(version, annotations):
    rig = WindowsRig(exposed(annotations), PODS, kernel=bridge(version))
    rig.hns.calls.clear()

    rig.deliver(endpoints("web", "10.244.2.1"))

    assert writes(rig.hns) == {"delete_balancer": 4, "create_balancer": 4}


def test_an_hns_that_turns_out_to_lack_modify_is_asked_only_once():
    rig = WindowsRig(exposed(), PODS)
    rig.hns.fail_next("modify_balancer", Code.NOT_IMPLEMENTED, times=9)

    rig.deliver(endpoints("web", "10.244.2.1"))

    assert (rig.errors, list(rig.pools.values())) == ([], [["10.244.2.1"]] * 4)
    assert rig.failures() == {("update", "clusterip", "not_implemented"): 1}


def test_one_endpoint_change_makes_four_calls_among_5000_services():
    objects = []
    for n in range(5000):
        place = f"{n >> 8}.{n & 255}"
        objects += [service(f"s{n}", f"10.96.{place}"), endpoints(f"s{n}", f"10.245.{place}")]
    rig = WindowsRig(*objects)
    assert len(rig.hns.balancers) == 5000
    rig.hns.calls.clear()

    rig.deliver(endpoints("s7", "10.244.9.9"))

    calls = "endpoint_ids", "create_endpoint", "modify_balancer", "delete_endpoint"
    assert rig.hns.calls == dict.fromkeys(calls, 1)
    rig.hns.calls.clear()
    rig.run_for(60)
    assert (rig.hns.calls.total() < 5 * 60, writes(rig.hns)) == (True, {})


def test_a_local_endpoint_that_is_missing_is_reported_and_used_when_it_comes():
    rig = WindowsRig(WEB, endpoints("web", endpoint("10.244.1.9", node="here"), "10.244.2.1"))
    rig.run_for(31)
    [problem] = rig.syncs[-1][1].problems
    assert (rig.pools[CLUSTER_IP], problem.message) == (
        ["10.244.2.1"],
        "HNS has no local endpoint for 10.244.1.9",
    )

    add_pod(rig.hns, "10.244.1.9")
    rig.run_for(2)
    assert rig.pools[CLUSTER_IP] == ["10.244.1.9", "10.244.2.1"]


def test_pods_that_come_and_go_cost_no_full_sync():
    rig = WindowsRig(WEB, PODS)
    for n in range(10, 20):
        pod = add_pod(rig.hns, f"10.244.1.{n}")
        rig.run_for(2)
        rig.deliver(endpoints("web", endpoint(f"10.244.1.{n}", node="here")))
        assert rig.balancer(CLUSTER_IP).endpoints == {pod}
        rig.deliver(PODS)
        rig.hns.remove_endpoint(pod)
    assert sum(result.is_full for _, result in rig.syncs) == 1


def test_an_endpoint_that_hns_refuses_costs_only_itself():
    rig = WindowsRig(WEB, endpoints("web", "127.0.0.1", "10.244.2.1"))
    described = rig.status.services.describe("ns/web")
    assert (described["families"]["IPv4"]["upToDate"], len(described["leftOut"])) == (False, 2)
    rig.run_for(100)

    assert (rig.errors, rig.pools) == ([], {CLUSTER_IP: ["10.244.2.1"]})
    assert ["the endpoint 127.0.0.1" in event.note for event in rig.events] == [True]


def test_an_unknown_failure_fails_the_sync_but_shrinks_no_pool_and_stops_no_other_service():
    rig = WindowsRig(WEB, PODS)
    rig.hns.fail_next("create_endpoint", times=2)

    here = endpoint(LOCAL_POD, node="here")
    rig.deliver(endpoints("web", "10.244.2.2"), service("new", "10.96.0.2"), endpoints("new", here))

    assert len(rig.errors) == 2
    assert rig.pools == {CLUSTER_IP: [LOCAL_POD, "10.244.2.1"], "10.96.0.2:80/TCP": [LOCAL_POD]}


def test_other_programs_objects_survive_syncs_and_the_clean_up():
    kernel = bridge()
    hns, [pod] = kernel.hns, kernel.hns.endpoints
    elsewhere = hns.add_endpoint(Endpoint(hns.add_network("nat"), (parse_address("172.20.0.2"),)))
    hns.add_endpoint(Endpoint(network_id(hns), (parse_address("10.244.1.2"),), b"calico", True))
    vips = (parse_address("10.0.0.1"),)
    for members, addresses, mapping in [
        ([elsewhere], vips, PortMapping(6, 80, 80)),
        ([pod], (), PortMapping(6, 8080, 80, flags=MappingFlags.LOCAL_ROUTED_VIP)),
        ([pod], vips, PortMapping(6, 81, 81, flags=MappingFlags.INTERNAL)),
    ]:
        hns.add_balancer(Balancer(frozenset(members), addresses, (mapping,)))
    before = dict(hns.balancers), dict(hns.endpoints)
    hns.add_balancer(Balancer(frozenset(), vips, ()))

    rig = WindowsRig(exposed(), PODS, kernel=kernel)
    rig.run_for(4000)
    assert not any(result.is_repair for _, result in rig.syncs)
    MODE.clean_up(kernel, Family.IPV4, rig.settings, "kernelspace")
    assert len(hns.balancers) == 3 + 4
    MODE.clean_up(kernel, Family.IPV4, rig.settings, None)

    assert (hns.balancers, hns.endpoints) == before


def test_a_clean_up_that_hns_refuses_fails():
    rig = WindowsRig(WEB, PODS)
    rig.hns.fail_next("delete_endpoint", Code.STILL_REFERENCED)
    with pytest.raises(OSError, match="0x803B002C"):
        MODE.clean_up(rig.kernel, Family.IPV4, rig.settings, None)


def test_health_checks_of_each_balancer_ip_go_to_the_root_endpoint_over_tcp():
    kernel = bridge()
    root = add_pod(kernel.hns, "10.244.1.2", name="host")
    udp = [{"port": 53, "protocol": "UDP"}]
    sharers = [
        service(f"s{n}", f"10.96.1.{n}", ingress=["203.0.113.2"], ports=[udp[0] | {"port": n}])
        for n in (1, 2)
    ]
    flags = [
        "--forward-healthcheck-vip",
        "--root-hnsendpoint-name=host",
        "--healthz-bind-address=0.0.0.0:999",
    ]

    rig = WindowsRig(exposed(PRESERVE, **LOCAL), *sharers, flags=flags, kernel=kernel)

    assert rig.pools.keys() == {"203.0.113.1:32000/TCP", "203.0.113.2:999/TCP"}
    own = rig.balancer("203.0.113.1:32000/TCP")
    assert (own.endpoints, own.is_dsr) == ({root}, False)
    assert own.mappings == (PortMapping(6, 32000, 32000, 0, MappingFlags(12)),)
    rig.deliver(deleted=sharers[:1])
    assert "203.0.113.2:999/TCP" in rig.pools
    rig.deliver(deleted=sharers[1:])
    assert rig.pools.keys() == {"203.0.113.1:32000/TCP"}


def test_health_checks_wait_for_the_root_endpoint_and_yield_to_a_service_on_their_port():
    rig = WindowsRig(exposed(), flags=["--forward-healthcheck-vip"])
    assert rig.pools == {}
    add_pod(rig.hns, "10.244.1.2", name="cbr0")
    rig.run_for(2)
    assert rig.pools == {"203.0.113.1:10256/TCP": ["10.244.1.2"]}

    rig.deliver(exposed(ports=[{"port": 10256}]), endpoints("web", "10.244.2.1"))
    assert rig.pools["203.0.113.1:10256/TCP"] == ["10.244.2.1"]


TIMEOUT = {"sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 5}}}
OTHER_PORT = endpoints("web", "10.244.2.9", name="second", ports=[{"name": "", "port": 80}])


@pytest.mark.parametrize(
    ("version", "objects", "words"),
    [
        (None, [exposed(loadBalancerSourceRanges=["10.0.0.0/8"])], "no loadBalancerSourceRanges"),
        (None, [exposed(sessionAffinity="ClientIP", **TIMEOUT)], "no timeout"),
        (None, [exposed(), OTHER_PORT], "different ports"),
        (Version(11, 10), [exposed(sessionAffinity="ClientIP")], "no session affinity"),
        (Version(9, 2), [exposed(**LOCAL)], "no direct server return"),
        (Version(10, 1), [exposed(PRESERVE)], "no direct server return"),
    ],
)
def test_what_hns_cannot_do_gets_a_warning_and_an_event(version, objects, words, caplog):
    rig = WindowsRig(*objects, PODS, kernel=bridge(version))

    assert [(each.reason, words in each.note) for each in rig.events] == [
        ("UnsupportedFeature", True)
    ]
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert shapes(rig) == [(2, 0, 0), (2, 0, 18), (2, 0, 16), (2, 0, 16)]


@pytest.mark.parametrize("ranges", [["0.0.0.0/0"], ["10.0.0.0/8", "0.0.0.0/0"], ["fd00::/8"]])
def test_source_ranges_that_keep_nobody_out_raise_no_alarm(ranges):
    spec = {"ingress": ["203.0.113.1"], "loadBalancerSourceRanges": ranges}

    rig = WindowsRig(service("web", "10.96.0.1", "fd00:10:96::1", **spec), PODS)

    assert (rig.events, "203.0.113.1:80/TCP" in rig.pools) == ([], True)


@pytest.mark.parametrize(
    ("kernel", "family", "flags", "words"),
    [
        (bridge(Version(9, 1)), Family.IPV4, [], "older than 9.2"),
        (bridge(Version(10, 1)), Family.IPV4, ["--enable-dsr"], "no DSR"),
        (bridge(Version(11, 9)), Family.IPV6, [], "no IPv6"),
        (overlay(), Family.IPV6, ["--source-vip=10.0.0.1"], "only IPv4"),
        (overlay(), Family.IPV4, [], "needs --source-vip"),
    ],
)
def test_a_host_that_cannot_run_the_mode_says_why(kernel, family, flags, words):
    with pytest.raises(UnsupportedError, match=words):
        MODE.check_support(kernel, family, options("--proxy-mode=kernelspace", *flags).settings)


def test_the_start_waits_for_hns_and_then_for_the_network(caplog):
    hns = bridge().hns
    hns.is_down = True
    steps = iter(
        [lambda: None, lambda: setattr(hns, "is_down", False), lambda: hns.add_network("Calico")]
    )

    wait_for_network(hns, "Calico", sleep=lambda _: next(steps)())

    assert (next(steps, None), caplog.messages) == (None, ["Waiting for the HNS network"] * 2)


def test_the_network_is_named_by_a_flag_or_the_environment(monkeypatch):
    monkeypatch.setattr("proxy.config.startup.configure_logging", lambda **_: None)
    monkeypatch.delenv("KUBE_NETWORK", raising=False)
    with pytest.raises(ConfigError, match="KUBE_NETWORK"):
        configure([], "kernelspace")
    with pytest.raises(ConfigError, match="--source-vip: '::1' is not an IPv4"):
        configure(["--network-name=a", "--source-vip=::1"], "kernelspace")

    monkeypatch.setenv("KUBE_NETWORK", "vxlan0")
    names = [configure(argv, "kernelspace") for argv in ([], ["--network-name=Calico"])]
    assert [each.settings.winkernel.network_name for each in names] == ["vxlan0", "Calico"]
