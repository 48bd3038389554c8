"""The daemon, started as the kubelet would start the pod that `deploy/` describes."""

import re
from pathlib import Path

import pytest
import yaml

from e2e.kind import manifests
from e2e.kind.commands import run
from e2e.lab.control_plane import API_ADDRESS, API_PORT
from e2e.lab.waiting import wait_until
from proxy.cluster import resources
from tests.support.daemon_lab import NODE, WEB, complaints, events, start, web
from tests.support.pod import Pod

CAPABILITIES = {"NET_ADMIN": 1 << 12, "NET_RAW": 1 << 13}
STANDING_BY = "standing by, and able to take over\n"


def render(mode):
    return manifests.render(mode, "kube-proxy-py:lab", API_ADDRESS, API_PORT)


@pytest.mark.parametrize(
    ("mode", "capabilities"),
    [
        ("nftables", ["NET_ADMIN"]),
        ("iptables", ["NET_ADMIN", "NET_RAW"]),
        pytest.param(
            "ipvs", ["NET_ADMIN", "NET_RAW"], marks=[pytest.mark.full_kernel, pytest.mark.slow]
        ),
    ],
)
def test_the_pod_serves_with_its_own_account_and_privileges(lab, tmp_path, mode, capabilities):
    documents = render(mode)
    lab.apply(*web(), *documents)
    pod = Pod(lab, documents, tmp_path)
    [init], [container] = pod.spec["initContainers"], pod.spec["containers"]
    assert pod.start(init).wait() == 0
    proxy = lab.proxies[NODE] = pod.start(container)
    lab.settle()

    assert lab.send(WEB).destination == "10.244.2.11:8080"
    assert lab.http_get(NODE, 10249, "/proxyMode")[2] == mode
    wait_until(lambda: pod.readiness() == (True, "the rules are in place\n"), "readiness")
    for kind in ("startupProbe", "livenessProbe"):
        request = container[kind]["httpGet"]
        assert lab.http_get(NODE, request["port"], request["path"], "192.168.0.1")[0] == 200
    status = dict(
        x.split(":\t") for x in Path(f"/proc/{proxy.pid}/status").read_text().splitlines()
    )
    assert int(status["CapEff"], 16) == sum(CAPABILITIES[name] for name in capabilities)
    requested = int(container["resources"]["requests"]["memory"].removesuffix("Mi"))
    assert int(status["VmRSS"].split()[0]) < requested * 1024
    wait_until(lambda: events(lab, "Starting"), "the Event")
    assert proxy.stop() == 0
    assert complaints(proxy) == []


@pytest.mark.parametrize("old_program", ["released", "ours"])
def test_a_surge_rollout_goes_on_only_if_the_new_pod_can_work(lab, tmp_path, old_program):
    documents = render("nftables")
    role = manifests.only("ClusterRole", documents)
    no_slices = [rule for rule in role["rules"] if "endpointslices" not in rule["resources"]]
    lab.apply(*web(), *documents, role | {"rules": no_slices})
    old = start(lab, old_program)
    pod = Pod(lab, documents, tmp_path)
    assert not pod.readiness()[0]
    new = pod.start(pod.spec["containers"][0])
    new.wait_for_log("standing by")
    new.wait_until(lambda: "cannot list resource" in pod.readiness()[1], "the reason")
    assert not pod.readiness()[0]

    lab.apply(role)
    new.wait_until(lambda: pod.readiness() == (True, STANDING_BY), "readiness")
    with lab.stream(WEB) as stream:
        old.stop()
        new.wait_until(lambda: pod.readiness() == (True, "the rules are in place\n"), "the rules")
    assert not stream.failures
    assert lab.http_get(NODE, 10256, "/readyz")[0] == 200
    new.restart()  # The last run's socket is still there.
    new.wait_until(lambda: pod.readiness()[0], "readiness after a restart")


def test_the_role_grants_only_what_the_daemon_asks_for():
    rules = manifests.only("ClusterRole", render("nftables"))["rules"]
    granted = {
        (group, resource, verb)
        for rule in rules
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }
    watched = [
        resources.SERVICES,
        resources.SLICES,
        resources.SERVICE_CIDRS,
        resources.node_named(NODE),
    ]
    paths = [re.fullmatch(r"/apis?/?(.*)/v1/(\w+)", each.path).groups() for each in watched]
    needed = {(*path, verb) for path in paths for verb in ("list", "watch")}
    assert granted == needed | {("events.k8s.io", "events", "create")}


@pytest.mark.parametrize("mode", manifests.FOLDERS)
def test_the_api_server_knows_every_field(control_plane, mode):
    kubeconfig = f"--kubeconfig={control_plane.admin_kubeconfig}"
    options = ("--dry-run=server", "--server-side", "--force-conflicts", "--validate=strict")
    documents = render(mode)
    said = run("kubectl", kubeconfig, "apply", *options, "-f-", given=yaml.safe_dump_all(documents))
    assert said.count("serverside-applied") == len(documents)
