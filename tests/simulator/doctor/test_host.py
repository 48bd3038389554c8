"""What breaks Services beside the proxy's rules, and what only looks as if it did."""

import pytest

from e2e.lab.objects import endpoint, endpoint_slice, service
from simulator.dumps.reader import CLOSING, OPENING
from tests.support.doctor import Node

PODS = "-s 10.244.0.0/16 -j ACCEPT", "-d 10.244.0.0/16 -j ACCEPT"


@pytest.fixture
def node():
    return Node("iptables")


def with_bridge(node, netfilter, hairpin="on", prefix=24, promiscuity=0):
    node.add(
        f"3: cni0: <UP> promiscuity {promiscuity}\n    bridge addrgenmode none\n"
        "4: veth1: <UP> master cni0 promiscuity 0\n    veth addrgenmode none\n"
        f"    bridge_slave hairpin {hairpin}\n    far-end 10.244.1.12/{prefix}\n"
        f"net.bridge.bridge-nf-call-iptables = {netfilter}"
    )


def test_a_policy_of_drop_is_one_finding_however_many_services_it_breaks(node):
    node.drop_forwarded()
    message = node.the_finding("error firewall-drop")
    assert "the policy of chain FORWARD in table filter drops" in message
    assert "for 3 Services" in message


def test_a_firewall_that_keeps_only_outsiders_out_is_a_warning(node):
    node.add_rules("filter", "-A INPUT -i eth0 -p tcp -m tcp --dport 30099 -j DROP")
    assert "health check port 30099" in node.the_finding("warning firewall-drop")


def test_a_firewall_that_a_plugin_opens_pod_by_pod_is_no_fault(node):
    node.drop_forwarded()
    node.add_rules("filter", *(f"-A FORWARD -{side} 10.244.1.12/32 -j ACCEPT" for side in "sd"))
    assert node.findings() == {}


def test_a_network_policy_is_no_fault(node):
    node.add_rules("filter", ":cali-tw-1 - [0:0]", "-A FORWARD -d 10.244.1.12/32 -j cali-tw-1")
    node.add_rules("filter", "-A cali-tw-1 -j DROP")
    node.the_finding("note network-policy")


def test_a_rule_that_only_names_a_plugin_is_no_network_policy(node):
    node.add_rules("filter", "-A FORWARD ! -o vxlan.calico -d 10.244.2.0/24 -j DROP")
    node.the_finding("error firewall-drop")
    node.edit("! -o vxlan.calico", '-m comment --comment "cali:4mJ2"')
    node.the_finding("note network-policy")


def test_a_firewall_that_keeps_other_nodes_from_a_host_network_endpoint_is_found(node):
    node.edit("10.244.2.11", "192.168.0.1")
    here = [endpoint(address, "node-1") for address in ("10.244.1.12", "192.168.0.1")]
    node.api.apply(endpoint_slice("web", here))
    assert node.findings() == {}
    node.add_rules("filter", "-A INPUT -s 192.168.0.2/32 -p tcp -m tcp --dport 8080 -j DROP")
    assert "192.168.0.1:8080 from another node" in node.the_finding("warning firewall-drop")


def test_a_rule_that_sends_pods_replies_elsewhere_is_found(node):
    node.add_rules("nat", "-A POSTROUTING -s 10.244.0.0/16 -j SNAT --to-source 192.168.9.9")
    assert "has replies sent to 192.168.9.9" in node.the_finding("warning foreign-nat")
    node.edit("-s 10.244.0.0/16 -j SNAT", "-s 10.244.0.0/16 ! -d 10.244.0.0/16 -j SNAT")
    assert node.findings() == {}


def test_a_rule_that_is_not_modelled_is_owned_up_to(node):
    node.add_rules("filter", "-A FORWARD -m bpf --bytecode 1 -j DROP")
    assert "-m bpf" in node.the_finding("note rule-not-modelled")


def test_a_rule_that_is_not_modelled_and_changes_nothing_is_no_finding(node):
    node.add_rules("filter", "-A FORWARD -m bpf --bytecode 1 -j ACCEPT")
    assert node.findings() == {}


def test_node_local_dns_is_no_fault(node):
    node.add("9: nodelocaldns inet 10.96.0.20/32")
    rules = [f"-A {chain} -d 10.96.0.20/32 -j NOTRACK" for chain in ("PREROUTING", "OUTPUT")]
    node.edit(
        "*filter\n",
        "*raw\n:PREROUTING ACCEPT [0:0]\n:OUTPUT ACCEPT [0:0]\nRULES\nCOMMIT\n*filter\n",
    )
    node.text = node.text.replace("RULES", "\n".join(rules), 1).replace("RULES\n", "")
    assert "on nodelocaldns" in node.the_finding("note foreign-nat")


@pytest.mark.parametrize(("mask", "is_blamed"), [("0xffffffff", True), ("0xf0000", False)])
def test_only_a_rule_that_clears_the_proxys_mark_is_blamed_for_it(node, mask, is_blamed):
    node.add_rules("filter", f"-A FORWARD -j MARK --set-xmark 0x0/{mask}")
    node.edit("-j MASQUERADE --random-fully", "-j RETURN")
    assert list(node.findings()) == ["error foreign-nat" if is_blamed else "error missing-rules"]


def test_losing_the_clients_address_is_a_warning(node):
    node.add_rules("nat", "-A POSTROUTING -o cni0 -j MASQUERADE")
    assert "hides the client's address" in node.the_finding("warning foreign-nat")


@pytest.mark.parametrize(
    ("count", "kinds"),
    [(800, []), (900, ["warning conntrack-full"]), (995, ["error conntrack-full"])],
)
def test_conntrack_is_judged_by_how_full_it_is(node, count, kinds):
    node.add(f"net.netfilter.nf_conntrack_count = {count}\nnet.netfilter.nf_conntrack_max = 1000")
    assert list(node.findings()) == kinds


@pytest.mark.parametrize(
    ("bridge", "kinds"),
    [
        ({"netfilter": 1}, []),
        ({"netfilter": 0}, ["error bridge-netfilter"]),
        ({"netfilter": 0, "prefix": 32, "hairpin": "off"}, []),
        ({"netfilter": 1, "hairpin": "off"}, ["error bridge-hairpin"]),
        ({"netfilter": 1, "hairpin": "off", "promiscuity": 1}, ["warning bridge-hairpin"]),
    ],
)
def test_bridge_settings_matter_only_where_frames_are_bridged(node, bridge, kinds):
    with_bridge(node, **bridge)
    assert list(node.findings()) == kinds


def test_hairpin_mode_off_is_a_warning_in_ipvs_mode():
    with_bridge(node := Node("ipvs"), netfilter=1, hairpin="off")
    node.the_finding("warning bridge-hairpin")


def test_the_default_route_may_lead_to_pods_unless_others_have_their_own(node):
    node.edit("10.244.2.0/24 via 192.168.0.2 dev eth0\n", "")
    assert node.findings() == {}
    node.add("10.244.3.0/24 via 192.168.0.3 dev eth0")
    assert "10.244.2.11 on node-2" in node.the_finding("warning no-route")


def test_another_routing_table_excuses_only_the_pods_that_it_leads_to(node):
    node.edit("10.244.2.0/24 via 192.168.0.2", "10.244.3.0/24 via 192.168.0.3")
    node.add("100.64.0.7/32 dev tailscale0 table 52\n5270: from all lookup 52")
    node.the_finding("warning no-route")
    node.edit("100.64.0.7/32", "10.244.2.0/24")
    assert node.findings() == {}


@pytest.mark.parametrize(
    ("route", "words"), [("", "The default route"), ("10.244.2.0/24 dev flannel-wg", "flannel-wg")]
)
def test_a_way_to_other_nodes_that_is_taken_on_trust_is_told(node, route, words):
    assert words not in " ".join(node.examine().remarks)
    node.edit("10.244.2.0/24 via 192.168.0.2 dev eth0", route)
    assert words in " ".join(node.examine().remarks)


def test_a_service_that_takes_a_gateways_address_in_ipvs_mode_is_named():
    node = Node("ipvs")
    node.edit("10.244.2.0/24 via 192.168.0.2", "10.244.2.0/24 via 198.51.100.1")
    assert "default/shop (198.51.100.1:80/TCP)" in node.the_finding("error no-route")


def test_a_route_that_refuses_is_named(node):
    node.add("blackhole 10.244.2.0/25")
    assert "route to 10.244.2.0/25 refuses" in node.the_finding("error no-route")


def test_a_node_without_a_route_to_cluster_ips_is_found(node):
    node.edit("0.0.0.0/0 via 169.254.0.1 dev eth0\n", "198.19.0.0/16 via 169.254.0.1 dev eth0\n")
    assert "no route to Services' own addresses" in node.the_finding("error no-route")


def test_forwarding_is_not_needed_in_a_family_without_services(node):
    node.edit("net.ipv6.conf.all.forwarding = 1", "net.ipv6.conf.all.forwarding = 0")
    node.the_finding("error forwarding-off")
    node.api.deliver("Service", {"lab/marker": None})
    assert "error forwarding-off" not in node.findings()


def test_a_node_that_ebpf_serves_is_neither_broken_nor_well(node):
    node.text = f"{OPENING}node-1\n7: cilium_host: <UP>\n{CLOSING}\n"
    node.proxy.flags, node.proxy.silence = {}, "nothing listens"
    assert "cilium_host" in node.the_finding("warning node-not-read")
    assert not node.examine().judged


@pytest.mark.parametrize("mode", ["iptables", "ipvs"])
def test_a_change_of_mode_is_tried_among_the_other_rules(mode, tmp_path):
    node = Node(mode)
    node.drop_forwarded()
    node.add_rules("filter", *(f"-A FORWARD {rule}" for rule in PODS))
    orders = {"new_mode": "nftables", "plugin_folder": tmp_path}
    assert not [kind for kind in node.findings(**orders) if kind.startswith("error")]
    node.edit(f"-A FORWARD {PODS[1]}\n", "-A FORWARD -s 10.244.0.0/16 -j ACCEPT\n")
    assert "NodePort 30080/TCP from outside" in node.findings(**orders)["error mode-firewall"]


@pytest.mark.parametrize("to", ["iptables", "ipvs"])
def test_leaving_nftables_mode_loses_nothing(to, tmp_path):
    assert Node("nftables").findings(new_mode=to, plugin_folder=tmp_path) == {}


@pytest.mark.parametrize(("packets", "severity"), [([], "warning"), ([0], "note"), ([7], "error")])
def test_localhost_node_ports_are_judged_by_their_use(node, packets, severity, tmp_path):
    node.proxy.metrics = {"iptables_localhost_nodeports_accepted_packets_total": packets}
    assert f"{severity} mode-localhost" in node.findings(
        new_mode="nftables", plugin_folder=tmp_path
    )


def test_upstreams_use_of_far_endpoints_in_ipvs_mode_is_a_change_and_no_fault():
    node = Node("ipvs")
    node.api.apply(service("web", "10.96.0.20", node_port=30080, internalTrafficPolicy="Local"))
    far = [endpoint(address, "node-2") for address in ("10.244.1.12", "10.244.2.11")]
    node.api.apply(endpoint_slice("web", far))
    assert node.findings() == {}
    changes = [
        each for each in node.examine(tells_takeover=True).faults if each.service == "default/web"
    ]
    assert {each.cause.what.partition(" that ")[2] for each in changes} == {
        "are now delivered would be dropped"
    }
