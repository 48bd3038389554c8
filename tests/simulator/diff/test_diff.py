import json

import pytest
import yaml

from simulator.cli import main
from tests.support.scenarios import web


def app(name="web", replicas=2, **spec):
    template = {"metadata": {"labels": {"app": name}}}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {"replicas": replicas, "template": template},
    }
    return [web(name, selector={"app": name}, **spec), deployment]


@pytest.fixture
def write(tmp_path):
    def to_file(*documents):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.yaml"
        path.write_text(yaml.safe_dump_all(documents))
        return str(path)

    return to_file


@pytest.fixture
def diff(capsys):
    def run(*arguments):
        status = main(["diff", "-q", "--nodes", "2", *arguments])
        out, err = capsys.readouterr()
        return status, out or err

    return run


def headings(text):
    return [line for line in text.splitlines()[:-1] if line and not line.startswith(" ")]


def test_nothing_changes_between_equal_inputs(diff, write):
    sticky = app(sessionAffinity="ClientIP", externalTrafficPolicy="Local", replicas=4)

    status, out = diff("-f", write(*sticky), "--then", "-f", write(*reversed(sticky)))

    assert status == 0
    assert out.startswith("0 of ")


def test_from_iptables_to_nftables(diff, write):
    status, out = diff(
        "-f", write(*app()), "--proxy-mode=iptables", "--then", "--proxy-mode=nftables"
    )

    assert status == 1
    assert headings(out) == [
        "NodePort on a secondary address: delivered -> rejected [regression]",
        "NodePort on loopback: delivered -> rejected [regression]",
        "unallocated address: unreachable -> dropped",
        "unused port of the ClusterIP: unreachable -> rejected",
    ]


def test_from_ipvs_to_nftables(diff, write):
    path = write(*app(sessionAffinity="ClientIP"))

    _, out = diff("-f", path, "--proxy-mode=ipvs", "--then", "--proxy-mode=nftables")

    pinned = "a client of the ClusterIP is balanced anew -> keeps its endpoint for 10800 s"
    assert headings(out) == [
        "NodePort on a secondary address: delivered -> rejected [regression]",
        f"NodePort: {pinned}",
        f"load balancer IP: {pinned}",
        "unallocated address: unreachable -> dropped",
        "unused port of the load balancer IP: rejected -> unreachable",
    ]


def test_a_new_service_shows_alone(diff, write):
    both = write(*app(), *app("api", type="ClusterIP"))

    _, out = diff("-f", write(*app()), "--then", "-f", both)

    assert out.splitlines()[:-2] == [
        "ClusterIP: dropped -> delivered",
        "  default/api:http: from a pod, the node, outside: the address is new",
    ]


def test_a_port_that_moves_says_so(diff, write):
    before, after = (
        write(*app(type="ClusterIP", ports=[{"name": "http", "port": port}])) for port in (80, 81)
    )

    _, out = diff("-f", before, "--then", "-f", after)

    assert [line.rpartition(": ")[2] for line in out.splitlines()[:-2] if line] == [
        "delivered -> rejected [regression]",
        "port 80/TCP is gone",
        "rejected -> delivered",
        "port 81/TCP is new",
    ]


def test_two_sides_without_a_service_do_not_pass_as_equal(diff, write):
    status, message = diff("-f", write(app()[1]), "--then", "--masquerade-all")

    assert (status, "neither side holds a Service" in message) == (2, True)


def test_endpoints_are_named(diff, write):
    before, after = (write(*app(type="ClusterIP", replicas=count)) for count in (2, 3))

    _, out = diff("-f", before, "--then", "-f", after)

    assert out.splitlines()[:-2] == [
        "ClusterIP: reaches more endpoints",
        "  default/web:http: from a pod, the node, outside: + default/web-2:80",
    ]


def test_a_change_on_one_node_names_it(diff, write):
    before = write(*app(replicas=1))
    after = write(*app(replicas=1, externalTrafficPolicy="Local"))

    _, out = diff("-f", before, "--then", "-f", after)

    assert "IP: delivered -> dropped\n  default/web:http: from outside, on worker-" in out
    assert "load balancer IP: endpoints see the node's address -> the client's address" in out


def test_lost_affinity_is_a_change(diff, write):
    before = write(*app(type="ClusterIP", sessionAffinity="ClientIP"))

    _, out = diff("-f", before, "--then", "-f", write(*app(type="ClusterIP")))

    assert headings(out) == [
        "ClusterIP: a returning client keeps its endpoint for 10800 s -> is balanced anew"
    ]


def test_a_new_mode_reads_its_own_section_of_the_config(diff, write):
    config = write(
        {
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "mode": "iptables",
            "clusterCIDR": "10.244.0.0/16",
            "iptables": {"masqueradeAll": True},
        }
    )

    _, out = diff("-f", write(*app()), "--config", config, "--then", "--proxy-mode", "nftables")

    assert "ClusterIP: endpoints see the node's address -> the client's address" in headings(out)


def test_json_lists_each_connection_with_both_outcomes(diff, write):
    path = write(*app(type="ClusterIP", replicas=1))

    _, out = diff("-f", path, "--then", "--masquerade-all", "--output", "json")

    changes = json.loads(out)["changes"]
    assert [(each["from"], each["node"]) for each in changes] == [
        ("a pod", "worker-1"),
        ("a pod", "worker-2"),
    ]
    assert [changes[0][side][0]["masqueraded"] for side in ("before", "after")] == [False, True]


def test_a_node_on_one_side_is_named(diff, write):
    _, out = diff("-f", write(*app()), "--then", "--nodes", "3")

    assert "Not compared, being on one side: worker-3" in out


def test_the_second_side_is_required(diff, write):
    status, message = diff("-f", write(*app()))

    assert status == 2
    assert "say what changes after --then" in message


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        (["64.0.0.0/8"], ["64.128.0.0/9"], ["delivered -> dropped"]),
        (["64.0.0.0/10", "64.128.0.0/9"], ["64.0.0.0/8"], ["dropped -> delivered"]),
        ([], ["128.0.0.0/1"], ["delivered -> dropped"]),
        (["64.0.0.0/8"], ["64.0.0.0/9", "64.128.0.0/9"], []),
    ],
)
def test_any_change_in_whom_the_source_ranges_admit_shows(diff, write, old, new, changes):
    before, after = (write(*app(loadBalancerSourceRanges=each)) for each in (old, new))

    _, out = diff("-f", before, "--then", "-f", after, "--output", "json")

    found = {each["change"] for each in json.loads(out)["changes"] if "range" in each["from"]}
    assert sorted(found) == changes


def test_what_both_sides_assume_is_said_once(write, capsys):
    main(["diff", "-f", write(*app()), "--then", "-f", write(*app(replicas=3))])
    said = capsys.readouterr().err.splitlines()
    assert said
    assert len(said) == len(set(said))
