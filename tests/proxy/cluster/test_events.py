import pytest

from fakes.clock import FakeClock
from proxy.cluster.events import MAX_WAITING, Event, EventRecorder


def conflict(name="web", note="taken"):
    return Event(kind="Service", key=f"shop/{name}", reason="Conflict", action="Sync", note=note)


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def recorder(client, clock):
    return EventRecorder(client, "node-1", clock, clock.advance)


def test_an_event_goes_to_its_objects_namespace_within_the_servers_limits(server, recorder):
    recorder.record(conflict(note="é" * 600))
    assert not server.requests
    recorder.post_next()
    [request] = server.requests
    assert request.path == "/apis/events.k8s.io/v1/namespaces/shop/events"
    assert (request.body["regarding"]["name"], request.body["type"]) == ("web", "Warning")
    assert request.body["note"] == "é" * 512


def test_a_repeat_is_posted_only_after_a_while(server, recorder, clock):
    for name in ("web", "web", "db"):
        recorder.record(conflict(name))
    clock.advance(1800)
    recorder.record(conflict("web"))
    for _ in range(3):
        recorder.post_next()
    assert [each.body["regarding"]["name"] for each in server.requests] == ["web", "db", "web"]


def test_a_full_queue_drops_events_rather_than_wait(recorder, caplog):
    caplog.set_level("DEBUG")
    for n in range(MAX_WAITING + 1):
        recorder.record(conflict(f"s{n}"))
    assert [record.object for record in caplog.records] == [f"shop/s{MAX_WAITING}"]


@pytest.mark.parametrize(
    ("statuses", "is_lost"), [([500, 429, 201], False), ([403], True), ([503] * 5, True)]
)
def test_only_passing_failures_are_retried(server, recorder, caplog, statuses, is_lost):
    for status in statuses:
        server.reply({}, status=status)
    recorder.record(conflict())
    recorder.post_next()
    assert (len(server.requests), bool(caplog.records)) == (len(statuses), is_lost)
