"""Changes that no walk shows: names in DNS, policy, and what `check` finds on one side only."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from proxy.cluster.objects import Key
from simulator.check.backends import backends
from simulator.check.engine import NO_ENDPOINT_CAUSES
from simulator.check.finding import Finding, Severity
from simulator.check.suppression import Annotations
from simulator.diff.extras import changed_extras
from simulator.diff.reach import ReachChange, reach_changes
from simulator.diff.side import Side
from simulator.inputs.wording import some_of
from simulator.model.cluster import Cluster
from simulator.policy.foreign import foreign_objects
from simulator.policy.reading import read_policies
from simulator.reach.outage import Effect, consequences
from simulator.reach.surveyor import Reach

# Simulated pods answer on every port, and these walks pass through no Ingress and no policy.
_UNSEEN_BY_WALKS = (
    "target-port",
    "port-protocol",
    "selector-too-broad",
    "headless-port",
    "route-service",
    "route-port",
    "route-grant",
    "policy-blocks-service",
    "policy-blocks-outside",
    "policy-blocks-route",
    "policy-service-port",
    "policy-cluster-ip",
    "policy-masquerade",
)


class Shift(Struct, frozen=True):
    subject: str
    summary: str
    is_regression: bool
    # Those that a policy connects or cuts off. The summary names only a few.
    clients: Sequence[str] = ()


def shifts(old: Side, new: Side) -> list[Shift]:
    before, after = old.cluster, new.cluster
    return [
        *_of_outage(before, after),
        *_of_names(before, after),
        *_of_findings(old, new),
        *(Shift(*each, is_regression=False) for each in changed_extras(old, new)),
        *map(_of_reach, reach_changes((before, old.settings), (after, new.settings))),
        *_of_invalid_policies(before, after),
        *_of_other_policies(before, after),
    ]


def causes(side: Side) -> dict[Key, str]:
    """Why each Service that lacks endpoints lacks them."""
    return {
        each.service: ": ".join(filter(None, (each.origin, each.object, each.advice)))
        for each in reversed(side.findings)
        if each.code in NO_ENDPOINT_CAUSES
    }


def _of_outage(old: Cluster, new: Cluster) -> Iterator[Shift]:
    known = {(each.effect, each.service, each.port) for each in consequences(old)}
    for each in consequences(new):
        if (each.effect, each.service, each.port) not in known:
            yield Shift(
                f"Service {each.service}", each.summary, each.effect is not Effect.REBALANCED
            )


def _of_reach(change: ReachChange) -> Shift:
    after, who = change.after, some_of(change.clients, 5)
    how = "partly " * (after.reach is Reach.PARTLY)
    summary = f"policy {how}connects {who}"
    if change.is_loss:
        summary = f"policy {how}cuts off {who}: {'; '.join(after.reasons)}"
    summary = "; but ".join([summary, *after.caveats])
    return Shift(change.target, summary, change.is_loss, change.clients)


def _of_invalid_policies(old: Cluster, new: Cluster) -> Iterator[Shift]:
    policies, refusals = read_policies(old)
    valid = {each.key for each in policies}
    for key, refusal in read_policies(new)[1].items():
        if key not in refusals:
            summary = f"the API server would refuse it, so it is left out: {refusal}"
            yield Shift(refusal.source.subject, summary, is_regression=key in valid)


def _of_other_policies(old: Cluster, new: Cluster) -> Iterator[Shift]:
    was, now = (
        {
            f"{each.kind} ({each.group}) {each.key}": [each.value.get(f) for f in ("spec", "specs")]
            for each in foreign_objects(cluster)
        }
        for cluster in (old, new)
    )
    for name in sorted(was.keys() | now.keys()):
        if was.get(name) != now.get(name):
            fate = "is new" if name not in was else "differs" if name in now else "is gone"
            summary = f"it {fate}, and this kind is not evaluated, so its effect is unknown"
            yield Shift(name, summary, is_regression=False)


def _of_names(old: Cluster, new: Cluster) -> Iterator[Shift]:
    was, now = _answers(old), _answers(new)
    for key in sorted(was.keys() | now.keys()):
        first, second = was.get(key, ""), now.get(key, "")
        # A Service with a ClusterIP comes and goes in the walks.
        if first == second or {first, second} == {"", "its ClusterIP"}:
            continue
        if not second:
            summary = "the name no longer resolves"
        else:
            summary = (
                f"the name resolves to {second}{f', and no longer to {first}' if first else ''}"
            )
        yield Shift(f"Service {key}", summary, is_regression=not second)


def _answers(cluster: Cluster) -> dict[Key, str]:
    """What each Service's name resolves to, if it does."""
    ready = {
        each.service_key
        for each in cluster.slices.values()
        if any(endpoint.conditions.ready is not False for endpoint in each.endpoints or ())
    }
    answers = {}
    for key, service in cluster.services.items():
        if service.spec.type == "ExternalName":
            answers[key] = cluster.documents["Service", key]["spec"]["externalName"]
        elif service.spec.cluster_ip != "None":
            answers[key] = "its ClusterIP"
        elif key in ready:
            answers[key] = "its endpoints"
    return answers


def _of_findings(before: Side, after: Side) -> Iterator[Shift]:
    was, now = _findings(before), _findings(after)
    for finding in (each for gist, each in now.items() if gist not in was):
        if finding.code in _UNSEEN_BY_WALKS:
            had_worked = _had_worked(finding, before.cluster, after.cluster, list(was.values()))
            if finding.severity is not Severity.NOTE:
                yield Shift(finding.object, finding.message, had_worked)
            elif had_worked:
                yield Shift(finding.object, finding.message, is_regression=False)
    # Another fault may only hide the old one.
    new = (each for gist, each in now.items() if gist not in was)
    faulty = {each.object for each in new if each.severity is not Severity.NOTE}
    for finding in (each for gist, each in was.items() if gist not in now):
        is_mended = _identity(finding) in after.cluster.sources and finding.object not in faulty
        if finding.code in _UNSEEN_BY_WALKS and is_mended and finding.severity is not Severity.NOTE:
            yield Shift(finding.object, f"no longer so: {finding.message}", is_regression=False)


def _findings(side: Side) -> dict[object, Finding]:
    """By what stays the same when a file is edited. Of the notes, only those on a port count."""
    annotations = Annotations(side.cluster)
    return {
        (each.code, each.object, each.port or each.message, each.severity is Severity.NOTE): each
        for each in side.findings
        if each.severity is not Severity.NOTE or each.code == "target-port"
        if not annotations.cover(each)
    }


def _had_worked(finding: Finding, old: Cluster, new: Cluster, faults: list[Finding]) -> bool:
    """A mistake in something new is no regression, and nor is one on top of another."""
    if not finding.service:
        was, now = (
            {(b.service, b.port) for b in backends(each) if b.route == _identity(finding)}
            for each in (old, new)
        )
        is_edited = any(service in old.services for service, _ in was - now)
        return is_edited or any(old.services.get(s) != new.services.get(s) for s, _ in was)
    service = old.services.get(finding.service)
    ports = [f"{port.port}/{port.protocol}" for port in service.spec.ports] if service else []
    was_broken = any(
        each.service == finding.service and each.port in ("", finding.port)
        for each in faults
        if each.severity is Severity.ERROR
    )
    return finding.port in ports and not was_broken


def _identity(finding: Finding) -> tuple[str, str]:
    kind, _, key = finding.object.partition(" ")
    return kind, key
