"""A real etcd and kube-apiserver, with RBAC, in the sandbox's own namespace."""

import json
import shutil
import tempfile
from pathlib import Path

from e2e import sandbox
from e2e.lab.api import Api, ApiError, key_of
from e2e.lab.namespace import Namespace
from e2e.lab.process import Process

API_ADDRESS = "198.19.255.1"
API_PORT = 6443
ETCD_PORT = 2379
SERVICE_CIDRS = ("10.96.0.0/12", "fd00:10:96::/112")
ADMIN_TOKEN = "admin"
# Both are the user system:kube-proxy, whom the API server binds to system:node-proxier.
PROXY_TOKENS = ("proxy-first", "proxy-second")
# What the API server makes for itself.
BUILT_IN = {("Service", "default/kubernetes"), ("ServiceCIDR", "kubernetes")}
_RESET_KINDS = ("Service", "EndpointSlice", "ServiceCIDR", "Node", "Event")


class ControlPlane:
    """One to a sandbox. No controller runs, so objects stay exactly as they were applied."""

    def __init__(self, unchecked: str = "NamespaceLifecycle,ServiceAccount") -> None:
        """Without those admission plugins, namespaces and service accounts need not exist."""
        sandbox.require()
        self._unchecked = unchecked
        self.host = Namespace.current("control plane")
        self.host.ip([f"address replace {API_ADDRESS}/32 dev lo"])
        self.folder = Path(tempfile.mkdtemp(dir=sandbox.SCRATCH))
        self.certificate = self.folder / "tls.crt"
        self.token_file = self.folder / "proxy.token"
        self.token_file.write_text(PROXY_TOKENS[0])
        self.kubeconfig = self._write_kubeconfig("proxy", {"tokenFile": str(self.token_file)})
        self.admin_kubeconfig = self._write_kubeconfig("admin", {"token": ADMIN_TOKEN})
        self._write_certificate()
        self.accept_tokens(*PROXY_TOKENS)
        self.api = self.new_client()
        self.etcd = Process("etcd", self.host, self._etcd_command())
        self.apiserver = Process("kube-apiserver", self.host, self._apiserver_command())
        self._wait_until_ready()

    def new_client(self) -> Api:
        return Api(API_ADDRESS, API_PORT, self.certificate, ADMIN_TOKEN)

    def accept_tokens(self, *proxy_tokens: str) -> None:
        """Name the tokens that proxies may use, from the API server's next start."""
        lines = [f"{ADMIN_TOKEN},admin,admin,system:masters"]
        lines += [f"{token},system:kube-proxy,kube-proxy" for token in proxy_tokens]
        (self.folder / "tokens.csv").write_text("\n".join(lines) + "\n")

    def stop(self) -> None:
        """Kill the API server. The objects stay."""
        self.apiserver.kill()
        self.api.close()

    def start(self) -> None:
        self.apiserver.start()
        self._wait_until_ready()

    def restart(self) -> None:
        self.stop()
        self.start()

    def reset(self) -> None:
        """Delete what a test applied."""
        if not self.apiserver.running:
            self.start()
        self.delete_objects()

    def delete_objects(self) -> None:
        for kind in _RESET_KINDS:
            for item in self.api.list(kind):
                if (kind, key := key_of(item, kind)) not in BUILT_IN:
                    if item["metadata"].get("finalizers"):
                        self.api.patch(kind, key, {"metadata": {"finalizers": None}})
                    if not item["metadata"].get("deletionTimestamp"):
                        self.api.delete(kind, key)

    def wipe(self) -> None:
        """Start again with an empty store: quicker than `reset` past some thousand objects."""
        self.stop()
        self.etcd.kill()
        shutil.rmtree(self.folder / "etcd")
        self.etcd.start()
        self.start()

    def close(self) -> None:
        self.stop()
        self.etcd.kill()
        self.host.close()
        shutil.rmtree(self.folder)

    def _wait_until_ready(self) -> None:
        self.apiserver.wait_until(self._is_ready, "the API server to be ready", timeout=120)

    def _is_ready(self) -> bool:
        try:
            self.api.request("GET", "/readyz")
            return all(self.api.get(kind, key) for kind, key in BUILT_IN)
        except (OSError, ApiError):
            return False

    def _write_kubeconfig(self, name: str, user: dict[str, str]) -> Path:
        server = f"https://{API_ADDRESS}:{API_PORT}"
        cluster = {"server": server, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": name}}],
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": name, "user": user}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def _write_certificate(self) -> None:
        self.host.run(
            *("openssl", "req", "-x509", "-nodes", "-subj", "/CN=lab"),
            *("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"),
            *("-addext", f"subjectAltName=IP:{API_ADDRESS},IP:127.0.0.1,DNS:api.lab"),
            *("-keyout", self.folder / "tls.key", "-out", self.certificate),
        )

    def _etcd_command(self) -> list[str]:
        return [
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls=http://127.0.0.1:{ETCD_PORT}",
            f"--advertise-client-urls=http://127.0.0.1:{ETCD_PORT}",
            "--listen-peer-urls=http://127.0.0.1:2380",
            "--max-txn-ops=1000",
        ]

    def _apiserver_command(self) -> list[str]:
        key = self.folder / "tls.key"
        return [
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{ETCD_PORT}",
            f"--advertise-address={API_ADDRESS}",
            f"--secure-port={API_PORT}",
            f"--tls-cert-file={self.certificate}",
            f"--tls-private-key-file={key}",
            f"--client-ca-file={self.certificate}",
            f"--token-auth-file={self.folder / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.certificate}",
            f"--service-account-signing-key-file={key}",
            f"--service-cluster-ip-range={','.join(SERVICE_CIDRS)}",
            "--endpoint-reconciler-type=none",
            f"--disable-admission-plugins={self._unchecked}",
            "--enable-priority-and-fairness=false",
            "--allow-privileged",
        ]
