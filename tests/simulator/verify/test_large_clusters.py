"""On exports like a real cluster's, the commands say what `--exhaustive` does, for less work."""

import json

import pytest

from simulator.cli import main
from tests.support.applications import manifest, text_of


@pytest.fixture(autouse=True)
def _as_in_a_large_cluster(monkeypatch):
    monkeypatch.setattr("simulator.running.fleet._MOST_WHOLE_SERVICES", 0)
    monkeypatch.setattr("simulator.verify.jobs._FEWEST_WORTH_INFERRING", 0)
    monkeypatch.setattr("simulator.diff.difference._MOST_ENDINGS_AFTER_CHANGES", 0)


@pytest.fixture
def run(tmp_path, capsys):
    def command(*arguments):
        """A list of documents stands for a file of them."""
        words = []
        for number, each in enumerate(arguments):
            if isinstance(each, list):
                (path := tmp_path / f"{number}.yaml").write_text(text_of(*each))
            words += ["-f", str(path)] if isinstance(each, list) else [each]
        status = main([words[0], "-q", "--cluster-cidr=10.244.0.0/16", *words[1:]])
        out, err = capsys.readouterr()
        assert status < 2, err
        return out

    return command


def node(number, address=None):
    spec = {"podCIDRs": [f"10.244.{number}.0/24"]}
    addresses = [{"type": "InternalIP", "address": address or f"192.168.0.{number}"}]
    return manifest("v1", "Node", f"node-{number}", spec) | {"status": {"addresses": addresses}}


def nodes(count=6):
    return [node(number) for number in range(1, count + 1)]


def served(number, on, ingress=(), ports=(80,), renamed=(), **spec):
    """A Service, with a pod on each node of `on`."""
    name, kind = f"web-{number}", "LoadBalancer" if ingress else "NodePort"
    ports = [
        {"name": f"p{n}", "port": port, "nodePort": 30000 + 10 * number + n}
        for n, port in enumerate(ports)
    ]
    spec = {"type": kind, "clusterIP": f"10.96.0.{number}", "ports": ports} | spec
    status = {"loadBalancer": {"ingress": [{"ip": each} for each in ingress]}}
    labels = {"kubernetes.io/service-name": name}
    endpoints = [
        {
            "addresses": [f"10.244.{n}.{10 + number}"],
            "nodeName": f"node-{n}",
            "targetRef": {"kind": "Pod", "name": f"{name}-{n}{'-new' * (n in renamed)}"},
        }
        for n in on
    ]
    return [
        manifest("v1", "Service", name, spec) | {"status": status},
        manifest("discovery.k8s.io/v1", "EndpointSlice", name, labels=labels)
        | {"addressType": "IPv4", "endpoints": endpoints}
        | {"ports": [{"name": port["name"], "port": 8080} for port in ports]},
    ]


def on_every_node(count=6, **spec):
    """As k3s publishes a load balancer."""
    return served(1, [2], [f"192.168.0.{n}" for n in range(1, count + 1)], **spec)


def service_range(cidr):
    return manifest("networking.k8s.io/v1", "ServiceCIDR", "kubernetes", {"cidrs": [cidr]})


def host_port(name):
    container = {"name": "main", "ports": [{"containerPort": 80, "hostPort": 80}]}
    for n in range(1, 7):
        spec = {"nodeName": f"node-{n}", "containers": [container]}
        status = {"phase": "Running", "podIP": f"10.244.{n}.99"}
        yield manifest("v1", "Pod", f"{name if n == 4 else 'lb'}-{n}", spec) | {"status": status}


EVERYWHERE = range(1, 7)
LOCAL = {"internalTrafficPolicy": "Local"}
# What each side has beside its nodes, unless it lists some.
CHANGES = {
    "a node gets another address": (
        served(1, [2]),
        [*nodes(4), node(5, "192.168.0.50"), node(6), *served(1, [2])],
    ),
    "two nodes swap addresses": (
        served(1, [2], externalTrafficPolicy="Local"),
        [
            *(node(n, f"192.168.0.{ {2: 5, 5: 2}.get(n, n) }") for n in EVERYWHERE),
            *served(1, [2], externalTrafficPolicy="Local"),
        ],
    ),
    "a Service takes the address that stood for unallocated ones": (
        [service_range("10.96.0.0/28"), *served(1, [2])],
        [service_range("10.96.0.0/28"), *served(1, [2]), *served(14, [4], **LOCAL)],
    ),
    "a Service gives that address up": (
        [service_range("10.96.0.0/28"), *served(1, [2]), *served(14, [4], **LOCAL)],
        [service_range("10.96.0.0/28"), *served(1, [2])],
    ),
    "several Services change alike": (
        [*served(1, [1, 4]), *served(2, [3, 5])],
        [
            *served(1, [1, 4], sessionAffinity="ClientIP"),
            *served(2, [3, 5], sessionAffinity="ClientIP"),
        ],
    ),
    "a DaemonSet's pod is replaced": (served(1, EVERYWHERE), served(1, EVERYWHERE, renamed=[3])),
    "a DaemonSet's Service turns Local": (served(1, EVERYWHERE), served(1, EVERYWHERE, **LOCAL)),
    "a load balancer leaves a node's address": (on_every_node(), on_every_node(5)),
    "a load balancer on the nodes turns Local": (
        on_every_node(),
        on_every_node(externalTrafficPolicy="Local"),
    ),
    "a load balancer on the nodes uncovers hostPorts": (
        [*on_every_node(), *host_port("lb")],
        [*on_every_node(ports=[81]), *host_port("other")],
    ),
    "a node's address takes a node port": (
        served(2, [3]),
        [*served(2, [3]), *served(1, [2], ["192.168.0.5"], ports=[30020])],
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_diff_says_the_same_both_ways(change, run):
    old, new = ([*nodes() * (each[0]["kind"] != "Node"), *each] for each in CHANGES[change])

    def said(*flags):
        text = run("diff", *flags, old, "--then", new)
        found = json.loads(run("diff", "-ojson", *flags, old, "--then", new))
        names = "subject", "target", "to", "from", "node", "change", "regression"
        entries = sorted([each[name] for name in names] for each in found["changes"])
        return [line for line in text.splitlines() if "inferred" not in line], entries

    assert said() == said("--exhaustive")


def test_diff_walks_no_more_nodes_of_a_larger_daemon_set(run):
    def walked(count):
        old, new = (
            [*nodes(count), *served(1, range(1, count + 1), renamed=each)] for each in ([], [3])
        )
        found = json.loads(run("diff", "-ojson", old, "--then", new))
        return found["connections"] - found["inferred"]

    assert walked(5) == walked(10)


@pytest.mark.parametrize("mode", ["nftables", "iptables", "ipvs"])
def test_verify_counts_the_same_with_a_load_balancer_on_the_nodes(mode, run):
    cluster = [*nodes(), *on_every_node(externalTrafficPolicy="Local"), *served(2, [3, 4])]

    inferred, exhaustive = (
        json.loads(run("verify", "-ojson", f"--proxy-mode={mode}", *flags, cluster))["suites"][0]
        for flags in ([], ["--exhaustive"])
    )

    assert (inferred["checks"], inferred["failures"]) == (
        exhaustive["checks"],
        exhaustive["failures"],
    )
    # IPVS mode puts those addresses on every node, which bears on every Service.
    assert (inferred["inferred"] > inferred["checks"] / 3) == (mode != "ipvs")


def test_failures_come_in_the_order_of_the_nodes(run, monkeypatch):
    monkeypatch.setattr("proxy.plan.service_planner.ServicePlanner._can_pin", lambda *_: False)
    cluster = [*nodes(3), *served(1, [1, 2], sessionAffinity="ClientIP")]

    [suite] = json.loads(run("verify", "-ojson", "--exhaustive", cluster))["suites"]

    places = [each["connection"].partition(" on node-")[2][0] for each in suite["failures"]]
    assert list(dict.fromkeys(places)) == ["1", "2", "3"]
