import pytest

from proxy.settings import Settings
from simulator.check.engine import findings_in
from tests.support.scenarios import scenario, web

POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"name": "app", "labels": {"app": "web", "tier": "front"}},
    "spec": {"containers": [{"name": "main", "ports": [{"name": "http", "containerPort": 8080}]}]},
}
DERIVED = {"endpoints": {}}


def warnings(*objects, mode="nftables", **fields):
    cluster = scenario(objects=list(objects), **fields).cluster
    found = findings_in(cluster, Settings(mode=mode))
    return [f"{each.code} {each.service}: {each.message}" for each in found]


@pytest.mark.parametrize("target", ["http", 8080])
def test_a_sound_service_gets_none(target):
    ports = [{"name": "http", "port": 80, "targetPort": target}]
    service = web(selector={"app": "web"}, ports=ports)

    assert warnings(service, POD, **DERIVED) == []


@pytest.mark.parametrize(
    ("spec", "fields", "start"),
    [
        (
            {"selector": {"app": "web", "tier": "back"}},
            DERIVED,
            "selector-matches-nothing default/web: no pod in default matches the selector "
            "app=web,tier=back",
        ),
        (
            {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": "htp"}]},
            DERIVED,
            "named-port default/web: no selected pod has a TCP port named 'htp'; did you mean",
        ),
        (
            {"selector": {"app": "web"}},
            DERIVED,
            "target-port default/web: port 80 sends to port 80/TCP, since targetPort is left out",
        ),
        ({}, DERIVED, "no-endpoints default/web: it has no selector"),
        (
            {"externalTrafficPolicy": "Local"},
            {"endpoints": {"web": ["web-1"]}},
            "external-local-drops default/web: externalTrafficPolicy is Local, so outside traffic "
            "is dropped where there is no ready endpoint: node-2",
        ),
        (
            {"internalTrafficPolicy": "Local"},
            {"endpoints": {"web": ["web-2"]}},
            "internal-local-drops default/web: ",
        ),
        ({"externalIPs": ["2001:db8::1"]}, {}, "skipped-address default/web: 2001:db8::1 "),
        (
            {"loadBalancerSourceRanges": ["203.0.113.0/24"]},
            {"families": ["IPv4", "IPv6"]},
            "source-ranges default/web: no source range is IPv6",
        ),
        (
            {},
            {"endpoints": {"web": ["10.96.0.1"]}},
            "not-checked default/web: default/web:http was not checked: the endpoint 10.96.0.1:80",
        ),
        (
            {},
            {"endpoints": {"web": ["web-1", {"name": "web-1", "forZones": ["a"]}]}},
            "not-checked default/web: ",
        ),
        ({"externalIPs": ["192.0.2.11"]}, {"mode": "ipvs"}, "node-address-taken default/web: "),
    ],
)
def test_each_doubtful_thing_gets_one_warning(spec, fields, start):
    [warning] = warnings(web(**spec), POD, **fields)

    assert warning.startswith(start)


def test_a_collision_names_the_winner():
    services = [web(name, externalIPs=["198.51.100.1"]) for name in ("web", "api")]

    assert warnings(*services, endpoints={"web": ["web-1"], "api": ["web-2"]}) == [
        "frontend-collision default/web: its externalIP 198.51.100.1:80/TCP goes to default/api, "
        "whose externalIP it also is"
    ]
