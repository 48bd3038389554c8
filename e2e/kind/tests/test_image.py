"""The image on its own, under plain Docker."""

import json

import pytest
import yaml
from testcontainers.core.container import DockerContainer

from e2e.kind.api import wait_for
from e2e.kind.cluster import NETWORK
from e2e.kind.commands import run

# Docker mounts /proc/sys read-only.
NO_SYSCTLS = [
    f"--conntrack-{name}=0"
    for name in ("max-per-core", "tcp-timeout-established", "tcp-timeout-close-wait")
]
CONTENTS = """
import ssl, sys
from importlib.util import cache_from_source, find_spec
from pathlib import Path
home = Path("/usr/local/bin/kube-proxy").resolve().parent
sys.path.insert(0, str(home))
print([name for name in ("scapy", "rich") if find_spec(name)])
print([x for x in home.rglob("*.py") if not Path(cache_from_source(x)).exists()])
print(bool(ssl.create_default_context().get_ca_certs()))
"""
HEALTH = """
import http.client
connection = http.client.HTTPConnection("127.0.0.1", 10256)
connection.request("GET", "/healthz")
print(connection.getresponse().status)
"""


def test_it_holds_bytecode_and_ca_roots_and_no_scapy(image):
    command = ("--network=none", "--entrypoint=python3", image, "-c", CONTENTS)
    assert run("docker", "run", "--rm", *command).split() == ["[]", "[]", "True"]


def test_it_has_the_command_that_kops_runs(image):
    command = ("--log-file=/tmp/log", "--also-stdout", "/usr/local/bin/kube-proxy", "--version")
    output = run(
        "docker", "run", "--rm", "--network=none", "--entrypoint=/go-runner", image, *command
    )
    assert output.startswith("kube-proxy-py v")


@pytest.fixture
def kubeconfig(cluster, nodes):
    """Its credentials come from a plugin, the one use of the package that the image trims."""
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["clusters"][0]["cluster"]["server"] = f"https://{nodes[0].address}:6443"
    cluster.kubectl("create", "serviceaccount", "alone")
    binding = ("--clusterrole=system:node-proxier", "--serviceaccount=default:alone")
    cluster.kubectl("create", "clusterrolebinding", "alone", *binding)
    version = {"apiVersion": "client.authentication.k8s.io/v1"}
    token = cluster.kubectl("create", "token", "alone").strip()
    reply = json.dumps({**version, "kind": "ExecCredential", "status": {"token": token}})
    config["users"][0]["user"] = {"exec": {**version, "command": "echo", "args": [reply]}}
    return json.dumps(config).encode()


def test_with_net_admin_alone_it_turns_healthy_and_stops_on_sigterm(image, nodes, kubeconfig):
    flags = ["--kubeconfig=/kubeconfig", f"--hostname-override={nodes[-1].name}", *NO_SYSCTLS]
    container = DockerContainer(image, command=[*flags, "--proxy-mode=nftables"])
    container.with_kwargs(network=NETWORK, cap_drop=["ALL"], cap_add=["NET_ADMIN"])
    with container.with_copy_into_container(kubeconfig, "/kubeconfig"):
        inner = container.get_wrapped_container()

        def has_synced():
            inner.reload()
            assert inner.status == "running", inner.logs().decode()
            return b"The rules are in place" in inner.logs()

        wait_for(has_synced, "the first sync")
        assert container.exec(["python3", "-c", HEALTH]).output == b"200\n"
        assert b"CapEff:\t0000000000001000" in container.exec(["cat", "/proc/1/status"]).output
        inner.kill("SIGTERM")
        assert inner.wait(timeout=60)["StatusCode"] == 0
