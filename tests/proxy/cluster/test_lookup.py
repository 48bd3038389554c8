import pytest

from proxy.cluster.lookup import is_service_live
from proxy.net import parse_address

ADDRESS = parse_address("fd00::a")


def web(*cluster_ips, **metadata):
    return {"metadata": {"name": "web", **metadata}, "spec": {"clusterIPs": cluster_ips}}


@pytest.mark.parametrize(
    ("items", "is_live"),
    [
        ([web("10.96.0.1", "fd00:0::a")], True),
        ([], False),
        ([web("fd00::a", deletionTimestamp="2025-01-01T00:00:00Z")], False),
        ([web("fd00::b")], False),
        ([web()], False),
    ],
    ids=["there", "gone", "going", "made anew", "now an ExternalName"],
)
def test_a_service_is_looked_up_by_a_list_that_no_cache_may_answer(server, client, items, is_live):
    server.reply({"items": items})
    assert is_service_live(client, "ns/web", ADDRESS) is is_live
    (request,) = server.requests
    assert request.path == "/api/v1/namespaces/ns/services"
    assert request.query["fieldSelector"] == "metadata.name=web"
    assert "resourceVersion" not in request.query
    assert request.headers["Connection"] == "close"
