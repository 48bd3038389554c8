"""An overlay needs to be told where each address is, and what to masquerade as."""

from fakes.hns import HOST_MAC
from proxy.backends import load_mode
from proxy.kernel.hns.api import Endpoint
from proxy.net import Family, format_address, parse_address
from tests.support.hns import network_id, remote_addresses, set_routes, subnets
from tests.support.planning import endpoint, endpoints, service
from tests.support.windows_rig import LOCAL_POD, SOURCE_VIP, WindowsRig, overlay

WEB = service("web", "10.96.0.1")
CLUSTER_IP = "10.96.0.1:80/TCP"


def started(*pool):
    return WindowsRig(WEB, endpoints("web", *pool), flags=[SOURCE_VIP], kernel=overlay())


def providers(rig):
    remote = (each for each in rig.hns.endpoints.values() if each.is_remote)
    return {format_address(each.addresses[0]): format_address(each.provider) for each in remote}


def source(rig):
    return format_address(rig.balancer(CLUSTER_IP).source_vip)


def test_pods_lie_behind_their_node_and_the_cluster_ip_behind_this_one():
    rig = started("10.244.2.1", endpoint(LOCAL_POD, node="here"))

    assert providers(rig) == {"10.244.2.1": "192.0.2.2", "10.96.0.1": "192.0.2.1"}
    own = {
        format_address(e.addresses[0]): e.is_remote
        for e in rig.hns.endpoints.values()
        if e.mac == HOST_MAC
    }
    assert (own, source(rig)) == ({"10.244.1.250": False, "10.96.0.1": True}, "10.244.1.250")

    rig.deliver(deleted=[WEB])
    assert (remote_addresses(rig.hns), len(rig.hns.endpoints)) == ([], 2)


def test_a_node_or_an_outside_server_is_reached_from_the_nodes_own_address():
    for address, provider in (("192.0.2.2", "192.0.2.2"), ("198.51.100.7", "192.0.2.1")):
        rig = started("10.244.2.1", address)
        assert (providers(rig)[address], source(rig)) == (provider, "192.0.2.1")


def test_an_endpoint_that_was_listed_before_its_nodes_route_is_corrected():
    rig = started("10.244.2.1", "10.244.3.1")
    set_routes(rig.hns, subnets(n2="10.244.2.0/24", n3="10.244.3.0/24"))

    rig.run_for(31)

    assert (providers(rig)["10.244.3.1"], source(rig)) == ("192.0.2.3", "10.244.1.250")
    assert (rig.pools, rig.errors) == ({CLUSTER_IP: ["10.244.2.1", "10.244.3.1"]}, [])


def test_calicos_endpoint_gives_the_source_vip_and_is_left_alone():
    kernel, address = overlay(), parse_address("10.244.1.2")
    node = parse_address("192.0.2.1")
    calicos = Endpoint(network_id(kernel.hns), (address,), HOST_MAC, True, node, "Calico_ep")
    kernel.hns.add_endpoint(calicos)

    rig = WindowsRig(WEB, endpoints("web", "10.244.2.1"), kernel=kernel)
    assert source(rig) == "10.244.1.2"

    load_mode("kernelspace").check_support(kernel, Family.IPV4, rig.settings)
    load_mode("kernelspace").clean_up(kernel, Family.IPV4, rig.settings, None)
    assert (remote_addresses(rig.hns), rig.hns.balancers) == (["10.244.1.2"], {})


def test_a_network_that_goes_is_waited_for_and_then_filled_again():
    rig = started("10.244.2.1")
    rig.hns.remove_network("cbr0")
    rig.run_for(10)
    assert "no network named 'cbr0'" in rig.errors[-1]

    rig.hns.add_network("cbr0", is_overlay=True, subnets=subnets(n2="10.244.2.0/24"))
    rig.run_for(10)

    assert (rig.pools, len(rig.hns.endpoints)) == ({CLUSTER_IP: ["10.244.2.1"]}, 3)
