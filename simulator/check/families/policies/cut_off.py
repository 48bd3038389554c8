"""Services that policy cuts off from everyone, or from their own load balancer or Ingress."""

import re
from collections.abc import Iterator

from simulator.check.families.policies.guards import Guards, Server
from simulator.check.finding import Finding, Severity
from simulator.inputs.wording import some_of
from simulator.model.pods import Pod
from simulator.policy.model import NAME_LABEL, Block, Direction, Pods, Policy, Rule
from simulator.policy.reading import KIND
from simulator.policy.reasons import Sent, why_dropped
from simulator.reach.chart import workload_of
from simulator.reach.outside import outside_clients
from simulator.reach.targets import Target

_CONTROLLER = re.compile(r"ingress|traefik|contour|kong|gateway|envoy|haproxy-ing|apisix|emissary")
_NAME_KEYS = ("app.kubernetes.io/name", "app", "k8s-app", "istio")
# What else a rule that is meant for a controller may mention.
_CONTROLLER_HINT = re.compile(
    r"nginx|haproxy|istio|caddy|router|proxy|edge|network|kube-system|tunnel|cloudflare|tailscale"
)


def findings(guards: Guards, target: Target) -> Iterator[Finding]:
    for server in guards.servers(target):
        if not server.profile.ingress.policies:
            continue
        if not server.openings:
            yield _closed(guards, target, server)
        elif found := [
            *_from_outside(guards, target, server),
            *_from_routes(guards, target, server),
        ]:
            yield from found
        elif not target.entrances:
            yield from _from_clients(guards, target, server)


def _pods_port(target: Target, server: Server) -> str:
    return f"{server.port}/{target.protocol.name} of {' '.join(workload_of(server.pod))}"


def _peers(rules: list[Rule]) -> str:
    return some_of(dict.fromkeys(str(peer) for rule in rules for peer in rule.peers))


def _closed(guards: Guards, target: Target, server: Server) -> Finding:
    routes = _routes_to(guards, target)
    is_whole = all(s.profile.ingress.policies and not s.openings for s in guards.servers(target))
    message = (
        f"port {target.port_label} {'is' if is_whole else 'has endpoints that are'} "
        "cut off from everyone"
        f"{f', {some_of(routes)} included' if routes else ''}: "
        f"no ingress rule of {server.isolators} allows {_pods_port(target, server)}"
    )
    if idle := _meant_to_open(guards, server):
        message += f"; {KIND} {idle.key} would, but no pod has {idle.selector}"
    severity = guards.certainty(server.profile.ingress.policies, server.pod)
    ports = len(guards.scope.specs[target.key].ports)
    # Where other ports are open, this one may be closed on purpose, as one for metrics often is.
    if server.profile.ingress.rules and not routes and not (target.entrances and ports == 1):
        severity = Severity.WARNING
    remedy = f"Add an ingress rule that allows its clients on port {server.port}."
    return guards.about_service("policy-blocks-service", severity, target, message, remedy)


def _meant_to_open(guards: Guards, server: Server) -> Policy | None:
    """A policy with a rule for the port, whose podSelector selects nothing."""
    namespace = server.pod.namespace
    pod_sets = guards.scope.pod_sets.by_namespace.get(namespace, [])
    for rule in guards.rules(server.on_port):
        policy = guards.policies[rule.policy]
        is_near = rule.direction is Direction.INGRESS and policy.namespace == namespace
        if is_near and not any(policy.selector.matches(each.sample.labels) for each in pod_sets):
            return policy
    return None


def _from_clients(guards: Guards, target: Target, server: Server) -> Iterator[Finding]:
    """Only rules that keep to the Service's own namespace tell who all its clients are."""
    rules = guards.rules(server.openings)
    peers = [peer for rule in rules for peer in rule.peers or [None]]
    if not all(isinstance(peer, Pods) and isinstance(peer.namespaces, str) for peer in peers):
        return
    if guards.scope.suppliers.any_for(target.namespace):
        return
    clients = [pod for pod in guards.samples if guards.profile(pod).taken_by & server.openings]
    strangers = [pod for pod in clients if workload_of(pod) != workload_of(server.pod)]
    start = f"port {target.port_label} is cut off from every pod in the input"
    if not clients and not _takes_a_template(guards, target, rules):
        message = f"{start}: {server.isolators} allows only {_peers(rules)}, and there are none"
        remedy = "Correct the rule's labels, or add a namespaceSelector for another namespace."
    elif strangers and all(reasons := [_refusal(guards, pod, target) for pod in clients]):
        message = f"{start}: {reasons[clients.index(strangers[0])]}"
        remedy = "A connection needs an egress rule for its client too, not only an ingress rule."
    else:
        return
    yield guards.about_service("policy-blocks-service", Severity.WARNING, target, message, remedy)


def _takes_a_template(guards: Guards, target: Target, rules: list[Rule]) -> bool:
    """A client may be scaled to zero, or run only now and then."""
    return any(
        isinstance(peer, Pods) and peer.pods.matches(each.sample.labels)
        for each in guards.scope.pod_sets.by_namespace.get(target.namespace, ())
        for rule in rules
        for peer in rule.peers
    )


def _refusal(guards: Guards, pod: Pod, target: Target) -> str:
    """Empty if any of the pod's connections gets through."""
    refusals = [each.refusal for each in guards.surveyor.judgements(pod, target)]
    if not all(refusals) or (first := next(iter(refusals), None)) is None:
        return ""
    sent = Sent(first.passage.source.address, first.passage.destination.address, target.port)
    return why_dropped(guards.plugin, first, sent)


def _from_outside(guards: Guards, target: Target, server: Server) -> Iterator[Finding]:
    if not target.entrances:
        return
    rules = guards.rules(server.openings)
    entrance = target.entrances[0].kind
    is_balanced = guards.scope.specs[target.key].type == "LoadBalancer"
    start = f"port {target.port_label} is cut off from its "
    start += "load balancer" if is_balanced else entrance
    peers = [peer for rule in rules for peer in rule.peers]
    if not all(rule.peers for rule in rules):
        return
    if any(isinstance(peer, Block) for peer in peers):
        if reason := _dropped_once_masqueraded(guards, target):
            message = (
                f"port {target.port_label} drops some outside clients that it allows: {reason}"
            )
            remedy = "Set externalTrafficPolicy: Local, or allow the nodes' addresses too."
            yield guards.about_service(
                "policy-masquerade", Severity.WARNING, target, message, remedy
            )
        return
    severity = guards.certainty(server.profile.ingress.policies, server.pod)
    # Some load balancers are pods themselves, and a NodePort may be there for a developer.
    has_other_namespaces = any(
        isinstance(p, Pods) and not isinstance(p.namespaces, str) for p in peers
    )
    yield guards.about_service(
        "policy-blocks-outside",
        severity if is_balanced and not has_other_namespaces else Severity.WARNING,
        target,
        f"{start}: {server.isolators} opens {_pods_port(target, server)} only to {_peers(rules)}",
        "Add a rule with no `from`, or one with an ipBlock and set externalTrafficPolicy: Local.",
    )


def _dropped_once_masqueraded(guards: Guards, target: Target) -> str:
    """Empty too if an allowed range may be the nodes' own, since their addresses are made up."""
    surveyor = guards.surveyor
    for client in outside_clients(surveyor.cluster, surveyor.catalog, guards.plugin, target):
        routes = surveyor.routes_from_outside(target, client)
        for leg in (leg for route in routes for leg, _ in route.shares if leg.masquerade):
            refusal = surveyor.judge(leg, target.protocol, None, [client]).refusal
            plain = surveyor.judge(leg._replace(masquerade=None), target.protocol, None, [client])
            if refusal and not plain.refusal and not refusal.caveats:
                return why_dropped(guards.plugin, refusal, Sent(client, leg.address, leg.port))
    return ""


def _routes_to(guards: Guards, target: Target) -> list[str]:
    spec = guards.scope.specs[target.key]
    names = [each.name for each in spec.ports if each.port == target.port]
    routes = (
        " ".join(each.route)
        for each in guards.scope.backends
        if each.service == target.key and each.carries_traffic
        if each.port in (target.port, *names) and each.protocol == target.protocol.name
    )
    return list(dict.fromkeys(routes))


def _from_routes(guards: Guards, target: Target, server: Server) -> Iterator[Finding]:
    if not (routes := _routes_to(guards, target)):
        return
    rules = guards.rules(server.openings)
    controllers = [pod for pod in guards.samples if _is_controller(pod)]
    reasons = [_refusal(guards, pod, target) for pod in controllers]
    if controllers and not all(reasons):
        return
    if not all(rule.peers for rule in rules):
        return
    if any(_may_take_controller(peer) for rule in rules for peer in rule.peers):
        # With a controller in the input, the rule that is meant for it can be judged.
        is_near = [_CONTROLLER.search(str(peer)) for rule in rules for peer in rule.peers]
        if not controllers or not any(is_near):
            return
    opened = f"{server.isolators} opens {_pods_port(target, server)} only to {_peers(rules)}"
    message = f"port {target.port_label} is cut off from {some_of(routes)}: "
    message += reasons[0] if reasons else f"{opened}, and none of those looks like its controller"
    remedy = "Allow the controller's pods, with a namespaceSelector for their namespace."
    yield guards.about_service("policy-blocks-route", Severity.WARNING, target, message, remedy)


def _is_controller(pod: Pod) -> bool:
    names = " ".join(pod.labels.get(key, "") for key in _NAME_KEYS)
    is_listening = bool(pod.ports) and not pod.host_network
    return is_listening and bool(_CONTROLLER.search(names))


def _may_take_controller(peer: Pods | Block) -> bool:
    if isinstance(peer, Block):
        return True
    text = f"{peer.pods} {peer.namespaces}"
    if isinstance(peer.namespaces, str):
        # A Gateway's proxies may run beside it, but other controllers need a namespaceSelector.
        return "gateway" in text
    is_hinted = _CONTROLLER.search(text) or _CONTROLLER_HINT.search(text)
    is_named = any(each.key in (NAME_LABEL, "name") for each in peer.namespaces.requirements)
    return bool(is_hinted) or not (is_named or peer.pods.requirements)
