import base64
import json
import select
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
import yaml

from proxy.cluster import credential_source
from proxy.cluster.client import ApiClient, ApiError
from proxy.cluster.connection import proxy_from_environment
from proxy.cluster.credentials import CredentialsError
from tests.support.api_server import PEM

PEM_DATA = base64.b64encode(PEM.read_bytes()).decode()


def ask(client, server):
    b"".join(client.stream("/api", {}))
    return server.requests[-1]


def token_sent(client, server):
    return ask(client, server).headers.get("Authorization")


def test_an_inline_token_is_sent_and_no_compression_is_asked_for(server):
    headers = ask(ApiClient.connect(server.kubeconfig({"token": "t"})), server).headers
    assert (headers["Authorization"], headers["Accept-Encoding"]) == ("Bearer t", "identity")


def test_a_token_file_beside_the_kubeconfig_is_read_again_after_rotation(server, tmp_path):
    (tmp_path / "token").write_text("first\n")
    client = ApiClient.connect(server.kubeconfig({"tokenFile": "token", "token": "stale"}))
    assert token_sent(client, server) == "Bearer first"
    (tmp_path / "token").write_text("second")
    assert token_sent(client, server) == "Bearer second"


def test_a_token_stands_in_for_a_token_file_that_is_missing(server):
    client = ApiClient.connect(server.kubeconfig({"tokenFile": "gone", "token": "t"}))
    assert token_sent(client, server) == "Bearer t"


def test_a_pod_uses_its_service_account(server, tmp_path, monkeypatch):
    (tmp_path / "ca.crt").write_bytes(PEM.read_bytes())
    (tmp_path / "token").write_text("pod")
    monkeypatch.setattr(credential_source, "_SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
    assert token_sent(ApiClient.connect(), server) == "Bearer pod"


def test_outside_a_pod_the_error_says_what_to_give(monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(CredentialsError, match="--kubeconfig or --master"):
        ApiClient.connect()


@pytest.mark.parametrize(
    "user",
    [
        {"client-certificate": str(PEM), "client-key": str(PEM)},
        {"client-certificate-data": PEM_DATA, "client-key-data": PEM_DATA},
    ],
)
def test_a_client_certificate_is_presented(server, client, user):
    assert not ask(client, server).has_certificate
    assert ask(ApiClient.connect(server.kubeconfig(user)), server).has_certificate


@pytest.mark.parametrize(
    "cluster",
    [
        {"certificate-authority": None, "certificate-authority-data": PEM_DATA},
        {"certificate-authority": None, "insecure-skip-tls-verify": True},
        {"tls-server-name": "api.test"},
        {"tls-server-name": "api.test."},
    ],
)
def test_ways_to_trust_the_server(server, cluster):
    assert ask(ApiClient.connect(server.kubeconfig(**cluster)), server).path == "/api"


@pytest.mark.parametrize(
    "cluster", [{"certificate-authority": None}, {"tls-server-name": "another.test"}]
)
def test_a_server_that_cannot_prove_itself_is_told_nothing(server, cluster):
    with pytest.raises(ssl.SSLCertVerificationError):
        ask(ApiClient.connect(server.kubeconfig({"token": "t"}, **cluster)), server)
    assert not server.requests


def test_certificates_load_where_files_cannot_be_made_in_memory(server, tmp_path, monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    user = {"client-certificate-data": PEM_DATA, "client-key-data": PEM_DATA}
    assert ask(ApiClient.connect(server.kubeconfig(user)), server).has_certificate
    assert not list(folder.iterdir())


def test_master_replaces_the_server_and_may_have_a_path(server):
    path = server.kubeconfig({"token": "t"}, server="")
    request = ask(ApiClient.connect(path, master=f"{server.url}/prefix/"), server)
    assert (request.path, request.headers["Authorization"]) == ("/prefix/api", "Bearer t")


def plugin(tmp_path, expiry):
    """An exec plugin whose tokens count its runs."""
    status = {"token": "run-%d", "expirationTimestamp": expiry}
    version = "client.authentication.k8s.io/v1"
    reply = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    code = f"runs = open({str(tmp_path / 'runs')!r}, 'a'); runs.write('x')\n"
    code += f"print({reply!r} % runs.tell())"
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": ["-Sc", code]}}


def test_an_exec_plugin_runs_again_only_when_its_token_is_refused(server, tmp_path):
    client = ApiClient.connect(server.kubeconfig(plugin(tmp_path, "2120-01-01T00:00:00Z")))
    assert token_sent(client, server) == token_sent(client, server) == "Bearer run-1"
    server.reply({"message": "Unauthorized"}, status=401)
    with pytest.raises(ApiError, match="401: Unauthorized"):
        ask(client, server)
    assert token_sent(client, server) == "Bearer run-2"


def test_an_expired_token_from_a_plugin_is_replaced(server, tmp_path):
    client = ApiClient.connect(server.kubeconfig(plugin(tmp_path, "2020-01-01T00:00:00Z")))
    assert token_sent(client, server) != token_sent(client, server)


def test_a_plugin_that_hangs_is_ended_and_run_again(server, tmp_path, monkeypatch):
    monkeypatch.setattr("proxy.cluster.plugins._PLUGIN_SECONDS", 0.2)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: False)
    works = plugin(tmp_path, "2120-01-01T00:00:00Z")["exec"]
    # Its child holds the pipe open too.
    script = f'test -e {tmp_path}/mended || sleep 600; "$@"'
    arguments = ["-c", script, "sh", works["command"], *works["args"]]
    hanging = {"exec": works | {"command": "sh", "args": arguments}}
    client = ApiClient.connect(server.kubeconfig(hanging))
    with pytest.raises(CredentialsError, match=r"kubeconfig: exec: .*sh gave no answer in 0\.2 s"):
        ask(client, server)
    monkeypatch.undo()
    (tmp_path / "mended").touch()
    assert token_sent(client, server) == "Bearer run-1"


def test_the_common_cases_do_not_import_the_kubernetes_package(server):
    code = (
        "import sys; from proxy.cluster.client import ApiClient;"
        "ApiClient.connect(sys.argv[1]); print('kubernetes' in sys.modules)"
    )
    command = [sys.executable, "-c", code, server.kubeconfig({"token": "t"})]
    assert subprocess.check_output(command, text=True) == "False\n"


@pytest.mark.parametrize(
    ("user", "cluster", "complaint"),
    [
        ({"tokenFile": "gone"}, {}, "kubeconfig: tokenFile: .*gone: No such file"),
        ({"token": 5}, {}, r"kubeconfig: .*users\[0\].user.token"),
        ({"client-certificate-data": "AAAA"}, {}, "client-certificate and client-key: not usable"),
        ({"client-key-data": "é"}, {}, "kubeconfig: client-key-data: not valid base64"),
        ({}, {"certificate-authority-data": "AAAA"}, "certificate-authority: not usable"),
        ({}, {"server": ""}, "kubeconfig: current-context leads to no cluster"),
        ({}, {"server": "ftp://127.0.0.1"}, "not an http or https URL"),
        ({}, {"server": "https://127.0.0.1:port"}, "not an http or https URL"),
    ],
)
def test_a_bad_kubeconfig_is_refused_by_field(server, user, cluster, complaint):
    with pytest.raises(CredentialsError, match=complaint):
        ApiClient.connect(server.kubeconfig(user, **cluster))


def test_a_missing_context_is_named(server):
    with pytest.raises(CredentialsError, match="no context named 'there'"):
        ApiClient.connect(server.kubeconfig(), context="there")


def test_errors_do_not_quote_secrets(server):
    client = ApiClient.connect(path := server.kubeconfig({"token": "secret\nsecond line"}))
    with pytest.raises(CredentialsError, match=r"^the token holds characters [a-z ]*$"):
        ask(client, server)
    Path(path).write_text("users:\n- token: secret: {")
    with pytest.raises(CredentialsError, match="line 2") as raised:
        ApiClient.connect(path)
    assert "secret" not in str(raised.value).replace(path, "")


@pytest.mark.parametrize("host", ["127.0.0.1", "[::1]"])
def test_a_proxy_is_asked_for_a_tunnel(server, host):
    heard = []

    def refuse(listener):
        with listener, listener.accept()[0] as peer, peer.makefile("rb") as lines:
            heard.extend(iter(lines.readline, b"\r\n"))
            peer.sendall(b"HTTP/1.1 403 Not today\r\n\r\n")

    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://me:pw@127.0.0.1:{listener.getsockname()[1]}"
    cluster = {"proxy-url": url, "server": f"https://{host}:{server.server_port}"}
    threading.Thread(target=refuse, args=[listener], daemon=True).start()
    with pytest.raises(OSError, match="Not today"):
        ask(ApiClient.connect(server.kubeconfig(**cluster)), server)
    assert heard[0].decode().startswith(f"CONNECT {host}:{server.server_port} ")
    assert b"proxy-authorization: Basic bWU6cHc=\r\n" in heard


def test_a_request_goes_through_the_proxys_tunnel(server):
    heard = []

    def tunnel(listener):
        with listener, listener.accept()[0] as near, socket.socket() as far, suppress(OSError):
            heard.append(near.recv(4096))
            far.connect(server.server_address)
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while piece := (source := select.select([near, far], [], [])[0][0]).recv(4096):
                (far if source is near else near).sendall(piece)

    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    cluster = {"proxy-url": url, "tls-server-name": "api.test"}
    threading.Thread(target=tunnel, args=[listener], daemon=True).start()
    client = ApiClient.connect(server.kubeconfig({"token": "t"}, **cluster))
    assert token_sent(client, server) == "Bearer t"
    assert heard[0].startswith(b"CONNECT ")


@pytest.mark.parametrize(
    ("host", "no_proxy", "is_proxied"),
    [
        ("192.0.2.1", "", True),
        ("192.0.2.1", "10.0.0.0/8, 192.0.2.0/24", False),
        ("192.0.2.1", "192.0.2.1:6443", False),
        ("192.0.2.1", "192.0.2.1:443", True),
        ("2001:db8::1", "2001:db8::/32", False),
        ("api.example.test", ".example.test", False),
        ("api.example.test", "ample.test", True),
        ("api.example.test", "*", False),
        ("127.0.0.1", "", False),
        ("localhost", "", False),
    ],
)
def test_which_servers_the_environment_sends_to_a_proxy(monkeypatch, host, no_proxy, is_proxied):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.test")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    monkeypatch.delenv("no_proxy", raising=False)
    assert bool(proxy_from_environment("https", host, 6443)) == is_proxied


def test_impersonation_is_asked_for(server):
    user = {"token": "t", "as": "proxy", "as-uid": "7", "as-groups": ["a", "b"]}
    user["as-user-extra"] = {"example.test/scope": ["x"]}
    headers = ask(ApiClient.connect(server.kubeconfig(user)), server).headers
    assert [each for each in headers.items() if each[0].startswith("Impersonate-")] == [
        ("Impersonate-User", "proxy"),
        ("Impersonate-Uid", "7"),
        ("Impersonate-Group", "a"),
        ("Impersonate-Group", "b"),
        ("Impersonate-Extra-example.test%2Fscope", "x"),
    ]


def test_of_several_files_the_first_to_set_a_thing_wins_as_in_kubectl(server, tmp_path):
    first = Path(server.kubeconfig())
    config = json.loads(first.read_text())
    del config["users"]
    first.write_text(json.dumps(config))
    (tmp_path / "more").mkdir()
    (tmp_path / "more/token").write_text("beside the second")
    (tmp_path / "more/config").write_text(
        "current-context: elsewhere\n"
        "clusters: [{name: c, cluster: {server: ''}}]\n"
        "users: [{name: u, user: {tokenFile: token}}]\n"
    )
    client = ApiClient.connect(f"{tmp_path}/missing::{first}:{tmp_path}/more/config")
    assert token_sent(client, server) == "Bearer beside the second"


@pytest.mark.parametrize("dump", [yaml.safe_dump, partial(json.dumps, indent="\t")])
def test_spellings_that_go_takes(server, tmp_path, dump):
    wrapped = base64.encodebytes(PEM.read_bytes()).decode()
    cluster = {"certificate-authority": None, "certificate-authority-data": wrapped}
    written = server.kubeconfig({"token": "2025-01-01"}, **cluster, **{"proxy-url": None})
    text = dump(json.loads(Path(written).read_text()))
    (path := tmp_path / "a:b").write_text(text.replace("'2025-01-01'", "2025-01-01"))
    assert token_sent(ApiClient.connect(str(path)), server) == "Bearer 2025-01-01"


@pytest.mark.parametrize(
    ("text", "times", "complaint"),
    [("[", 40, "nested more than 32"), ("#", 17 << 20, "most 16 MiB")],
)
def test_a_kubeconfig_past_the_limits_is_refused(tmp_path, text, times, complaint):
    (tmp_path / "kubeconfig").write_text(text * times)
    with pytest.raises(CredentialsError, match=complaint):
        ApiClient.connect(str(tmp_path / "kubeconfig"))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("users:\n\t- name: u", "line 2: .*a tab is used"), ("{}\n---\n{}", "a single document")],
)
def test_bad_yaml_is_refused_with_its_cause(tmp_path, text, complaint):
    (tmp_path / "kubeconfig").write_text(text)
    with pytest.raises(CredentialsError, match=complaint):
        ApiClient.connect(str(tmp_path / "kubeconfig"))


def test_a_name_and_password_are_sent(server):
    client = ApiClient.connect(server.kubeconfig({"username": "me", "password": "pw"}))
    assert token_sent(client, server) == "Basic bWU6cHc="


def test_a_plugin_s_certificate_needs_no_writable_disk(server, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    version, pem = "client.authentication.k8s.io/v1", PEM.read_text()
    status = {"clientCertificateData": pem, "clientKeyData": pem}
    reply = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    (tmp_path / "plugin").write_text(f"#!/bin/sh\nprintf %s '{reply}'")
    (tmp_path / "plugin").chmod(0o700)
    user = {"exec": {"apiVersion": version, "command": "./plugin"}}
    path = server.kubeconfig(user, **{"certificate-authority-data": PEM_DATA})
    assert ask(ApiClient.connect(path), server).has_certificate


def oidc_user(server, expiry):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expiry}).encode()).decode().rstrip("=")
    config = {"id-token": f"head.{claims}.signature", "idp-issuer-url": server.url}
    return {"auth-provider": {"name": "oidc", "config": config}}


def test_an_auth_provider_s_token_is_sent(server):
    client = ApiClient.connect(server.kubeconfig(oidc_user(server, expiry=2**33)))
    assert token_sent(client, server).startswith("Bearer head.")


def test_an_oidc_issuer_that_cannot_prove_itself_is_told_nothing(server):
    with pytest.raises(CredentialsError, match=r"auth-provider: .*(SSL|certificate)"):
        ask(ApiClient.connect(server.kubeconfig(oidc_user(server, expiry=1))), server)
    assert not server.requests
