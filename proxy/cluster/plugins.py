"""Credentials from exec plugins, auth providers and merged kubeconfigs, through `kubernetes`."""

import sys
import threading
from pathlib import Path
from typing import Any

from kubernetes.client import Configuration
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from proxy.cluster import time_limit
from proxy.cluster.credentials import Credentials, CredentialsError

_PLUGIN_SECONDS = 60


class PluginCredentials:
    """Runs a plugin again when its token expires or is refused."""

    def __init__(self, kubeconfig: str, master: str, context: str) -> None:
        self._kubeconfig = kubeconfig
        self._master = master
        self._context = context
        self._loaded: Any = None
        self._lock = threading.Lock()

    def current(self) -> Credentials:
        with self._lock:
            try:
                loaded = self._loaded or self._load()
                credentials = self._translate(loaded)
            except Exception as error:  # The package lets through whatever its parts raise.
                raise CredentialsError(f"{self._kubeconfig}: {error}") from error
            # When a plugin fails, the package logs why and carries on with no identity.
            has_identity = credentials.authorization or credentials.certificate
            self._loaded = loaded if has_identity else None
            return credentials

    def forget(self) -> None:
        with self._lock:
            self._loaded = None

    def _load(self) -> Any:
        config = KubeConfigMerger(self._kubeconfig).config
        if config is None:
            raise FileNotFoundError("no such file")
        # On a terminal, a plugin may be waiting for a person to log in.
        if not sys.stdout.isatty():
            for entry in config.value["users"]:
                _limit_time((entry.value.get("user") or {}).get("exec") or {})
        loaded = Configuration()
        loaded.proxy = None
        KubeConfigLoader(config, self._context or None, config_base_path=None).load_and_set(loaded)
        return loaded

    def _translate(self, loaded: Any) -> Credentials:
        return Credentials(
            server=self._master or loaded.host,
            authority=_read(loaded.ssl_ca_cert),
            is_insecure=not loaded.verify_ssl,
            server_name=loaded.tls_server_name or "",
            proxy_url=loaded.proxy or "",
            certificate=_read(loaded.cert_file),
            key=_read(loaded.key_file),
            authorization=loaded.auth_settings().get("BearerToken", {}).get("value", "").strip(),
        )


def _limit_time(plugin: dict[str, Any]) -> None:
    """The package would wait for a plugin for ever, and every request would wait behind it."""
    if "command" in plugin:
        command = [plugin["command"], *(plugin.get("args") or ())]
        plugin["command"] = sys.executable
        plugin["args"] = ["-IS", time_limit.__file__, str(_PLUGIN_SECONDS), *command]


def _read(path: str | None) -> bytes:
    return Path(path).read_bytes() if path else b""
