import pytest
import yaml

from simulator import InputError, SimulatedCluster
from tests.support.manifests import manifest, pod, service, workload
from tests.support.tracing import reached, story_of, within

WEB_PORT = [{"name": "http", "port": 80, "targetPort": 8080}]
DIRECT_PORT = [{"port": 8080}]
DNS_PORT = [{"port": 53, "protocol": "UDP"}]


def alias(name, target):
    return manifest("Service", name, spec={"type": "ExternalName", "externalName": target})


OBJECTS = [
    *within(
        "shop",
        workload("api"),
        service("api", ports=WEB_PORT),
        workload("db", "StatefulSet", replicas=2, serviceName="db"),
        service("db", clusterIP="None", ports=DIRECT_PORT),
        workload("queue", "StatefulSet", serviceName="other"),
        service("queue", clusterIP="None", ports=DIRECT_PORT),
        service("empty", clusterIP="None"),
        pod("late", ready=False, labels={"app": "slow"}, hostname="late", subdomain="slow"),
        service("slow", clusterIP="None"),
        pod("cache", labels={"app": "cache"}),
        service("cache", ports=WEB_PORT),
        alias("old", "api.shop.svc.cluster.local."),
        alias("short", "api.shop"),
        alias("numeric", "10.0.0.1"),
        alias("loop", "loop.shop.svc.cluster.local"),
        alias("saas", "db.example.com"),
    ),
    *within("bank", workload("ledger"), service("ledger", ports=WEB_PORT)),
]
API, BOTH = ["shop/api-0:8080"], ["shop/db-0:8080", "shop/db-1:8080"]


def ask(to, *more, **spec):
    client = within("shop", workload("client", pod=spec))
    return story_of([*OBJECTS, *client, *more], "deploy/shop/client", to)


@pytest.mark.parametrize(
    ("to", "endings"),
    [
        ("api:80", API),
        ("api", API),
        ("API.Shop:http", API),
        ("api.shop.svc", API),
        ("api.shop.svc.cluster.local.:80", API),
        ("http://api.shop.svc.cluster.local/health?deep=1", API),
        ("jdbc:postgresql://user:p%40ss@api:80/orders", API),
        ("dns:///api.shop:80", API),
        ("https://api", ["rejected"]),
        ("udp://api:80", ["rejected"]),
        ("ledger.bank:80", ["bank/ledger-0:8080"]),
        ("db:8080", BOTH),
        ("svc/shop/db", BOTH),
        ("db-1.db", ["shop/db-1:8080"]),
        ("redis://db-0.db.shop.svc.cluster.local", ["shop/db-0:6379"]),
        ("old", API),
        ("svc/shop/old:80", API),
        ("cache:80", ["shop/cache:8080"]),
        ("client-0:81", ["shop/client-0:81"]),
        ("saas:5432", ["unknown"]),
        ("https://api.example.com", ["unknown"]),
        ("intranet.corp.:80", ["unknown"]),
    ],
)
def test_a_name_leads_where_cluster_dns_would_send_the_pod(to, endings):
    story = ask(to)

    assert reached(story) == endings
    assert sum(each.outcome.probability for each in story.endings) == pytest.approx(1)


@pytest.mark.parametrize(
    ("to", "words"),
    [
        ("ledger:80", "no Service for it under shop.svc.cluster.local, .*; ledger.bank would"),
        ("apl:80", "; api would resolve"),
        ("api.qa:80", "; api would resolve"),
        ("api.shpo:80", "; api would resolve"),
        ("api.bank.svc.cluster.local:80", "no Service for api.bank.svc.cluster.local; api would"),
        ("api.shop.:80", "; api would resolve"),
        ("db-0:8080", "; db-0.db .*would resolve"),
        ("db-2.db:8080", "an endpoint of Service shop/db, which has db-0, db-1"),
        ("queue-0.queue:1", r"serviceName\) queue, but pod shop/queue-0 has queue-0 and other"),
        ("empty:80", "headless Service shop/empty, but that has no endpoints"),
        ("slow:80", "no endpoint that is ready"),
        ("late.slow:80", "isn't ready; publishNotReadyAddresses"),
        ("short:80", "api.shop doesn't exist, but api.shop.svc.cluster.local does"),
        ("numeric:80", "10.0.0.1 is an address"),
        ("loop:80", "comes round again"),
        ("intranet.corp:80", "end it with a dot"),
        ("saas", "Service shop/saas has no ports, so give a number"),
        ("10.0.0.300:80", "no pod, node or address is"),
        ("http://:80", "the URL needs one host"),
    ],
)
def test_a_name_that_does_not_resolve_says_why_and_what_would(to, words):
    with pytest.raises(InputError, match=words):
        ask(to)


@pytest.mark.parametrize("url", ["redis://u:hunter2@nope", "x://u:hunter2@a:b", "x://hunter2@a.io"])
def test_no_error_quotes_a_password(url):
    with pytest.raises(InputError) as caught:
        ask(url)
    assert "hunter2" not in str(caught.value)


def own_dns(server, **more):
    return {"dnsPolicy": "None", "dnsConfig": {"nameservers": [server], **more}}


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"hostNetwork": True}, "needs dnsPolicy ClusterFirstWithHostNet"),
        ({"dnsPolicy": "Default"}, "has dnsPolicy Default"),
        (own_dns("192.0.2.53"), "asks 192.0.2.53, which isn't known to be the cluster's DNS"),
        (own_dns("10.96.0.10"), "api.shop.svc.cluster.local would resolve"),
    ],
)
def test_a_pods_settings_can_keep_it_from_a_name(spec, words):
    with pytest.raises(InputError, match=words):
        ask("api:80", **spec)


@pytest.mark.parametrize(
    "spec",
    [
        {"dnsConfig": {"searches": ["bank.svc.cluster.local"]}},
        own_dns("169.254.20.10", searches=["bank.svc.cluster.local."]),
        {
            "hostNetwork": True,
            "dnsPolicy": "ClusterFirstWithHostNet",
            "dnsConfig": {"searches": ["bank.svc.cluster.local"]},
        },
    ],
)
def test_a_pods_settings_can_lead_it_to_a_name(spec):
    assert reached(ask("ledger:80", **spec)) == ["bank/ledger-0:8080"]


def test_host_aliases_come_before_dns_and_take_no_query():
    fixed = service("fixed", clusterIP="10.96.7.7", selector={"app": "ledger"}, ports=WEB_PORT)
    aliases = [{"ip": "10.96.7.7", "hostnames": ["api"]}]

    story = ask("api:80", *within("bank", fixed), hostAliases=aliases)

    assert (reached(story), story.probe.lookup.took_query) == (["bank/ledger-0:8080"], False)
    assert ask("api:80").probe.lookup.took_query


def test_a_low_ndots_is_said_to_matter_only_where_it_does():
    low = {"dnsConfig": {"options": [{"name": "ndots", "value": "1"}]}}

    assert "musl" in ask("api.shop:80", **low).naming[-1]
    assert "musl" not in ask("api:80", **low).naming[-1] + ask("api.shop:80").naming[-1]


def test_a_node_has_no_cluster_dns():
    with pytest.raises(InputError, match="only pods ask the cluster's DNS"):
        story_of(OBJECTS, "node/worker-1", "api.shop.svc.cluster.local:80")


def test_a_pods_address_can_be_spelt_as_a_name():
    address = ask("api").endings[0].outcome.destination.partition(":")[0]

    assert reached(ask(f"{address.replace('.', '-')}.shop.pod:8080")) == API


def test_a_dns_service_that_does_not_answer_is_noted():
    dns = service("kube-dns", ports=DNS_PORT)

    [note] = ask("api", *within("kube-system", dns)).notes
    assert note.startswith("the DNS query for api can be rejected: Service kube-system/kube-dns")
    assert not ask("api", *within("kube-system", dns, workload("kube-dns"))).notes


def test_a_pods_bare_name_is_accepted_with_a_warning():
    story = story_of([workload("client"), workload("web")], "client-0", "web-0:8080")

    assert reached(story) == ["default/web-0:8080"]
    assert "in an application, web-0 does not resolve" in story.naming[0]


def test_the_api_takes_names_too_but_a_pods_name_keeps_its_meaning(tmp_path):
    (tmp_path / "shop.yaml").write_text(yaml.safe_dump_all(OBJECTS))
    shop = SimulatedCluster(tmp_path, namespace="shop", cluster_domain="corp.test")

    shop.assert_reaches("deploy/api", "db.shop.svc.corp.test", "sts/db")
    shop.assert_reaches("deploy/api", "cache:80", "cache:80")
    shop.assert_reaches("deploy/api", "http://cache", "cache:8080")
    with pytest.raises(AssertionError, match="unknown"):
        shop.assert_blocked("deploy/api", "saas:5432")
