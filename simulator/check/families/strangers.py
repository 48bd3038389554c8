"""Pods that a Service selects beside those that serve its port."""

from collections.abc import Iterator

from proxy.cluster.objects import Key
from simulator.check.finding import Finding, Severity
from simulator.check.listening import containers, images, probed_ports
from simulator.check.pod_sets import PodSet, ports_text
from simulator.check.scope import Scope, port_text
from simulator.inputs.schema import ServicePort
from simulator.inputs.wording import some_of

_HELM_HOOK = "helm.sh/hook"
# The Service doesn't exist while these run.
_HOOKS_APART = ("pre-install", "post-delete")


def on_port(
    scope: Scope, key: Key, port: ServicePort, pods: PodSet, server: PodSet
) -> Iterator[Finding]:
    declared, target = pods.sample.ports, port.target_port or port.port
    hook = scope.written(pods.identity, "metadata", "annotations", _HELM_HOOK)
    # Pods that are probed on the port listen there, or are never ready.
    if hook in _HOOKS_APART or target in probed_ports(pods.sample) or _may_serve(pods, server):
        return
    offered = f"only {some_of(ports_text(declared), 5)}" if declared else "no ports"
    message = (
        f"besides {server}, it selects {pods}, which declares {offered}, so its pods "
        f"take a share of the connections to port {target}{' while they run' * pods.is_batch}"
    )
    severity = Severity.NOTE if "test" in str(hook) else Severity.WARNING
    if not hook and _is_plainly_another(pods, server):
        severity = scope.certainty_of_port(key, pods, server)
    yield scope.finding(
        "selector-too-broad",
        severity,
        ("Service", key),
        message,
        _narrowing(server, pods),
        at=("spec", "selector"),
        port=port_text(port),
    )


def _may_serve(pods: PodSet, server: PodSet) -> bool:
    """Whether nothing shows that they are less fit than `server`."""
    if server.is_batch or pods.is_batch:
        return server.is_batch
    is_twin = not pods.sample.ports and _program(pods) == _program(server)
    return is_twin or not server.sample.ports


def _is_plainly_another(pods: PodSet, server: PodSet) -> bool:
    own = set(images(pods.sample))
    differs = pods.is_batch or bool(pods.sample.ports) or own.isdisjoint(images(server.sample))
    return differs and bool(own) and not pods.sample.host_network


def _program(pods: PodSet) -> object:
    commands = [(each.get("command"), each.get("args")) for each in containers(pods.sample)]
    return images(pods.sample), commands


def _narrowing(server: PodSet, stranger: PodSet) -> str:
    theirs = stranger.sample.labels
    template = server.workload.template if server.workload else server.sample
    for label, value in template.labels.items():
        if theirs.get(label) != value and "hash" not in label:
            return f"Add {label}={value} to the selector."
    return f"Give {stranger} pod labels of its own."
