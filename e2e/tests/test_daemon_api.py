"""Credentials and outages, against a real API server."""

import json

import pytest

from e2e.lab.control_plane import API_ADDRESS, API_PORT, PROXY_TOKENS
from tests.support.daemon_lab import NODE, WEB, start, web

MOUNT_SERVICE_ACCOUNT = """
account=/var/run/secrets/kubernetes.io/serviceaccount
mount -t tmpfs none /var/run && mkdir -p $account &&
printf %s "$CA" > $account/ca.crt && printf %s "$TOKEN" > $account/token && exec "$@"
"""


def test_in_a_pod_it_uses_the_service_account(lab):
    lab.apply(*web())
    env = {
        "KUBERNETES_SERVICE_HOST": API_ADDRESS,
        "KUBERNETES_SERVICE_PORT": str(API_PORT),
        "CA": lab.control_plane.certificate.read_text(),
        "TOKEN": PROXY_TOKENS[0],
    }
    prefix = ("unshare", "--mount", "sh", "-c", MOUNT_SERVICE_ACCOUNT, "sh")
    start(lab, flags=["--kubeconfig="], prefix=prefix, env=env)
    assert lab.send(WEB).verdict == "delivered"


def test_it_takes_its_token_from_an_exec_plugin(lab, tmp_path):
    lab.apply(*web())
    version = "client.authentication.k8s.io/v1"
    reply = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": PROXY_TOKENS[1]}}
    config = json.loads(lab.control_plane.kubeconfig.read_text())
    plugin = {"apiVersion": version, "command": "echo", "args": [json.dumps(reply)]}
    config["users"][0]["user"] = {"exec": plugin}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    start(lab, flags=[f"--kubeconfig={tmp_path / 'kubeconfig'}"])
    assert lab.send(WEB).verdict == "delivered"


@pytest.mark.slow
def test_it_resumes_after_the_api_server_restarts_with_a_new_token(lab):
    control_plane = lab.control_plane
    lab.apply(*web())
    proxy = start(lab)
    old_token = control_plane.token_file.read_text()
    try:
        control_plane.accept_tokens("rotated")
        control_plane.token_file.write_text("rotated")
        with lab.stream(WEB) as stream:
            control_plane.restart()
            lab.settle()
        assert proxy.running
        assert not stream.failures
    finally:
        control_plane.token_file.write_text(old_token)
        control_plane.accept_tokens(*PROXY_TOKENS)
        control_plane.restart()


@pytest.mark.slow
def test_a_quiet_cluster_is_no_error_and_a_vanished_api_server_is_noticed(lab):
    proxy = start(lab)
    with pytest.raises(TimeoutError):
        proxy.wait_for_log("Failed", timeout=90)
    lab.partition(NODE)
    proxy.wait_for_log("Failed to watch", timeout=40)
    lab.api.close()  # The server has dropped this idle connection by now.
    lab.apply(*web())
    lab.heal(NODE)
    lab.settle()
    assert lab.send(WEB).verdict == "delivered"
