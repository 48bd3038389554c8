"""A kind cluster with no proxy, and a pod network that only routes."""

import json
import os
from itertools import product
from pathlib import Path
from typing import NamedTuple

from e2e.kind.commands import run

CONFIG = Path(__file__).with_name("cluster.yaml")
POD_CIDR = "10.244.0.0/16"
NETWORK = "kind"
_SET_UP_NETWORK = """
# A rejection is an ICMP error. Under the kernel's rate limit, one could pass for a drop.
echo 0 > /proc/sys/net/ipv4/icmp_ratemask
mkdir -p /etc/cni/net.d
cat > /etc/cni/net.d/10-ptp.conflist
"""


class Node(NamedTuple):
    """Its name is also its container's."""

    name: str
    address: str
    pod_cidr: str

    def run(self, *command: str, given: str = "") -> str:
        return run("docker", "exec", "--interactive", self.name, *command, given=given)


class Cluster:
    def __init__(self, name: str, kubeconfig: Path) -> None:
        """The user's own kubeconfig is never read or changed."""
        self.name = name
        self.kubeconfig = kubeconfig

    def create(self) -> None:
        config = os.environ.get("KIND_CONFIG", CONFIG)
        # --retain leaves the nodes of a failed start, for their logs.
        options = ("--retain", f"--config={config}", f"--kubeconfig={self.kubeconfig}")
        self._kind("create", "cluster", *options)
        # By name, since a node may register itself after kind has finished.
        nodes = [f"node/{name}" for name in self._kind("get", "nodes").split()]
        for node, condition in product(nodes, ("create", "jsonpath={.spec.podCIDR}")):
            self.kubectl("wait", node, f"--for={condition}", "--timeout=10m")

    def delete(self) -> None:
        self._kind("delete", "cluster", f"--kubeconfig={self.kubeconfig}")

    def export_logs(self, folder: Path) -> None:
        self._kind("export", "logs", str(folder))

    def load(self, archive: Path) -> None:
        # `kind load docker-image` would need crictl on the nodes.
        self._kind("load", "image-archive", str(archive))

    def kubectl(self, *arguments: str, given: str = "") -> str:
        return run("kubectl", f"--kubeconfig={self.kubeconfig}", *arguments, given=given)

    def nodes(self) -> list[Node]:
        """The control plane first."""
        items = json.loads(self.kubectl("get", "nodes", "--output=json"))["items"]
        return sorted(
            Node(
                each["metadata"]["name"],
                each["status"]["addresses"][0]["address"],
                each["spec"]["podCIDR"],
            )
            for each in items
        )

    def connect_pods(self) -> None:
        nodes = self.nodes()
        for node in nodes:
            routes = (f"route replace {x.pod_cidr} via {x.address}\n" for x in nodes if x != node)
            node.run("ip", "-batch", "-", given="".join(routes))
            node.run("sh", "-ec", _SET_UP_NETWORK, given=_cni_config(node))

    def _kind(self, *arguments: str) -> str:
        return run("kind", *arguments, f"--name={self.name}")


def _cni_config(node: Node) -> str:
    ipam = {"type": "host-local", "subnet": node.pod_cidr, "routes": [{"dst": "0.0.0.0/0"}]}
    plugins = [{"type": "ptp", "ipam": ipam}]
    return json.dumps({"cniVersion": "0.3.1", "name": "pods", "plugins": plugins})
