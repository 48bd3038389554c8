"""Signs that a pod listens on a port that it doesn't declare, which Kubernetes allows."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from simulator.model.cluster import Cluster
from simulator.model.pods import Pod

_PROBES = ("readinessProbe", "livenessProbe", "startupProbe")
# These tell where a pod connects or what it consumes, and never where it listens.
_UNTELLING = ("ports", "resources", "securityContext", "image", "volumeMounts", *_PROBES)
# A word of an image's name, and the ports on which that program listens unless it is told not to.
_USUAL_PORTS = {
    "nginx": (80,), "httpd": (80,), "apache": (80,), "caddy": (80, 443), "wordpress": (80,),
    "redis": (6379,), "valkey": (6379,), "postgres": (5432,), "postgresql": (5432,),
    "mysql": (3306,), "mariadb": (3306,), "mongo": (27017,), "mongodb": (27017,),
    "memcached": (11211,), "rabbitmq": (4369, 5672, 15672, 15692, 25672), "etcd": (2379, 2380),
    "elasticsearch": (9200, 9300), "zookeeper": (2181, 2888, 3888), "grafana": (3000,),
    "prometheus": (9090,), "tomcat": (8080,), "jenkins": (8080, 50000), "minio": (9000,),
}  # fmt: skip
# Proxies that a control plane tells where to listen. Istio replaces the image `auto` with one.
_PROGRAMMED = {"auto", "envoy", "proxyv2"}
_FOR_MONITORING = re.compile(r"metric|prom|health|pprof|debug|telemetry|monitor")
_INJECTION = re.compile(r"inject|dapr\.io/enabled|sidecar", re.IGNORECASE)


class Listening:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def sign(self, pod: Pod, number: int) -> str:
        """Why the pod may well listen there, or nothing."""
        if number in probed_ports(pod):
            return "a probe uses it"
        # Not `db:5432` or `10.0.0.80`, but `:80`, `0.0.0.0:80` and `--port=80`.
        pattern = re.compile(
            rf"(?:(?<![\w.:])|(?<![\w.}})]):|(?:0\.0\.0\.0|_IP[)}}]):|-p){number}(?![\w.%])"
        )
        if any(map(pattern.search, _texts(list(_settings(pod))))):
            return "its settings mention it"
        for name, data in self._config_maps_of(pod):
            if any(map(pattern.search, _texts(data))):
                return f"its ConfigMap {name} mentions it"
        for image in images(pod):
            program = image.rpartition("/")[2]
            if number in _USUAL_PORTS.get(program, ()):
                return f"{program} usually does"
        return ""

    def doubt(self, pod: Pod, number: int) -> str:
        """Why the input can't show that nothing listens there, or nothing."""
        if pod.host_network:
            return "it shares its node's ports"
        if not images(pod):
            return "the input leaves out how it is configured"
        if any(image.rpartition("/")[2] in _PROGRAMMED for image in images(pod)):
            return "a control plane tells its proxy where to listen"
        metadata = pod.source.get("metadata") if pod.source else None
        if any(map(_INJECTION.search, _keys(metadata))) and number >= 15000:
            return "a sidecar may be added to it"
        declaring = self._images_by_port.get(number, set())
        if image := next((each for each in images(pod) if each in declaring), None):
            return f"another pod of the image {image} declares it"
        return ""

    def _config_maps_of(self, pod: Pod) -> Iterator[tuple[str, Any]]:
        for name in dict.fromkeys(_config_map_names(pod.source.get("spec") if pod.source else {})):
            if source := self._cluster.sources.get(("ConfigMap", f"{pod.namespace}/{name}")):
                yield name, source.get("data")

    @cached_property
    def _images_by_port(self) -> dict[int, set[str]]:
        found = defaultdict(set)
        for workload in self._cluster.workloads.values():
            for port in workload.template.ports:
                found[port.number].update(images(workload.template, port.container))
        return found


def is_for_monitoring(port_name: str) -> bool:
    return bool(_FOR_MONITORING.search(port_name))


def containers(pod: Pod) -> list[dict[str, Any]]:
    """Those that last, as they were written."""
    source = pod.source
    lasting, first = (
        (source and source.get("spec", name)) or [] for name in ("containers", "initContainers")
    )
    sidecars = [each for each in first if each and each.get("restartPolicy") == "Always"]
    return [each for each in (*lasting, *sidecars) if isinstance(each, dict)]


def images(pod: Pod, container: str | None = None) -> list[str]:
    """Without tags and digests."""
    chosen = (each for each in containers(pod) if container in (None, each.get("name")))
    return [re.sub(r"(:[^/]*|@.*)$", "", str(each["image"])) for each in chosen if "image" in each]


def probed_ports(pod: Pod) -> set[int]:
    """Those that kubelet connects to, so that a ready pod must listen on them."""
    by_name = {port.name: port.number for port in pod.ports if port.name}
    probes = (each.get(name) for each in containers(pod) for name in _PROBES)
    actions = (each for probe in probes if isinstance(probe, dict) for each in probe.values())
    ports = (each.get("port") for each in actions if isinstance(each, dict))
    numbers = (by_name.get(port) if isinstance(port, str) else port for port in ports)
    return {number for number in numbers if isinstance(number, int)}


def _settings(pod: Pod) -> Iterator[Any]:
    yield pod.source.get("metadata", "annotations") if pod.source else None
    for container in containers(pod):
        yield [value for name, value in container.items() if name not in _UNTELLING]
        probes = (container.get(name) for name in _PROBES)
        commands = (probe.get("exec") for probe in probes if isinstance(probe, dict))
        # Such a command calls its own pod, whatever the host is called.
        yield [text.replace(":", " ") for text in _texts(list(commands))]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
    elif value is not None:
        yield str(value)


def _keys(metadata: Any) -> Iterator[str]:
    for name in ("labels", "annotations"):
        if isinstance(metadata, dict) and isinstance(metadata.get(name), dict):
            yield from metadata[name]


def _config_map_names(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        for each in value:
            yield from _config_map_names(each)
    elif isinstance(value, dict):
        for name, each in value.items():
            if name.startswith("configMap") and isinstance(each, dict):
                yield str(each.get("name"))
            else:
                yield from _config_map_names(each)
