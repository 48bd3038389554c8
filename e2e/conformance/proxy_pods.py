"""Shows each proxy as a pod, since a spec restarts a proxy by deleting its pod."""

import re
from collections.abc import Mapping

from e2e.lab.api import Api, key_of
from e2e.lab.process import Process
from simulator.model.cluster import Document

_SYNCS = re.compile(r"^kubeproxy_sync_proxy_rules_duration_seconds_count\S* (\S+)", re.MULTILINE)


class ProxyPods:
    def __init__(self, api: Api, proxies: Mapping[str, Process]) -> None:
        self._api = api
        self._proxies = {f"kube-system/kube-proxy-{node}": each for node, each in proxies.items()}
        api.apply(*map(_pod, self._proxies))

    def take(self, event: str, pod: Document) -> None:
        if event == "DELETED" and (proxy := self._proxies.get(key_of(pod))):
            proxy.restart()
            # Or the spec would only try the rules that the old process left.
            proxy.wait_until(lambda: _has_synced(proxy), "the first sync")
            self._api.apply(_pod(key_of(pod)))


def _has_synced(proxy: Process) -> bool:
    metrics = proxy.host.run("curl", "-qs", "127.0.0.1:10249/metrics", check=False).stdout
    syncs = _SYNCS.findall(metrics)
    return bool(syncs) and all(map(float, syncs))


def _pod(key: str) -> Document:
    namespace, name = key.split("/")
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name, "labels": {"k8s-app": "kube-proxy"}},
        # It is never given a node, so nothing else runs for it.
        "spec": {"schedulerName": "nobody", "containers": [{"name": name, "image": name}]},
    }
