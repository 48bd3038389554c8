"""Faults that service proxies have shipped, each through the whole loop in every mode."""

import pytest

from proxy.backends import mode_names
from proxy.daemon.cleanup import succeed_others
from proxy.kernel.conntrack.api import Direction, Flow
from proxy.net import Family, Transport, parse_address
from tests.support.kernel_state import kernel_state
from tests.support.loop_rig import LoopRig
from tests.support.planning import endpoints, every_feature, service
from tests.support.vandals import VANDALS

UDP = {"name": "", "protocol": "UDP"}
DNS = service("dns", "10.96.0.10", ports=[UDP | {"port": 53}])

pytestmark = pytest.mark.parametrize("mode", mode_names())


def started(mode, *objects, kernel=None):
    rig = LoopRig(f"--proxy-mode={mode}", kernel=kernel)
    rig.deliver(*objects)
    rig.run_for(2)
    return rig


def dns_pods(*addresses):
    return endpoints("dns", *addresses, ports=[UDP | {"port": 53}])


def track_dns_flow(rig, reached):
    client, frontend, pod = map(parse_address, ("10.244.1.9", "10.96.0.10", reached))
    flow = Flow(Transport.UDP, Direction(client, 9, frontend, 53), Direction(pod, 53, client, 9))
    rig.kernel.conntrack.track(flow, seconds=600)


def test_a_flow_that_began_before_its_cluster_ip_existed_is_cleared(mode):
    rig = started(mode)
    track_dns_flow(rig, reached="10.96.0.10")
    rig.deliver(DNS, dns_pods("10.244.2.1"))
    assert rig.flows[Family.IPV4].run_pass() == 1


def test_a_restart_with_nothing_changed_alters_no_rule_and_deletes_no_flow(mode):
    objects = *every_feature(), DNS, dns_pods("10.244.2.1", "10.244.2.2")
    first = started(mode, *objects)
    track_dns_flow(first, reached="10.244.2.2")
    second = started(mode, *objects, kernel=first.kernel)
    assert [(result.error, result.differed) for _, result in second.syncs] == [(None, False)] * 2
    assert second.flows[Family.IPV4].run_pass() == 0


@pytest.mark.parametrize("old_mode", ["iptables", "nftables"])
def test_a_flow_whose_service_was_deleted_while_no_proxy_ran_is_cleared(mode, old_mode):
    # Enough for iptables mode's lists to become trees.
    others = [service(f"s{n}", f"10.96.{n // 8}.{n % 8 + 1}") for n in range(64)]
    first = started(old_mode, *others, DNS, dns_pods("10.244.2.1"))
    track_dns_flow(first, reached="10.244.2.1")
    second = started(mode, *others, kernel=first.kernel)
    assert succeed_others("linux", second.kernel, list(Family), second.settings, second.flows)
    assert second.flows[Family.IPV4].run_pass() == 1


def test_each_kind_of_flush_is_repaired_within_two_seconds(mode):
    for vandal in VANDALS[mode]:
        rig = started(mode, *every_feature())
        intact = kernel_state(rig.kernel, mode)
        vandal(rig.kernel, Family.IPV4)
        assert kernel_state(rig.kernel, mode) != intact, vandal
        rig.run_for(2)
        assert kernel_state(rig.kernel, mode) == intact, vandal
        assert any(result.is_repair for _, result in rig.syncs), vandal


def test_the_retry_of_a_failed_sync_still_clears_udp_flows(mode):
    rig = started(mode, DNS, dns_pods("10.244.2.1"))
    track_dns_flow(rig, reached="10.244.2.1")
    # The partial sync, and the full one that follows at once.
    rig.kernel.faults.fail_next(times=2)
    rig.deliver(dns_pods("10.244.2.2"))
    assert sum(bool(result.error) for _, result in rig.syncs) == 2
    assert rig.flows[Family.IPV4].run_pass() == 0
    rig.run_for(5)
    assert rig.flows[Family.IPV4].run_pass() == 1


@pytest.mark.parametrize("affinity", ["None", "ClientIP"])
@pytest.mark.parametrize("pause", [0, 1], ids=["in one sync", "in two"])
def test_an_endpoint_that_goes_and_returns_at_once_fails_no_transaction(mode, affinity, pause):
    both = endpoints("web", "10.244.2.1", "10.244.2.2")
    rig = started(mode, service("web", "10.96.0.1", sessionAffinity=affinity), both)
    before = kernel_state(rig.kernel, mode)
    for fewer in (endpoints("web", "10.244.2.2"), endpoints("web")) * 2:
        rig.deliver(fewer)
        rig.run_for(pause)
        rig.deliver(both)
    rig.run_for(2)
    assert [result.error for _, result in rig.syncs if result.error] == []
    assert kernel_state(rig.kernel, mode) == before


def test_bad_addresses_leave_the_same_rules_as_if_they_were_not_there(mode, caplog):
    def objects(*bad):
        spec = {
            "externalIPs": [*bad, "198.51.100.1"],
            "ingress": [*bad, "198.51.100.2"],
            "loadBalancerSourceRanges": [*bad, "192.0.2.0/24"],
        }
        return service("web", "10.96.0.1", **spec), endpoints("web", *bad, "10.244.2.1")

    clean = kernel_state(started(mode, *objects()).kernel, mode)
    # Windows reports the source ranges, each time.
    refusals = ["Skipping part of an object"] * (mode == "kernelspace")
    assert caplog.messages == refusals
    rig = started(mode, *objects("10.0.0.300", '" -j DROP\n', "\udc80", "2001:db8::9"))
    assert kernel_state(rig.kernel, mode) == clean
    assert caplog.messages == ["Skipping part of an object"] * 16 + refusals * 2


def test_a_malformed_cluster_ip_costs_only_its_own_family(mode, caplog):
    pods = endpoints("web", "10.244.2.1")
    clean = kernel_state(started(mode, service("web", "10.96.0.1"), pods).kernel, mode)
    rig = started(mode, service("web", "10.96.0.1", "fd00:::1"), pods)
    assert kernel_state(rig.kernel, mode) == clean
    assert caplog.messages == ["Skipping part of an object"]


def test_a_name_whose_broken_text_was_replaced_is_programmed_like_any_other(mode):
    name = "\ufffd\0\U0001f600" * 100
    objects = service(name, "10.96.0.1", sessionAffinity="ClientIP"), endpoints(name, "10.244.2.1")
    rig = started(mode, *objects)
    _, result = rig.syncs[0]
    assert (result.error, result.changed) == (None, {f"ns/{name}"})
