"""Credentials from exec plugins and auth providers, through `kubernetes`.

The package is given only the plugin. Left to load a whole kubeconfig, it would copy keys to
temporary files, which a pod's root file system may refuse and which would outlive the process.
"""

import base64
import math
import os
import ssl
import sys
import threading
import time
from abc import ABC, abstractmethod
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from kubernetes.client import Configuration
from kubernetes.config.exec_provider import ExecProvider
from kubernetes.config.kube_config import ConfigNode, KubeConfigLoader
from msgspec.structs import replace

from proxy.cluster import time_limit
from proxy.cluster.credentials import Credentials, CredentialsError
from proxy.cluster.kubeconfig import Access

_PLUGIN_SECONDS = 60


class _Grant(NamedTuple):
    authorization: str = ""
    certificate: bytes = b""
    key: bytes = b""
    expires_at: float = -math.inf


class Plugin(ABC):
    """Asked again when what it granted expires or is refused."""

    _FIELD: str

    def __init__(self, access: Access) -> None:
        self._access = access
        self._grant = _Grant()
        self._lock = threading.Lock()

    def complete(self, credentials: Credentials) -> Credentials:
        with self._lock:
            if time.time() >= self._grant.expires_at:
                self._grant = self._renew(credentials)
            grant = self._grant
        if grant.certificate:
            credentials = replace(credentials, certificate=grant.certificate, key=grant.key)
        return replace(credentials, authorization=grant.authorization)

    def forget(self) -> None:
        with self._lock:
            self._grant = _Grant()

    def _renew(self, credentials: Credentials) -> _Grant:
        where = f"{self._access.user_origin}: {self._FIELD}"
        try:
            grant = self._ask(credentials)
        except Exception as error:  # The package lets through whatever its parts raise.
            raise CredentialsError(f"{where}: {str(error).removeprefix('exec: ')}") from error
        if not (grant.authorization or grant.certificate):
            raise CredentialsError(f"{where}: it gave neither a token nor a certificate")
        return grant

    @abstractmethod
    def _ask(self, credentials: Credentials) -> _Grant: ...


class ExecPlugin(Plugin):
    _FIELD = "exec"

    def _ask(self, credentials: Credentials) -> _Grant:
        command, *arguments = self._command()
        given = self._access.user.exec
        env = [{"value": ""} | variable for variable in given.get("env", ())]
        plugin = given | {"command": command, "args": arguments, "env": env}
        cluster = ConfigNode("cluster", self._cluster_info(credentials))
        status = ExecProvider(ConfigNode("exec", plugin), None, cluster).run()
        token, expiry = status.get("token"), status.get("expirationTimestamp")
        return _Grant(
            f"Bearer {token.strip()}" if token else "",
            (status.get("clientCertificateData") or "").encode(),
            (status.get("clientKeyData") or "").encode(),
            datetime.fromisoformat(expiry).timestamp() if expiry else math.inf,
        )

    def _command(self) -> list[str]:
        plugin = self._access.user.exec
        if not (program := plugin.get("command")):
            raise ValueError("no command is given")
        if "/" in program or os.sep in program:
            program = str(Path(self._access.user_origin).absolute().parent / program)
        command = [program, *plugin.get("args", ())]
        # On a terminal, a plugin may be waiting for a person to log in.
        if sys.stdout.isatty():
            return command
        # The package would wait for ever, and every request would wait behind it.
        return [sys.executable, "-IS", time_limit.__file__, str(_PLUGIN_SECONDS), *command]

    def _cluster_info(self, credentials: Credentials) -> dict[str, Any]:
        """What a plugin that sets `provideClusterInfo` is told."""
        info = {
            "server": credentials.server,
            "certificate-authority-data": base64.b64encode(credentials.authority).decode(),
            "insecure-skip-tls-verify": credentials.is_insecure,
            "tls-server-name": credentials.server_name,
            "proxy-url": credentials.proxy_url,
            "extensions": self._access.cluster.extensions,
        }
        return {name: value for name, value in info.items() if value}


class AuthProvider(Plugin):
    """It is asked for every request: the package renews the token, in place, when that is due."""

    _FIELD = "auth-provider"

    def _ask(self, credentials: Credentials) -> _Grant:
        provider = self._access.user.auth_provider
        # With no authority named, the package would send the refresh token to anyone.
        system = ssl.get_default_verify_paths()
        provider.setdefault("config", {}).setdefault(
            "idp-certificate-authority", system.cafile or system.openssl_cafile
        )
        config = {
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
            "clusters": [{"name": "only", "cluster": {}}],
            "users": [{"name": "only", "user": {"auth-provider": provider}}],
        }
        loaded = Configuration()
        KubeConfigLoader(config, "only").load_and_set(loaded)
        return _Grant(loaded.auth_settings().get("BearerToken", {}).get("value", "").strip())
