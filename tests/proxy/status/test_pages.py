import pytest

from tests.support.planning import endpoint, endpoints, service


def describe(node, name):
    return node.get_json(node.metrics_port, f"/debug/services/ns/{name}")


def test_the_small_pages_answer(node):
    texts = [node.get(node.metrics_port, path).text for path in ("/proxyMode", "/healthz", "/")]
    assert texts == ["nftables", "ok", "404 page not found\n"]
    assert 'status="success",type="healthz"} 1' in node.get(node.metrics_port, "/metrics/slis").text


def test_configz_has_upstreams_internal_layout(make_node):
    node = make_node("--cluster-cidr=10.0.0.0/8", "--masquerade-all")
    config = node.get_json(node.metrics_port, "/configz")[1]["kubeproxy.config.k8s.io"]
    assert config["DetectLocal"]["ClusterCIDRs"] == ["10.0.0.0/8"]
    assert config["Linux"]["Conntrack"]["TCPEstablishedTimeout"] == "24h0m0s"
    assert (config["Linux"]["MasqueradeAll"], config["SyncPeriod"]) == (True, "30s")


def test_debugging_pages_need_the_profiling_flag(make_node, monkeypatch):
    levels = []
    monkeypatch.setattr("proxy.status.pages.set_verbosity", levels.append)
    plain, node = make_node(), make_node("--profiling")
    assert plain.get(plain.metrics_port, "/debug/flags/v", method="PUT", body="4").status == 404
    replies = [
        node.get(node.metrics_port, "/debug/flags/v", method="PUT", body=body) for body in "4x"
    ]
    assert ([reply.status for reply in replies], levels) == ([200, 400], [4])
    assert "thread MainThread" in node.get(node.metrics_port, "/debug/pprof/goroutine").text


def test_a_service_is_shown_with_a_reason_for_each_route(node):
    web = service(
        "web",
        "10.96.0.1",
        ingress=["203.0.113.1"],
        externalTrafficPolicy="Local",
        loadBalancerSourceRanges=["198.51.100.0/24"],
    )
    node.sync(web, endpoints("web", "10.244.2.1", endpoint("10.244.1.1", "here", ready=False)))
    code, body = describe(node, "web")
    (port,) = body["families"]["IPv4"]["ports"]
    assert (code, port["pools"]) == (200, {"cluster": ["10.244.2.1:8080"], "local": []})
    cluster_ip, balancer = port["frontends"]
    assert cluster_ip["from"]["pod"] == {
        "to": "cluster",
        "masquerade": False,
        "why": "internalTrafficPolicy is Cluster",
    }
    assert (balancer["addresses"], balancer["allowedSources"]) == (
        ["203.0.113.1"],
        ["198.51.100.0/24"],
    )
    assert balancer["from"]["outside"]["to"] == "drop"
    assert "every endpoint is on another node" in balancer["from"]["outside"]["why"]
    assert "inside the cluster; masqueraded" in balancer["from"]["node"]["why"]


def test_after_a_failed_sync_the_page_shows_what_was_last_programmed(node):
    node.sync(service("web", "10.96.0.1"))
    node.fail(endpoints("web", "10.244.2.1"), service("new", "10.96.0.2"))
    web, new = (describe(node, name)[1]["families"]["IPv4"] for name in ("web", "new"))
    assert (web["upToDate"], web["lastSyncError"], new["ports"]) == (False, "no memory", [])
    assert web["ports"][0]["frontends"][0]["from"]["pod"]["to"] == "reject"


def test_up_to_date_needs_live_watches_and_no_backlog(node):
    def verdict():
        body = describe(node, "web")[1]
        assert body["families"]["IPv4"]["upToDate"] == (not body["doubts"])
        return body["secondsSinceApiContact"], *body["doubts"]

    def hear(*kinds):
        for kind in kinds:
            node.status.api_contact(kind, "")

    node.sync(service("web", "10.96.0.1"))
    hear("Service", "EndpointSlice")
    node.clock.advance(39)
    assert verdict() == (39,)
    hear("Service")
    node.clock.advance(2)
    assert verdict() == (41, "EndpointSlices are not being followed: the API server is silent")
    ages = [node.metrics()["api_contact_age_seconds", x] for x in ("Service", "EndpointSlice")]
    assert ages == [2, 41]
    hear("EndpointSlice")
    node.status.api_contact("Service", "401")
    assert verdict() == (2, "Services are not being followed: 401")
    hear("Service")
    node.status.change_queued()
    assert verdict() == (0,)
    node.clock.advance(5)
    assert verdict() == (5, "IPv4 changes have waited 5 s")


def test_what_was_left_out_is_named(node):
    node.sync(service("web", "10.96.0.1", externalIPs=["nonsense"]))
    (problem,) = describe(node, "web")[1]["leftOut"]
    assert "spec.externalIPs" in problem


@pytest.mark.parametrize("path", ["/debug/services", "/debug/services/"])
def test_the_services_are_listed_by_the_keys_that_their_pages_take(node, path):
    node.sync(service("web", "10.96.0.1"), service("db", "10.96.0.2"), service("old", "10.96.0.3"))
    node.sync(deleted=[service("old")])
    code, body = node.get_json(node.metrics_port, path)
    assert (code, body["services"]) == (200, ["ns/db", "ns/web"])
    assert node.get(node.metrics_port, "/debug/servicesx").status == 404


def test_a_deleted_service_is_not_found(node):
    node.sync(service("web", "10.96.0.1"))
    node.sync(deleted=[service("web")])
    code, body = describe(node, "web")
    assert (code, body["families"]) == (404, {})
    assert "doesn't exist" in body["why"]


@pytest.mark.parametrize(
    ("method", "key", "code"), [("DELETE", "ns/a", 405), ("GET", "a", 400), ("GET", "ns/%1b", 400)]
)
def test_the_service_page_is_read_only_and_needs_a_key(node, method, key, code):
    assert node.get(node.metrics_port, f"/debug/services/{key}", method=method).status == code
