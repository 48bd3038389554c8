"""Annotations that this node's proxy ignores, or that don't do what they seem to."""

from collections.abc import Collection, Iterator, Mapping

from proxy.cluster.objects import Key
from simulator.check.annotations import IDLE_PATTERN, IGNORED, idle_patterns, misspelt, unhonoured
from simulator.check.finding import Severity
from simulator.doctor.faults import Cause, Fault
from simulator.doctor.wanted import Wanted

_REMEDY = "Mend the Services. `kube-proxy-sim check` tells how."
_IGNORED = Cause(IGNORED, "the proxy ignores annotations", _REMEDY)
_IDLE = Cause(IDLE_PATTERN, "a split gives a share to no pod", _REMEDY)


def faults_of_annotations(wanted: Wanted, names: Mapping[Key, Collection[str]]) -> Iterator[Fault]:
    """`names` are those of all of each Service's annotations. None is the node's own fault."""
    for key, service in wanted.services.items():
        problems = wanted.problems(key)
        for each in (*misspelt(names.get(key, ())), *unhonoured(problems, wanted.settings.mode)):
            yield Fault(_IGNORED, Severity.WARNING, key, example=str(each))
        if service.metadata.annotations.split:
            pods = {(e.target_ref and e.target_ref.name) or "" for _, e in wanted.listed(key)}
            for each, is_unmatched in idle_patterns(service, pods):
                # Between releases, a canary has no pods.
                severity = Severity.NOTE if is_unmatched else Severity.WARNING
                yield Fault(_IDLE, severity, key, example=each.message)
