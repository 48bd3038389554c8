"""Stands in for every node's kubelet and network plugin."""

import threading
from contextlib import suppress
from typing import NamedTuple

from e2e.conformance.pods import RunningPod
from e2e.lab.api import Api, ApiError, key_of
from e2e.lab.network import Network
from proxy.net import format_address
from simulator.model.cluster import Document, Pod

_HOST_PORT = """
table ip host-port-{hostPort} {{
    chain arriving {{
        type nat hook prerouting priority dstnat
        fib daddr type local tcp dport {hostPort} dnat to {address}:{containerPort}
    }}
}}
"""


class _Known(NamedTuple):
    document: Document
    running: RunningPod
    reported: Document


class Kubelet:
    def __init__(self, api: Api, network: Network) -> None:
        self._api = api
        self._network = network
        self._pods: dict[str, _Known] = {}
        self._started = 0
        self._lock = threading.Lock()

    def take(self, event: str, pod: Document) -> None:
        uid, is_leaving = pod["metadata"]["uid"], "deletionTimestamp" in pod["metadata"]
        with self._lock:
            known = self._pods.get(uid)
            if event == "DELETED":
                self._stop(uid)
            elif is_leaving and not (known and known.running.lingers):
                self._stop(uid)
                self._confirm_deletion(pod)
            elif not known and pod["spec"].get("nodeName"):
                self._report(pod, self._start(pod))

    def report_changes(self) -> None:
        with self._lock:
            for pod, running, _ in list(self._pods.values()):
                self._report(pod, running)

    def _start(self, pod: Document) -> RunningPod:
        node = self._network.facts[pod["spec"]["nodeName"]]
        self._started += 1
        is_on_host = bool(pod["spec"].get("hostNetwork"))
        # No address is used twice, and the first is the gateway's.
        own = [
            (int.from_bytes(cidr.first) + 1 + self._started).to_bytes(len(cidr.first))
            for cidr in node.pod_cidrs
        ]
        addresses = tuple(node.ips if is_on_host else own)
        host = self._network.add_pod(Pod(key_of(pod), node.name, addresses, is_on_host))
        ports = [port for each in pod["spec"]["containers"] for port in each.get("ports", ())]
        for port in ports:
            if "hostPort" in port and not is_on_host:
                rules = _HOST_PORT.format(address=format_address(addresses[0]), **port)
                self._network.nodes[node.name].run("nft", "-f", "-", stdin=rules)
        return RunningPod(pod, host, list(map(format_address, addresses)))

    def _report(self, pod: Document, running: RunningPod) -> None:
        uid, node = pod["metadata"]["uid"], self._network.facts[pod["spec"]["nodeName"]]
        status = running.status(format_address(node.ips[0]))
        if uid not in self._pods or self._pods[uid].reported != status:
            self._pods[uid] = _Known(pod, running, status)
            with suppress(ApiError):  # it has been deleted meanwhile
                self._api.patch("Pod", key_of(pod), {"metadata": {"uid": uid}, "status": status})

    def _stop(self, uid: str) -> None:
        if known := self._pods.pop(uid, None):
            known.running.stop()
            if not known.document["spec"].get("hostNetwork"):
                known.running.host.ip(["link delete eth0"])

    def _confirm_deletion(self, pod: Document) -> None:
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        with suppress(ApiError):
            self._api.delete("Pod", key_of(pod), options)
