"""Finds credentials as kube-proxy does: in a kubeconfig, or else in the pod's service account.

Tokens and certificates, inline or in files, are read here. Anything else goes to the `kubernetes`
package, whose import alone takes longer than programming a thousand Services.
"""

import os
from pathlib import Path
from typing import Any

import msgspec
import yaml
from msgspec import Struct, field

from proxy.cluster.credentials import Credentials, CredentialsError, CredentialSource

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class _Cluster(Struct, rename="kebab"):
    server: str = ""
    certificate_authority: str | None = None
    certificate_authority_data: bytes | None = None
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""


class _User(Struct, rename="kebab"):
    token: str | None = None
    token_file: str | None = field(default=None, name="tokenFile")
    client_certificate: str | None = None
    client_certificate_data: bytes | None = None
    client_key: str | None = None
    client_key_data: bytes | None = None
    exec: Any = None
    auth_provider: Any = None
    username: str | None = None


class _Context(Struct):
    cluster: str = ""
    user: str = ""


class _Entry(Struct):
    """A member of any of a kubeconfig's three lists."""

    name: str = ""
    cluster: _Cluster = field(default_factory=_Cluster)
    user: _User | None = None
    context: _Context = field(default_factory=_Context)


class _Kubeconfig(Struct, rename="kebab"):
    current_context: str = ""
    clusters: list[_Entry] | None = None
    users: list[_Entry] | None = None
    contexts: list[_Entry] | None = None


def find_credentials(kubeconfig: str = "", master: str = "", context: str = "") -> CredentialSource:
    """`kubeconfig` may list several files, as $KUBECONFIG does. `master` replaces its server."""
    if not kubeconfig:
        return _Files(_Cluster(master), _User(), Path(), "--master") if master else _in_cluster()
    if os.pathsep not in kubeconfig:
        cluster, user = _choose(kubeconfig, context, needs_cluster=not master)
        if not (user.exec or user.auth_provider or user.username):
            cluster.server = master or cluster.server
            return _Files(cluster, user, Path(kubeconfig).parent, kubeconfig)
    from proxy.cluster.plugins import PluginCredentials

    return PluginCredentials(kubeconfig, master, context)


def _in_cluster() -> CredentialSource:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not host or not port:
        raise CredentialsError(
            "no API server: give --kubeconfig or --master, or run in a pod, where"
            " KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are set"
        )
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster, user = _Cluster(server, "ca.crt"), _User(token_file="token")
    return _Files(cluster, user, _SERVICE_ACCOUNT, "the pod's service account")


def _choose(path: str, context_name: str, needs_cluster: bool) -> tuple[_Cluster, _User]:
    config = _parse(path)

    def named(kind: str, entries: list[_Entry] | None, name: str) -> _Entry:
        found = next((entry for entry in entries or () if entry.name == name), None)
        if found is None and name:
            raise CredentialsError(f"{path}: there is no {kind} named {name!r}")
        return found or _Entry()

    context = named("context", config.contexts, context_name or config.current_context).context
    cluster = named("cluster", config.clusters, context.cluster).cluster
    if needs_cluster and not cluster.server:
        raise CredentialsError(f"{path}: current-context leads to no cluster with a server")
    return cluster, named("user", config.users, context.user).user or _User()


def _parse(path: str) -> _Kubeconfig:
    try:
        return msgspec.convert(yaml.safe_load(Path(path).read_bytes()) or {}, _Kubeconfig)
    except OSError as error:
        raise CredentialsError(f"{path}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        # The parser's own message would quote the line, which may hold a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise CredentialsError(f"{path}: line {line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise CredentialsError(f"{path}: {error}") from error


class _Files:
    """Reads its files anew for each request. Requests are few, as a watch lasts minutes."""

    def __init__(self, cluster: _Cluster, user: _User, directory: Path, origin: str) -> None:
        self._cluster = cluster
        self._user = user
        self._directory = directory
        self._origin = origin

    def current(self) -> Credentials:
        cluster, user = self._cluster, self._user
        token = self._read("tokenFile", user.token_file).decode("latin-1") or user.token or ""
        return Credentials(
            server=cluster.server,
            authority=cluster.certificate_authority_data
            or self._read("certificate-authority", cluster.certificate_authority),
            is_insecure=cluster.insecure_skip_tls_verify,
            server_name=cluster.tls_server_name,
            proxy_url=cluster.proxy_url,
            certificate=user.client_certificate_data
            or self._read("client-certificate", user.client_certificate),
            key=user.client_key_data or self._read("client-key", user.client_key),
            authorization=f"Bearer {token.strip()}" if token.strip() else "",
        )

    def forget(self) -> None:
        pass

    def _read(self, name: str, path: str | None) -> bytes:
        try:
            return (self._directory / path).read_bytes() if path else b""
        except OSError as error:
            message = f"{self._origin}: {name}: {error.filename}: {error.strerror}"
            raise CredentialsError(message) from error
