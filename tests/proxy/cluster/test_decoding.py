import json
import tracemalloc

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.cluster import decoding
from proxy.cluster.decoding import ReplyDecoder
from proxy.cluster.resources import SERVICES, SLICES

IMITATION = '},{"metadata":{"name":"imitation"}}],"items":['


def item(name, port=80, note="", **more):
    metadata = {"name": name, "namespace": "ns", "annotations": {"note": note}}
    return {"metadata": metadata, "spec": {"ports": [{"port": port}]}, **more}


def listing(items, **layout):
    body = {"metadata": {"resourceVersion": "7"}, "items": items}
    return json.dumps(body, **(layout or {"separators": (",", ":")})).encode()


def cut(data, size):
    return (data[start : start + size] for start in range(0, len(data), size))


def names(pieces):
    objects, version = ReplyDecoder(SERVICES).read_list(pieces)
    assert version == "7"
    return [each.metadata.name for each in objects]


def test_slices_share_what_is_equal_and_keep_what_is_not():
    def entry(n):
        endpoint = {"nodeName": f"node-{n % 2}", "conditions": {"ready": n % 3 == 0}}
        return {"metadata": {"name": f"s{n}"}, "endpoints": [endpoint], "ports": [{"port": 80}]}

    items = list(map(entry, range(5000)))
    slices, _ = ReplyDecoder(SLICES).read_list(cut(listing(items), 1 << 16))
    assert slices == msgspec.convert(items, list[SLICES.type])
    assert len({id(each.endpoints[0].node_name) for each in slices}) == 2
    assert len({id(each.endpoints[0].conditions) for each in slices}) == 2


ITEMS = {
    "plain": {},
    "malformed": {"port": "eighty"},
    "imitating": {"note": IMITATION},
    "nesting": {"future": [{"metadata": {}}, {"metadata": {}}]},
}


@given(st.lists(st.sampled_from(list(ITEMS)), max_size=30), st.integers(1, 400), st.booleans())
def test_a_list_reads_the_same_however_it_is_cut(kinds, size, is_indented):
    items = [item(f"s{n}", **ITEMS[kind]) for n, kind in enumerate(kinds)]
    data = listing(items, indent=1) if is_indented else listing(items)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(decoding, "_BATCH_BYTES", 50)
        found = names(cut(data, size))
    assert found == [f"s{n}" for n, kind in enumerate(kinds) if kind != "malformed"]


def test_a_malformed_object_is_named_with_its_field(caplog):
    assert names([listing([item("a"), item("b", port="x"), 5, item("c")])]) == ["a", "c"]
    assert caplog.records[0].object == "ns/b"
    assert "spec.ports[0].port" in caplog.records[0].err


def test_a_large_list_is_never_held_whole():
    data = listing([item(f"s{n}", note="x" * 20_000) for n in range(1000)])
    tracemalloc.start()
    try:
        assert len(names(cut(data, 16384))) == 1000
        assert tracemalloc.get_traced_memory()[1] < len(data) / 8
    finally:
        tracemalloc.stop()


def test_every_truncation_of_a_list_is_an_error(monkeypatch):
    monkeypatch.setattr(decoding, "_BATCH_BYTES", 50)
    data = listing([item("a"), item("b"), item("c")])
    for length in range(len(data)):
        with pytest.raises(ConnectionError):
            names(cut(data[:length], 20))


@pytest.mark.parametrize("reply", [b"{}", b'{"kind":"Status"}', b"<html>", b"[]"])
def test_a_reply_that_is_no_list_is_not_taken_for_an_empty_cluster(reply):
    with pytest.raises(ConnectionError):
        names([reply])


@given(st.integers(1, 300))
def test_a_watch_reads_the_same_however_it_is_cut(size):
    events = [{"type": "ADDED", "object": item(name, note="a\nb")} for name in "abc"]
    data = "".join(json.dumps(event) + "\n" for event in events).encode()
    groups = ReplyDecoder(SERVICES).read_watch(cut(data, size))
    assert [event.key for group in groups for event in group] == ["ns/a", "ns/b", "ns/c"]


def test_an_endless_event_is_refused(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_EVENT_BYTES", 100)
    with pytest.raises(ConnectionError, match="over 100 bytes"):
        list(ReplyDecoder(SERVICES).read_watch([b"x" * 60] * 2))


def nested(depth, opening=b'{"f:]\\"":', closing=b"}"):
    return opening * depth + b"{}" + closing * depth


AWKWARD = {
    "as deep as Go allows": nested(9990),
    "deep lists": nested(9990, b"[", b"]"),
    "half a surrogate pair": rb'"\ud800 \uDC00 \\ud800 \ud83d\ude00"',
    "not UTF-8": b'"\xff"',
}


@pytest.mark.parametrize("value", AWKWARD.values(), ids=AWKWARD)
def test_json_that_only_go_would_take_harms_no_object(value, monkeypatch, caplog):
    monkeypatch.setattr(decoding, "_BATCH_BYTES", 1)
    odd = item("odd", note="?")
    whole = listing([item("a"), odd, item("b")]).replace(b'"?"', value)
    assert names([whole]) == names(cut(whole, len(whole) // 3)) == ["a", "odd", "b"]
    line = json.dumps({"type": "ADDED", "object": odd}).encode().replace(b'"?"', value)
    [[event]] = ReplyDecoder(SERVICES).read_watch([line + b"\n"])
    assert event.object.spec.ports[0].port == 80
    assert not caplog.messages
    with pytest.raises(ConnectionError):
        names([whole[: len(whole) // 2]])


def test_broken_text_in_a_name_is_replaced_as_go_does():
    whole = listing([item("?")]).replace(b"?", b"\xff" + rb"\ud800-\\ud800-\ud83d\ude00")
    assert names([whole]) == ["\ufffd\ufffd-\\ud800-\U0001f600"]
