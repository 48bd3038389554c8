"""Puts this proxy on the cluster: from `deploy/`, or in kubeadm's own DaemonSet."""

import json
from typing import Any, NamedTuple

import yaml

from e2e.kind import manifests
from e2e.kind.api import Api, wait_for
from e2e.kind.cluster import POD_CIDR, Cluster
from simulator.model.cluster import Document

NAMESPACE = "kube-system"
_API_PORT = 6443
_SIGNS_OF_MODES = """
nft list table ip kube-proxy > /dev/null 2>&1 && echo nftables
iptables -t nat -S | grep -q KUBE-SVC- && echo iptables
test -e /sys/class/net/kube-ipvs0 && echo ipvs
true
"""


class Proxies(NamedTuple):
    cluster: Cluster
    api: Api
    daemon_set: str
    mode: str
    config: str

    def pods(self) -> list[Any]:
        pods = self.api.pods(NAMESPACE)
        return [each for each in pods if each.spec.service_account_name == self.daemon_set]

    def restart(self) -> None:
        self.api.restart(NAMESPACE, self.daemon_set)
        self.wait_until_serving()

    def wait_until_serving(self) -> None:
        """Until every node has this mode's rules, and no other's that could answer for them."""
        self.api.wait_for_rollout(NAMESPACE, self.daemon_set)
        pods = self.pods()
        wait_for(lambda: all("rules are in place" in self.api.log(x) for x in pods), "a first sync")
        wait_for_mode(self.cluster, self.mode)


def wait_for_mode(cluster: Cluster, mode: str) -> None:
    nodes = cluster.nodes()
    wait_for(
        lambda: all(x.run("sh", "-c", _SIGNS_OF_MODES).split() == [mode] for x in nodes),
        f"the nodes to hold only the rules of {mode} mode",
    )


def deploy(cluster: Cluster, api: Api, image: str, mode: str) -> Proxies:
    documents = manifests.render(mode, image, cluster.nodes()[0].address, _API_PORT)
    # The pause between nodes would only make a rollout longer and gentler.
    del manifests.only("DaemonSet", documents)["spec"]["minReadySeconds"]
    return _install(cluster, api, documents, mode)


def deploy_in_kubeadms_daemon_set(cluster: Cluster, api: Api, image: str) -> Proxies:
    """What `kubectl set image` leaves, in a cluster that has kubeadm's defaults."""
    return _install(cluster, api, _kubeadms_documents(cluster, image), "iptables")


def deploy_upstream(cluster: Cluster, api: Api, image: str | None) -> None:
    """By default in the image that kubeadm names, which kind's nodes hold."""
    _apply(cluster, _kubeadms_documents(cluster, image))
    api.wait_for_rollout(NAMESPACE, "kube-proxy")
    wait_for_mode(cluster, "iptables")


def _kubeadms_documents(cluster: Cluster, image: str | None) -> list[Document]:
    phase = ("init", "phase", "addon", "kube-proxy", "--print-manifest")
    first = cluster.nodes()[0]
    options = (f"--pod-network-cidr={POD_CIDR}", f"--apiserver-advertise-address={first.address}")
    version = first.run("cat", "/kind/version").strip()
    text = first.run("kubeadm", *phase, *options, f"--kubernetes-version={version}")
    # That limit is the whole machine's, which the nodes share.
    text = text.replace("maxPerCore: null", "maxPerCore: 0")
    documents = [each for each in yaml.safe_load_all(text) if each]
    [container] = manifests.only("DaemonSet", documents)["spec"]["template"]["spec"]["containers"]
    container["image"] = image or container["image"]
    return documents


def _install(cluster: Cluster, api: Api, documents: list[Document], mode: str) -> Proxies:
    proxies = Proxies(
        cluster, api, _apply(cluster, documents), mode, manifests.config_of(documents)
    )
    proxies.wait_until_serving()
    return proxies


def _apply(cluster: Cluster, documents: list[Document]) -> str:
    """Gives the name of their DaemonSet, which replaces any other."""
    name: str = manifests.only("DaemonSet", documents)["metadata"]["name"]
    others = f"--field-selector=metadata.name!={name}"
    cluster.kubectl("delete", "daemonsets", f"-n={NAMESPACE}", others, "--cascade=foreground")
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": documents})
    # To validate, kubectl would fetch the schema, and give up before an emulated server made it.
    options = ("--server-side", "--force-conflicts", "--validate=false")
    cluster.kubectl("apply", *options, "--filename=-", given=listed)
    return name
