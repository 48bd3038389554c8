import json
import socket

import pytest

from e2e.lab.waiting import wait_until
from fakes.clock import FakeClock
from proxy.net import Family
from proxy.status.health import Health
from proxy.status.serving import RETRY_SECONDS
from tests.support.sockets import free_ports


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def health(clock):
    return Health(Family, patience=60, clock=clock)


def sync(health, *families):
    health.changes_taken()
    for family in families:
        health.sync_succeeded(family)


def test_the_first_sync_is_owed_from_the_start_and_idleness_is_healthy(health, clock):
    health.begin()
    assert list(json.loads(health.livez().body)) == ["lastUpdated", "currentTime", "healthy"]
    clock.advance(60)
    assert health.livez().code == 503
    sync(health, *Family)
    clock.advance(10_000)
    assert health.livez().code == health.readyz().code == 200


def test_ready_means_that_every_family_is_written_and_keeps_up(health, clock):
    health.begin()
    sync(health, Family.IPV4)
    assert (health.readyz().code, health.readyz().body) == (
        503,
        b"the IPv6 rules are not written\n",
    )
    sync(health, *Family)
    assert health.readyz().code == 200
    health.sync_failed(Family.IPV4)
    clock.advance(60)
    assert (health.readyz().code, health.readyz().body) == (503, b"the IPv4 rules are behind\n")


def test_a_ready_proxy_says_that_it_has_lost_the_api_server(clock):
    health = Health(Family, patience=60, clock=clock, doubts=lambda: ["it is silent"])
    sync(health, *Family)
    reply = health.readyz()
    assert (reply.code, reply.body) == (200, b"the rules are in place\nit is silent\n")


def test_the_oldest_waiting_change_decides(health, clock):
    health.change_queued()
    clock.advance(59)
    health.change_queued()
    assert health.is_healthy
    clock.advance(1)
    assert health.livez().code == 503
    assert json.loads(health.livez().body)["lastUpdated"] == "0001-01-01T00:00:00Z"
    sync(health, *Family)
    assert health.is_healthy


def test_one_family_that_is_stuck_is_named(health, clock):
    health.change_queued()
    sync(health, Family.IPV4)
    clock.advance(60)
    body = json.loads(health.livez().body)
    assert {name: each["healthy"] for name, each in body["status"].items()} == {
        "IPv4": True,
        "IPv6": False,
    }
    assert body["lastUpdated"] == body["status"]["IPv4"]["lastUpdated"]


def test_a_sync_does_not_vouch_for_a_change_that_came_while_it_ran(health, clock):
    health.changes_taken()
    health.change_queued()
    for family in Family:
        health.sync_succeeded(family)
    clock.advance(60)
    assert not health.is_healthy


def test_a_repair_that_keeps_failing_is_unhealthy_without_any_change(health, clock):
    for _ in range(2):
        health.sync_failed(Family.IPV6)
        clock.advance(30)
    assert not health.is_healthy


def test_only_healthz_minds_whether_the_node_is_eligible(node):
    node.sync()
    code, body = node.get_json(node.health_port, "/healthz")
    assert (code, body["nodeEligible"], body["healthy"]) == (503, False, True)
    assert node.get(node.health_port, "/livez").status == 200
    node.status.set_node_eligible(True)
    assert node.get(node.health_port, "/healthz").status == 200
    assert node.get(node.health_port, "/metrics").status == 404
    metrics = node.metrics()
    assert [metrics["proxy_healthz_total", code] for code in ("200", "503")] == [1, 1]
    assert [metrics["proxy_livez_total", code] for code in ("200", "503")] == [1, 0]


def test_time_spent_standing_by_does_not_count(make_node):
    node = make_node(start=False)
    node.status.stand_by()
    node.status.change_queued()
    node.clock.advance(3600)
    node.start()
    assert node.get(node.health_port, "/livez").status == 200
    node.clock.advance(60)
    assert node.get(node.health_port, "/livez").status == 503


def test_an_address_in_use_is_tried_again(make_node, caplog):
    ports = free_ports(2)
    with socket.create_server(("127.0.0.1", ports[0])):
        node = make_node(ports=ports)
    assert "will retry" in caplog.text
    assert node.is_open(node.metrics_port)
    node.clock.advance(RETRY_SECONDS)
    wait_until(lambda: node.is_open(node.health_port), "the port to open")


def test_an_address_in_use_is_fatal_on_request(make_node):
    ports = free_ports(2)
    message = f"the metrics server can't bind 127.0.0.1:{ports[1]}: Address already in use"
    with socket.create_server(("127.0.0.1", ports[1])), pytest.raises(OSError, match=message):
        make_node("--bind-address-hard-fail", ports=ports)
