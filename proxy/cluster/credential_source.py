"""Finds credentials as kube-proxy does: in a kubeconfig, or else in the pod's service account."""

import base64
import os
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from proxy.cluster.credentials import Credentials, CredentialsError
from proxy.cluster.kubeconfig import Access, Cluster, User, read_kubeconfig

if TYPE_CHECKING:
    from proxy.cluster.plugins import Plugin

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class CredentialSource:
    """Reads its files anew for each request. Requests are few: a watch lasts half a minute."""

    def __init__(self, kubeconfig: str = "", master: str = "", context: str = "") -> None:
        """`master` replaces the kubeconfig's server. Raises CredentialsError."""
        self._access = _find_access(kubeconfig, master, context)
        self._server = master or self._access.cluster.server
        if not self._server:
            raise CredentialsError(f"{kubeconfig}: current-context leads to no cluster's server")
        self._plugin = _find_plugin(self._access)

    def current(self) -> Credentials:
        """Asked before every request, so that rotation takes effect. Raises CredentialsError."""
        credentials = self.from_files()
        return self._plugin.complete(credentials) if self._plugin else credentials

    def forget(self) -> None:
        """The server refused what `current` gave, so don't give it again from a cache."""
        if self._plugin:
            self._plugin.forget()

    def from_files(self) -> Credentials:
        """All but what a plugin would add."""
        cluster, cluster_origin, user, user_origin = self._access
        return Credentials(
            server=self._server,
            authority=_pem(
                cluster_origin,
                "certificate-authority",
                cluster.certificate_authority,
                cluster.certificate_authority_data,
            ),
            is_insecure=cluster.insecure_skip_tls_verify,
            server_name=cluster.tls_server_name,
            proxy_url=cluster.proxy_url,
            certificate=_pem(
                user_origin,
                "client-certificate",
                user.client_certificate,
                user.client_certificate_data,
            ),
            key=_pem(user_origin, "client-key", user.client_key, user.client_key_data),
            authorization=_authorization(user, user_origin),
            impersonation=_impersonation(user),
        )


def _find_access(kubeconfig: str, master: str, context: str) -> Access:
    if kubeconfig:
        return read_kubeconfig(kubeconfig, context)
    if master:
        return Access(Cluster(), "--master", User(), "--master")
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not host or not port:
        raise CredentialsError(
            "no API server: give --kubeconfig or --master, or run in a pod, where"
            " KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are set"
        )
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = Cluster(server, str(_SERVICE_ACCOUNT / "ca.crt"))
    origin = "the pod's service account"
    return Access(cluster, origin, User(token_file=str(_SERVICE_ACCOUNT / "token")), origin)


def _find_plugin(access: Access) -> "Plugin | None":
    """As in client-go, credentials that the file gives outright come first."""
    user = access.user
    if user.token or user.token_file or user.username or not (user.exec or user.auth_provider):
        return None
    # Importing `kubernetes` takes longer than programming a thousand Services.
    from proxy.cluster.plugins import AuthProvider, ExecPlugin

    if user.auth_provider:
        return AuthProvider(access)
    return None if user.client_certificate or user.client_certificate_data else ExecPlugin(access)


def _authorization(user: User, origin: str) -> str:
    try:
        from_file = _read(origin, "tokenFile", user.token_file).decode("latin-1")
    except CredentialsError:
        if not user.token:
            raise
        from_file = ""  # As in client-go, the token stands in until the file can be read.
    if token := from_file.strip() or user.token.strip():
        return f"Bearer {token}"
    login = f"{user.username}:{user.password}".encode()
    return f"Basic {base64.b64encode(login).decode()}" if user.username else ""


def _impersonation(user: User) -> tuple[tuple[str, str], ...]:
    values = {"User": [user.as_user], "Uid": [user.as_uid], "Group": user.as_groups}
    values |= {f"Extra-{quote(key, safe='')}": extra for key, extra in user.as_user_extra.items()}
    return tuple((f"Impersonate-{name}", each) for name in values for each in values[name] if each)


def _pem(origin: str, field: str, path: str, data: str) -> bytes:
    try:
        inline = base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise CredentialsError(f"{origin}: {field}-data: not valid base64") from None
    return inline or _read(origin, field, path)


def _read(origin: str, field: str, path: str) -> bytes:
    try:
        return (Path(origin).parent / path).read_bytes() if path else b""
    except OSError as error:
        raise CredentialsError(f"{origin}: {field}: {error.filename}: {error.strerror}") from error
