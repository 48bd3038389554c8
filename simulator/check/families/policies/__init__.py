"""Mistakes that lie where NetworkPolicies meet Services."""

from collections.abc import Iterator

from simulator.check.families.policies import cut_off, dns, translation
from simulator.check.families.policies.guards import Guards
from simulator.check.families.refusals import about_refusal
from simulator.check.finding import Finding
from simulator.check.scope import Scope
from simulator.policy.plugin import Plugin
from simulator.policy.reading import policy_objects


def findings(scope: Scope) -> Iterator[Finding]:
    if not any(policy_objects(scope.cluster)):
        return
    plugin = Plugin(scope.cluster)
    yield from (about_refusal(scope, each) for each in plugin.refusals.values())
    guards = Guards(scope, plugin)
    for target in guards.targets:
        if target.key in scope.services:
            # The wrong port explains whatever else is cut off.
            mistaken = list(translation.service_port(guards, target))
            yield from mistaken or cut_off.findings(guards, target)
    if scope.is_whole:
        yield from translation.cluster_ips(guards)
        yield from dns.findings(guards)
