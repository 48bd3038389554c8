"""Kubeconfigs beside the real kubectl, and the simulator's read of a real API server."""

import http.client
import json
import subprocess
from contextlib import closing

import pytest

from e2e.lab.control_plane import ADMIN_TOKEN, ETCD_PORT
from e2e.lab.objects import service
from proxy.cluster.client import ApiClient, ApiError
from simulator.inputs import live


def plugin(*env):
    """It gives the token only if $EMPTY is set, and empty."""
    version = "client.authentication.k8s.io/v1"
    reply = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": ADMIN_TOKEN}}
    args = ["-c", 'test "${EMPTY-unset}" = "" && echo "$0"', json.dumps(reply)]
    spec = {"apiVersion": version, "command": "sh", "args": args, "interactiveMode": "Never"}
    return {"exec": spec | {"env": env}}


TOKEN = {"token": ADMIN_TOKEN}


@pytest.mark.parametrize(
    ("cluster", "user", "works"),
    [
        ({"tls-server-name": "api.lab"}, TOKEN, True),
        ({"tls-server-name": "api.lab."}, TOKEN, True),
        ({"tls-server-name": "API.Lab"}, TOKEN, True),
        ({"tls-server-name": "127.0.0.1"}, TOKEN, True),
        ({"tls-server-name": "other.lab."}, TOKEN, False),
        ({}, {"tokenFile": "missing", **TOKEN}, True),
        ({}, {"tokenFile": "empty", **TOKEN}, True),
        ({}, {"tokenFile": ".", **TOKEN}, True),
        ({}, {"tokenFile": "right", "token": "wrong"}, True),
        ({}, {"tokenFile": "missing"}, False),
        ({}, plugin({"name": "EMPTY"}), True),
        ({}, plugin({"name": "EMPTY", "value": None}), True),
        ({}, plugin({"name": "EMPTY", "value": ""}), True),
        ({}, plugin({"name": "EMPTY", "value": "x"}), False),
        ({}, plugin({"value": "x"}, {"name": "EMPTY"}), False),
    ],
)
def test_a_kubeconfig_works_if_it_does_for_kubectl(control_plane, tmp_path, cluster, user, works):
    config = json.loads(control_plane.admin_kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= cluster
    config["users"][0]["user"] = user
    for name, text in {"config": json.dumps(config), "empty": "", "right": ADMIN_TOKEN}.items():
        (tmp_path / name).write_text(text)
    command = ["kubectl", f"--kubeconfig={tmp_path / 'config'}", "get", "--raw", "/api/v1/nodes"]
    kubectl = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    try:
        ours = b"".join(ApiClient.connect(str(tmp_path / "config")).stream("/api/v1/nodes", {}))
    except OSError as error:
        ours = str(error).encode()
    assert (b"NodeList" in kubectl.stdout, b"NodeList" in ours) == (works, works), (kubectl, ours)


def forget_history(control_plane):
    control_plane.api.apply(service("later", "10.96.0.99"))
    revision = control_plane.api.get("Service", "default/later")["metadata"]["resourceVersion"]
    with closing(http.client.HTTPConnection("127.0.0.1", ETCD_PORT)) as etcd:
        etcd.request("POST", "/v3/kv/compaction", json.dumps({"revision": revision}))
        assert etcd.getresponse().status == 200
    control_plane.restart()  # Its cache keeps the history too.


def test_a_live_read_outlasts_its_continue_token(control_plane, monkeypatch):
    control_plane.api.apply(*(service(f"s{n}", f"10.96.0.1{n}") for n in range(5)))
    stream, continued, refusals = ApiClient.stream, [], []

    def slow_stream(client, path, query):
        if "continue" in query and not continued:
            continued.append(path)
            forget_history(control_plane)
        try:
            yield from stream(client, path, query)
        except ApiError as error:
            refusals.append(error.code)
            raise

    monkeypatch.setattr(live, "PAGE_SIZE", 2)
    monkeypatch.setattr(ApiClient, "stream", slow_stream)
    documents = [each.value for each in live.read_live(str(control_plane.admin_kubeconfig))]
    names = [each["metadata"]["name"] for each in documents if each["kind"] == "Service"]
    assert (refusals, names) == ([410], ["kubernetes", "s0", "s1", "s2", "s3", "s4"])
