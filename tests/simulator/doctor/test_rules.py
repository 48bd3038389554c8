"""Upstream's real rules beside the API's objects, as they are and as they change."""

import time

import pytest

from e2e.lab.objects import endpoint, endpoint_slice, service
from simulator.doctor import visits
from simulator.doctor.running_proxy import RunningProxy
from simulator.model.cluster import InputError
from tests.support.doctor import Node
from tests.support.dumps import OBJECTS, section

HERE, THERE = endpoint("10.244.1.12", "node-1"), endpoint("10.244.2.11", "node-2")
NEW = endpoint("10.244.2.99", "node-2")


@pytest.fixture(params=["nftables", "iptables", "ipvs"])
def node(request):
    return Node(request.param)


def web(node, *endpoints):
    node.api.apply(endpoint_slice("web", endpoints))


def test_a_healthy_node_has_no_finding_and_needs_no_second_look(node):
    assert node.findings() == {}
    assert node.seconds == 0


def test_settings_that_the_proxy_does_not_tell_are_guessed_openly(node):
    node.proxy.flags = {}
    diagnosis = node.examine()
    assert not diagnosis.faults
    assert "guessed" in diagnosis.remarks[0]


@pytest.mark.parametrize("most", [0, visits.MOST_WALKED_WHOLLY])
def test_stale_missing_and_leftover_rules_are_one_finding(node, most, monkeypatch):
    monkeypatch.setattr(visits, "MOST_WALKED_WHOLLY", most)
    web(node, HERE, NEW)
    node.api.apply(service("new", "10.96.0.40"), endpoint_slice("new", [NEW]))
    node.api.deliver("Service", {"default/shop": None})
    message = node.the_finding("error missing-rules")
    assert "no rule leads to the endpoints, for 1 Service: default/new" in message
    assert "default/web (10.96.0.20:80/TCP to 10.244.2.11:8080)" in message
    assert "default/web (10.96.0.20:80/TCP lacks 10.244.2.99:8080)" in message
    for left in ("10.96.0.21:80/TCP", "198.51.100.1:80/TCP", "IPv4 NodePort 30081/TCP"):
        assert left in message.partition("no Service has: ")[2]


def test_a_service_that_has_gained_or_lost_all_its_endpoints_is_found(node):
    web(node)
    assert "default/web" in node.the_finding("error stale-rules")
    web(node, HERE, THERE)
    node.api.apply(endpoint_slice("idle", [NEW]))
    assert "default/idle" in node.the_finding("error missing-rules")


def change_shop(node, **spec):
    shop = next(each for each in OBJECTS if each["metadata"]["name"] == "shop")
    node.api.apply(shop | {"spec": shop["spec"] | spec})


def test_each_source_range_must_be_let_in(node):
    change_shop(node, loadBalancerSourceRanges=["203.0.113.0/28", "203.0.114.0/24"])
    assert "198.51.100.1:80/TCP from outside" in node.the_finding("error missing-rules")


def test_affinity_that_was_turned_off_is_stale(node):
    change_shop(node, sessionAffinity="None")
    assert "unasked, for 1 Service: default/shop" in node.the_finding("warning stale-rules")


def test_a_difference_that_the_proxy_mends_in_time_is_no_finding(node):
    web(node, HERE, NEW)
    node.meanwhile = [lambda: None, lambda: node.edit("10.244.2.11", "10.244.2.99")]
    assert node.findings() == {}
    assert node.seconds >= 3


def test_rules_of_any_moment_in_the_round_are_right(node):
    web(node, NEW)
    node.meanwhile = [lambda: (web(node, HERE, THERE), web(node, NEW))]
    assert node.findings() == {}


def test_a_service_that_keeps_changing_does_not_excuse_rules_that_never_do(node):
    web(node, HERE, NEW)
    node.meanwhile = [lambda: web(node, HERE), lambda: web(node, HERE, NEW)]
    assert "to 10.244.2.11:8080" in node.the_finding("error stale-rules")


def test_a_slow_proxy_that_is_at_work_gets_a_warning_and_an_idle_one_an_error(node):
    def report(queued_ago, synced_ago):
        figures = {"duration_seconds_sum": 200, "duration_seconds_count": 10}
        figures["last_queued_timestamp_seconds"] = time.time() - queued_ago
        figures["last_timestamp_seconds"] = time.time() - synced_ago
        node.proxy.metrics = {f"sync_proxy_rules_{k}": [value] for k, value in figures.items()}

    web(node, HERE)
    for queued_ago, synced_ago in ((1, 15), (15, 1)):
        report(queued_ago, synced_ago)
        assert "may still be catching up" in node.the_finding("warning stale-rules")
    report(300, 280)
    node.the_finding("error stale-rules")


def test_an_unhealthy_proxy_is_the_cause_of_what_differs(node):
    web(node, HERE)
    node.proxy.unhealthy_at = "127.0.0.1:10256"
    assert "meanwhile rules lead to" in node.the_finding("error proxy-unhealthy")


def test_hints_that_a_release_may_not_know_give_only_a_warning(node):
    zones = ({"hints": {"forZones": [{"name": f"zone-{n}"}]}} for n in (1, 2))
    web(node, *(each | hints for each, hints in zip((HERE, THERE), zones, strict=True)))
    node.the_finding("warning stale-rules")


def test_either_service_may_have_won_an_address_that_two_claim(node):
    rival = service("a", "10.96.0.41", ingress=["198.51.100.1"])
    node.api.apply(rival)
    assert node.findings() == {}
    assert any("annotated, in default/shop" in each for each in node.examine().remarks)


def test_another_modes_rules_are_found():
    node = Node("iptables")
    node.edit("# nft list ruleset\n", "# nft list ruleset\ntable ip kube-proxy {\n}\n")
    assert "rules of nftables mode remain" in node.the_finding("warning leftover-mode")


def test_old_rules_in_the_other_variant_are_the_cause_of_the_connections_that_they_take():
    node = Node("iptables")
    old = section("upstream-iptables.txt", "iptables-nft").replace(" (nf_tables)", "")
    old = old.replace("iptables-nft-save", "iptables-legacy-save")
    node.add(old.replace("10.244.2.11", "10.244.2.99"))
    node.text = node.text.replace("-A PREROUTING -m comment", "#", 1)
    message = node.the_finding("error leftover-mode")
    assert message.startswith("both iptables-legacy and iptables-nft")
    assert "to 10.244.2.99:8080" in message


def test_rules_that_can_not_be_read_are_not_called_missing():
    node = Node("nftables")
    node.text = node.text[: node.text.index("table ip")] + node.text[node.text.index("# ip addr") :]
    node.problems = ["nft list ruleset (nft is not installed)"]
    with pytest.raises(InputError, match="nft is not installed"):
        node.examine()


def test_a_listing_that_never_ended_is_not_made_up_for_by_the_other_familys():
    node = Node("iptables")
    node.problems = ["iptables-nft-save (iptables-nft-save took over 600 s)"]
    with pytest.raises(InputError, match="took over 600 s"):
        node.examine()


def test_a_firewall_that_can_not_be_read_is_owned_up_to():
    node = Node("iptables")
    node.problems = ["nft list ruleset (nft is not installed)"]
    assert "nft is not installed" in node.the_finding("warning node-not-read")


@pytest.mark.parametrize("program", ["iptables-legacy-save", "ip6tables-nft-save"])
def test_only_a_table_that_the_kernel_lacks_may_go_unread(program):
    node = Node("iptables")
    node.problems = [f"{program} ({program}: Address family not supported by protocol)"]
    assert node.findings() == {}
    node.problems = [f"{program} (Cannot initialize: Resource temporarily unavailable)"]
    assert program in node.the_finding("warning node-not-read")
    node.text = Node("nftables").text
    with pytest.raises(InputError, match="temporarily unavailable"):
        node.examine()


def test_without_the_api_a_proxy_is_still_sought_at_the_nodes_address():
    node = Node("iptables")
    node.ask_proxy = lambda ips: node.proxy if ips else RunningProxy(silence="nothing listens")
    for _ in range(2):
        node.api.note_contact("Service", "refused")
    node.the_finding("warning api-unreachable")


def test_objects_that_may_be_out_of_date_are_not_used(node):
    web(node, NEW)
    node.meanwhile = [lambda: [node.api.note_contact("Service", "refused") for _ in range(2)]]
    assert "can't read Services: refused" in node.the_finding("warning api-unreachable")
