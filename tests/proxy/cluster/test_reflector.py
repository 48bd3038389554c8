import itertools
import json
import tracemalloc

import pytest

from proxy.cluster.reflector import Reflector
from proxy.cluster.resources import SERVICE_CIDRS, SERVICES, SLICES, node_named
from simulator.inputs.reader import collector_paused
from tests.support.api_server import CUT, SILENCE

GONE = {"type": "ERROR", "object": {"code": 410, "message": "too old"}}


def item(name, version, **spec):
    return {"metadata": {"name": name, "resourceVersion": str(version)}, "spec": spec}


def listing(version, *items):
    return {"metadata": {"resourceVersion": str(version)}, "items": items}


def event(kind, name, version, **spec):
    return {"type": kind, "object": item(name, version, **spec)}


class Follower:
    def __init__(self, server, client, resource=SERVICES, **options):
        self._server = server
        self._deliveries = []
        self._reflector = Reflector(client, resource, self._deliveries.append, **options)

    def hears(self, *pieces, **head):
        """The version of each object that this reply delivers; None if there's no delivery."""
        self._deliveries.clear()
        self._server.reply(*pieces, **head)
        self.delay = self._reflector.step()
        query = self._server.requests[-1].query
        self.asked = "watch" if "watch" in query else "list", query["resourceVersion"]
        merged = {key: each for changed in self._deliveries for key, each in changed.items()}
        versions = {
            key: each and int(each.metadata.resource_version) for key, each in merged.items()
        }
        return versions if self._deliveries else None


@pytest.fixture
def follower(server, client):
    follower = Follower(server, client)
    assert follower.hears(listing(5, item("a", 1), item("b", 2))) == {"a": 1, "b": 2}
    assert (follower.asked, follower.delay) == (("list", "0"), 0)
    return follower


@pytest.mark.parametrize(
    ("resource", "labels", "fields"),
    [
        (SERVICES, "!service.kubernetes.io/service-proxy-name", "spec.clusterIP!=None"),
        (SLICES, "!service.kubernetes.io/headless", None),
        (SERVICE_CIDRS, None, None),
        (node_named("n"), None, "metadata.name=n"),
    ],
)
def test_lists_and_watches_carry_upstreams_selectors(server, client, resource, labels, fields):
    follower = Follower(server, client, resource)
    assert follower.hears(listing(1)) == {}
    follower.hears()
    sent = [(r.query.get("labelSelector"), r.query.get("fieldSelector")) for r in server.requests]
    assert sent == [(labels, fields)] * 2
    assert server.requests[1].query["allowWatchBookmarks"] == "true"


def test_a_watch_resumes_from_the_last_event_or_bookmark(follower):
    events = event("ADDED", "c", 6), event("MODIFIED", "a", 7), event("DELETED", "b", 8)
    assert follower.hears(*events) == {"a": 7, "b": None, "c": 6}
    assert follower.asked == ("watch", "5")
    assert follower.hears(event("BOOKMARK", "", 20)) is None
    assert follower.asked == ("watch", "8")
    follower.hears()
    assert follower.asked == ("watch", "20")


@pytest.mark.parametrize(("reply", "status"), [(GONE, 200), (GONE["object"], 410)])
def test_a_relist_delivers_only_differences(follower, reply, status):
    follower.hears(event("ADDED", "c", 6))
    follower.hears(reply, status=status)
    relisted = listing(30, item("a", 1), item("c", 21), item("d", 22))
    assert follower.hears(relisted) == {"b": None, "c": 21, "d": 22}
    assert follower.asked == ("list", "6")
    follower.hears(GONE)
    assert follower.hears(relisted) is None


def test_events_just_before_an_error_are_delivered(follower):
    line = b'{"type":"DELETED","object":{"metadata":{"name":"a","resourceVersion":"6"}}}\n'
    assert follower.hears(line + b"garbage\n") == {"a": None}


def test_a_server_restored_from_a_backup_is_listed_afresh(follower):
    follower.hears({"message": "Too large resource version"}, status=504)
    follower.hears({"message": "Too large resource version"}, status=504)
    # It hands out the lost versions again, so an equal version no longer means an equal object.
    assert follower.hears(listing(1, item("a", 1))) == {"a": 1, "b": None}
    assert follower.asked == ("list", "")


def test_a_watch_that_hears_nothing_after_a_failure_may_be_ahead_of_the_server(follower):
    follower.hears(CUT)
    follower.hears()
    follower.hears(listing(5))
    assert follower.asked == ("list", "5")


def test_watches_that_a_balancer_cuts_are_renewed_quietly(server, client, caplog):
    follower = Follower(server, client, clock=itertools.count(step=20).__next__)
    follower.hears(listing(5))
    for ending in ([CUT], [CUT], [], [CUT]):
        follower.hears(*ending)
        assert (follower.asked, follower.delay) == (("watch", "5"), 0)
    assert not caplog.messages


TIMEOUT = {"code": 504, "message": "Timeout: request did not complete within the allotted timeout"}


def test_a_server_that_times_out_is_asked_for_nothing_costlier(server, client, follower):
    for reply, status in [(TIMEOUT, 504), (b"<html>", 504), ({**GONE, "object": TIMEOUT}, 200)] * 2:
        follower.hears(reply, status=status)
        assert follower.asked == ("watch", "5")
    starting = Follower(server, client)
    for _ in range(3):
        starting.hears(TIMEOUT, status=504)
        assert starting.asked == ("list", "0")


def test_watches_that_never_work_give_way_to_a_rare_list_from_the_cache(follower):
    for _ in range(8):
        follower.hears(TIMEOUT, status=504)
        assert follower.asked == ("watch", "5")
    assert follower.hears(listing(6, item("a", 1))) == {"b": None}
    assert follower.asked == ("list", "5")


def test_a_selector_that_only_saves_traffic_is_dropped_if_refused(server, client):
    for resource, left in ((SERVICES, "labelSelector"), (node_named("n"), "fieldSelector")):
        follower = Follower(server, client, resource)
        follower.hears({"message": "field label not supported"}, status=400)
        follower.hears(listing(5))
        assert set(server.requests[-1].query) == {left, "resourceVersion"}


def test_a_role_that_may_only_list_keeps_listing(follower):
    follower.hears({}, status=403)
    assert follower.hears(listing(6, item("a", 1))) == {"b": None}


def test_each_sign_of_life_and_each_failure_is_reported(server, client):
    heard = []
    follower = Follower(server, client, on_contact=lambda *news: heard.append(news))
    follower.hears(listing(5))
    follower.hears()
    follower.hears({"message": "Unauthorized"}, status=401)
    refusal = "Service", "the API server answered 401: Unauthorized"
    assert heard == [("Service", "")] * 3 + [refusal]


@pytest.mark.parametrize(("asked", "least", "most"), [("8", 8, 8), ("9999", 60, 60), ("x", 0, 1)])
def test_a_busy_server_is_left_alone_for_as_long_as_it_asks(follower, asked, least, most):
    follower.hears({}, status=429, headers={"Retry-After": asked})
    assert least <= follower.delay <= most


def test_an_old_outage_does_not_delay_the_list_after_a_watch_that_lasted(server, client):
    follower = Follower(server, client, clock=itertools.count(step=60).__next__)
    for _ in range(8):
        follower.hears({}, status=500)
    follower.hears(listing(1))
    follower.hears(GONE)
    assert 0 < follower.delay <= 0.5


def test_service_cidrs_that_keep_failing_do_not_hold_up_the_rules(server, client):
    follower = Follower(server, client, SERVICE_CIDRS)
    assert [follower.hears({}, status=500) for _ in range(3)] == [None, {}, None]
    assert follower.hears(listing(2, item("kubernetes", 1))) == {"kubernetes": 1}
    services = Follower(server, client)
    assert [services.hears({}, status=500) for _ in range(3)] == [None] * 3


def test_a_server_that_was_away_is_listed_again_and_a_busy_one_is_not(follower):
    for status in (429, 429, 401, 401):
        follower.hears({}, status=status)
    for _ in range(2):
        follower.hears(event("BOOKMARK", "", 5), CUT)
    follower.hears({}, status=503)
    assert follower.asked == ("watch", "5")
    assert follower.hears(listing(6, item("a", 1))) == {"b": None}
    assert follower.asked == ("list", "5")


def test_a_server_whose_cache_is_broken_mid_watch_is_listed_again(follower):
    follower.hears({"type": "ERROR", "object": {"code": 500, "message": "undecodable"}})
    follower.hears(listing(9))
    assert follower.asked == ("list", "5")


@pytest.mark.parametrize("ending", [(b'{"type":"DEL',), (b'{"type":"DEL', CUT), (CUT,)])
def test_a_truncated_watch_resumes_after_its_last_whole_event(follower, ending, caplog):
    assert follower.hears(event("ADDED", "c", 6), *ending) == {"c": 6}
    assert caplog.messages == ["Failed to watch"]
    follower.hears()
    assert follower.asked == ("watch", "6")


def test_a_truncated_list_delivers_nothing(server, client):
    follower = Follower(server, client)
    assert follower.hears(b'{"items":[{"metadata":{"name":"a"}}', CUT) is None
    assert follower.hears(listing(5, item("a", 1))) == {"a": 1}


def test_a_silent_watch_is_given_up_and_resumed(follower, caplog, monkeypatch):
    monkeypatch.setattr("proxy.cluster.reflector.SILENCE_SECONDS", 1)
    assert follower.hears(event("ADDED", "a", 6), SILENCE) == {"a": 6}
    follower.hears()
    assert follower.asked == ("watch", "6")
    assert [record.err for record in caplog.records] == ["the API server has gone silent"]


def test_an_object_that_turns_malformed_is_dropped_and_the_stream_goes_on(follower, caplog):
    events = event("MODIFIED", "a", 6, ports="many"), event("ADDED", "c", 7)
    assert follower.hears(*events) == {"a": None, "c": 7}
    assert [record.object for record in caplog.records] == ["a"]


def test_failures_back_off_with_jitter_up_to_a_limit(follower):
    delays = []
    for _ in range(10):
        follower.hears({}, status=500)
        delays.append(follower.delay)
    ceilings = [0.5, 1, 2, 4, 8, 16, 30, 30, 30, 30]
    assert all(top / 2 <= delay <= top for delay, top in zip(delays, ceilings, strict=True))
    assert len(set(delays)) == 10


def test_only_a_watch_that_lasted_is_renewed_at_once(server, client, follower):
    follower.hears()
    assert follower.delay > 0
    lasting = Follower(server, client, clock=itertools.count(step=60).__next__)
    lasting.hears(listing(1))
    lasting.hears()
    assert lasting.delay == 0


@pytest.mark.parametrize("status", [403, 404])
def test_only_service_cidrs_may_be_missing_and_they_may_come_later(server, client, status):
    assert Follower(server, client, SERVICES).hears({}, status=status) is None
    follower = Follower(server, client, SERVICE_CIDRS)
    assert follower.hears({}, status=status) == {}
    assert follower.hears(listing(2, item("kubernetes", 1))) == {"kubernetes": 1}


@collector_paused()
def test_a_list_that_is_cut_is_let_go(server, client):
    items = [item(f"s{number}", 1) for number in range(10_000)]
    start = json.dumps(listing(5, *items), separators=(",", ":")).encode()[:-9]
    follower = Follower(server, client)
    tracemalloc.start()
    try:
        for _ in range(3):
            assert follower.hears(start, CUT) is None
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 2 * len(start)
