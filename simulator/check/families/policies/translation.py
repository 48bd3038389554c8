"""Rules that name a Service's port or address, which DNAT has replaced before policy looks."""

from collections.abc import Iterator

from simulator.check.families.policies.guards import Guards, Server
from simulator.check.finding import Finding, Severity
from simulator.model.pods import Pod
from simulator.policy.model import Block, Direction, Pods, Ports, Rule, covers
from simulator.policy.reading import KIND
from simulator.reach.chart import workload_of
from simulator.reach.targets import Target


def service_port(guards: Guards, target: Target) -> Iterator[Finding]:
    rulebook = guards.plugin.rulebook
    index = guards.index_of(target)
    name = "" if index is None else guards.scope.specs[target.key].ports[index].name
    spellings = [Ports(target.protocol, target.port, target.port)]
    spellings += [Ports(target.protocol, name=name)] if name else []
    on_service_port = rulebook.on_port(target.protocol, target.port, (name,))
    for server in guards.servers(target):
        leading_here = server.profile.ingress.rules | server.profile.surely_taken_by
        for rule in guards.rules(on_service_port & leading_here & ~server.on_port):
            named = next((each for each in spellings if each in rule.ports), None)
            if named and _is_for(guards, rule, server) and not _has_a_use(guards, rule, named):
                yield from _judged(guards, rule, named, target, server)


def _is_for(guards: Guards, rule: Rule, server: Server) -> bool:
    if rule.direction is Direction.INGRESS:
        return guards.policies[rule.policy] in server.profile.ingress.policies
    # A rule for every pod, or for anywhere, may be meant for servers that the input lacks.
    return any(
        isinstance(peer, Pods)
        and (peer.pods.requirements or isinstance(peer.namespaces, str))
        and peer.pods.matches(server.pod.labels)
        for peer in rule.peers
    )


def _has_a_use(guards: Guards, rule: Rule, named: Ports) -> bool:
    """Whether it leads to some pod that does serve a port of that number or name."""
    bit = guards.plugin.rulebook.bit(rule)
    for pod in guards.samples:
        has_name = named.name and any(each.name == named.name for each in pod.ports)
        if has_name or (workload_of(pod), named.protocol, named.first) in guards.served:
            profile = guards.profile(pod)
            is_ingress = rule.direction is Direction.INGRESS
            if bit & (profile.ingress.rules if is_ingress else profile.taken_by):
                return True
    return False


def _judged(
    guards: Guards, rule: Rule, named: Ports, target: Target, server: Server
) -> Iterator[Finding]:
    """Nothing, if another rule makes up for it."""
    bit = guards.plugin.rulebook.bit(rule)
    is_ingress = rule.direction is Direction.INGRESS
    clients = [
        pod
        for pod in guards.samples
        for profile in [guards.profile(pod)]
        if not pod.host_network and bit & (profile.taken_by if is_ingress else profile.egress.rules)
    ]
    victims = [pod for pod in clients if _is_stopped(guards, pod, rule.direction, server)]
    others = guards.rules(server.openings)
    is_covered = any(not each.peers or {*rule.peers} == {*each.peers} for each in others)
    if not victims and (clients or not is_ingress or is_covered):
        return
    policy = guards.policies[rule.policy]
    # A rule for a whole namespace's pods doesn't show that any of them calls this Service.
    is_aimed = is_ingress or any(isinstance(p, Pods) and p.pods.requirements for p in rule.peers)
    severity = Severity.WARNING
    if is_aimed and (victims or not others):
        severity = guards.certainty([policy], server.pod, policy.namespace)
    message = (
        f"{rule.direction}[{rule.index}] allows {named}, the port of Service "
        f"{target.key}, but policy sees the pods' port, {server.port}"
    )
    yield guards.scope.finding(
        "policy-service-port",
        severity,
        (KIND, rule.policy),
        guards.qualified(message, target, policy.namespace),
        f"Change the port to {server.port}.",
        at=(*rule.field, "ports", rule.ports.index(named), "port"),
        service=target.key,
        port=target.port_label,
    )


def _is_stopped(guards: Guards, client: Pod, direction: Direction, server: Server) -> bool:
    profile = guards.profile(client)
    if direction is Direction.INGRESS:
        candidates, peer = server.openings, profile
    else:
        candidates, peer = profile.egress.rules & server.on_port, server.profile
    return not candidates & peer.taken_by and not any(candidates & bits for _, bits in peer.doubts)


def cluster_ips(guards: Guards) -> Iterator[Finding]:
    ranges = guards.surveyor.catalog.service_ranges
    for policy in guards.plugin.policies:
        for rule in policy.rules.get(Direction.EGRESS, ()):
            blocks = [each for each in rule.peers if isinstance(each, Block)]
            inside = [each for each in blocks if any(covers(cidr, each.cidr) for cidr in ranges)]
            if inside and len(inside) == len(rule.peers):
                yield guards.scope.finding(
                    "policy-cluster-ip",
                    Severity.WARNING,
                    (KIND, policy.key),
                    f"egress[{rule.index}] allows {inside[0]}, which holds only ClusterIPs, but "
                    "policy sees the endpoint's address",
                    "Select the Service's pods, or give the addresses of its endpoints.",
                    at=(*rule.field, "to", 0),
                )
