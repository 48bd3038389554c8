"""Credentials and outages, against a real API server."""

import json

import pytest

from e2e.lab.control_plane import ADMIN_TOKEN, API_ADDRESS, API_PORT, PROXY_TOKENS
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


def as_user(lab, tmp_path, user):
    """The flags for the lab's kubeconfig, with another user in it."""
    config = json.loads(lab.control_plane.kubeconfig.read_text())
    config["users"][0]["user"] = user
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    return [f"--kubeconfig={tmp_path / 'kubeconfig'}"]


def test_it_takes_its_token_from_an_exec_plugin(lab, tmp_path):
    lab.apply(*web())
    version = "client.authentication.k8s.io/v1"
    reply = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": PROXY_TOKENS[1]}}
    plugin = {"apiVersion": version, "command": "echo", "args": [json.dumps(reply)]}
    start(lab, flags=as_user(lab, tmp_path, {"exec": plugin}))
    assert lab.send(WEB).verdict == "delivered"


def test_it_is_known_by_its_client_certificate_and_follows_a_rotation(lab, tmp_path):
    control_plane = lab.control_plane

    def issue(user):
        control_plane.host.run(
            *("openssl", "req", "-x509", "-nodes", "-subj", f"/CN={user}"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
            *("-CA", control_plane.certificate, "-CAkey", control_plane.folder / "tls.key"),
            *("-keyout", tmp_path / "client.key", "-out", tmp_path / "client.crt"),
        )

    lab.apply(*web())
    issue("stranger")
    user = {"client-certificate": "client.crt", "client-key": "client.key"}
    proxy = lab.start_proxy(NODE, flags=as_user(lab, tmp_path, user))
    proxy.wait_for_log(r"User \"stranger\" cannot list")
    issue("system:kube-proxy")
    lab.settle()
    assert lab.send(WEB).verdict == "delivered"


def test_it_acts_as_the_user_and_groups_that_it_is_told_to(lab, tmp_path):
    user = {"token": ADMIN_TOKEN, "as": "stranger"}
    proxy = lab.start_proxy(NODE, flags=as_user(lab, tmp_path, user))
    proxy.wait_for_log(r"User \"stranger\" cannot list")
    proxy.kill()
    lab.apply(*web())
    start(lab, flags=as_user(lab, tmp_path, user | {"as-groups": ["other", "system:masters"]}))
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
