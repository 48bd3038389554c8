"""The metrics address serves what upstream's binary serves."""

import json
import re
from contextlib import closing
from datetime import UTC, datetime
from http.client import HTTPConnection

import pytest
from prometheus_client.parser import text_string_to_metric_families

from e2e.lab.objects import probe
from e2e.lab.waiting import wait_until
from proxy.cluster.objects import TRIGGER_TIME_ANNOTATION
from proxy.config.flags import FLAGS
from tests.support.side_by_side import OURS, UPSTREAM, balanced_service, slices_on_both, start_both

METRICS_PORT = 10249
# Besides kubeproxy_*, what the usual dashboards plot.
GENERIC = {
    "kubernetes_build_info",
    "kubernetes_feature_enabled",
    "process_cpu_seconds",
    "process_resident_memory_bytes",
    "process_start_time_seconds",
    "rest_client_request_duration_seconds",
    "rest_client_requests",
}
GATES_OF_1_37 = {
    "ComponentFlagz",
    "ComponentStatusz",
    "KubeProxyIPVS",
    "KubeProxyNFTablesLocalhostNodePorts",
}


def scrape(lab, node):
    families = text_string_to_metric_families(lab.http_get(node, METRICS_PORT, "/metrics")[2])
    return {family.name: family for family in families}


def values(families, prefix):
    """By type, name and labels, so a bucket's bound must be spelled the same too."""
    return {
        (family.type, sample.name, *sorted(sample.labels.items())): sample.value
        for family in families.values()
        for sample in family.samples
        if sample.name.startswith(prefix)
    }


def has_timed_a_change(lab, node):
    prefix = "kubeproxy_network_programming_duration_seconds_count"
    return sum(map(bool, values(scrape(lab, node), prefix).values())) == 2


@pytest.mark.parametrize(
    "mode",
    [
        "nftables",
        "iptables",
        pytest.param("ipvs", marks=[pytest.mark.full_kernel, pytest.mark.slow]),
    ],
)
def test_no_series_of_upstreams_is_missing(lab, mode):
    lab.apply(balanced_service("UDP"), *slices_on_both(protocol="UDP"))
    start_both(lab, mode)
    # Upstream shows a series only once it has a value, so give it cause for each.
    elsewhere = slices_on_both(pods=(12,), protocol="UDP")
    for each in elsewhere:
        each["metadata"]["annotations"] = {TRIGGER_TIME_ANNOTATION: datetime.now(UTC).isoformat()}
        for endpoint in each["endpoints"]:
            endpoint["nodeName"] = "node-3"
    lab.apply(*elsewhere)
    lab.settle()
    for node in lab.nodes:
        for path in ("/healthz", "/livez"):
            lab.http_get(node, 10256, path)
        wait_until(lambda node=node: has_timed_a_change(lab, node), "the programming latency")

    ours, upstream = scrape(lab, OURS), scrape(lab, UPSTREAM)
    assert len(values(upstream, "kubeproxy_")) > 250
    assert values(upstream, "kubeproxy_").keys() - values(ours, "kubeproxy_").keys() == set()
    for name in upstream:
        if name.startswith("kubeproxy_") and upstream[name].type == "histogram":
            assert values(ours, f"{name}_").keys() == values(upstream, f"{name}_").keys()
    assert GENERIC.issubset(ours.keys() & upstream.keys())
    prefix = "kubeproxy_sync_proxy_rules_no_local"
    assert values(ours, prefix) == values(upstream, prefix)
    our_gates, its_gates = (values(each, "kubernetes_feature_enabled") for each in (ours, upstream))
    differing = {dict(key[2:])["name"] for key, _ in our_gates.items() ^ its_gates.items()}
    assert differing == GATES_OF_1_37
    assert sum(values(ours, "kubeproxy_sync_proxy_rules_no_local").values()) == 2


def test_the_other_pages_are_upstreams(lab):
    start_both(lab, "nftables", "--nodeport-addresses=192.168.0.0/16", "--masquerade-all")
    for path in ("/healthz", "/healthz?verbose", "/proxyMode", "/configz", "/debug/pprof/", "/"):
        replies = []
        for node in (OURS, UPSTREAM):
            code, headers, body = lab.http_get(node, METRICS_PORT, path)
            content = json.loads(body.replace(node, "NODE")) if path == "/configz" else body
            replies.append((code, headers.keys(), headers["Content-Type"], content))
        assert replies[0] == replies[1]


def flags_shown(lab, node):
    with lab.nodes[node].entered(), closing(HTTPConnection("127.0.0.1", METRICS_PORT)) as link:
        link.request("GET", "/flagz", headers={"Accept": "text/plain"})
        page = link.getresponse().read().decode().replace(node, "NODE")
    # Upstream picks one of several separators at random.
    return dict(re.findall(r"^([a-z_-]+)[:= ] ?(.*)$", page, re.MULTILINE)[1:])


def test_flagz_shows_what_upstreams_does(lab):
    start_both(lab, "iptables", "--feature-gates=ComponentFlagz=true", "--masquerade-all")
    ours, upstream = flags_shown(lab, OURS), flags_shown(lab, UPSTREAM)
    assert len(ours) > 45
    for name in ours.keys() - upstream.keys():
        assert "Windows" in FLAGS[name].help
        del ours[name]
    unlike = {name: (text, upstream[name]) for name, text in ours.items() if text != upstream[name]}
    # Upstream shows the defaults of another mode's flags, though they are not in effect.
    assert unlike == {"ipvs-min-sync-period": ("0s", "1s"), "ipvs-sync-period": ("0s", "30s")}


def test_the_service_page_names_the_endpoint_that_packets_reach(lab):
    lab.apply(balanced_service(), *slices_on_both())
    # The page follows the kernel, and this line follows the page.
    lab.start_proxy(OURS).wait_for_log("The rules are in place")
    page = json.loads(lab.http_get(OURS, METRICS_PORT, "/debug/services/default/web")[2])
    (port,) = page["families"]["IPv4"]["ports"]
    (balancer,) = (each for each in port["frontends"] if each["kind"] == "LoadBalancer")
    route = balancer["from"]["outside"]
    outcome = lab.send(probe("203.0.113.9", "198.51.100.1", 80, via=OURS))
    assert port["pools"][route["to"]] == [outcome.destination]
    assert route["masquerade"] == outcome.masqueraded
    assert page["families"]["IPv6"]["healthCheck"]["listening"]
