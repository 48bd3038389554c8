"""Gathers what goes wrong for each frontend, and makes one finding of each cause."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec import Struct

from proxy.cluster.objects import Key
from simulator.check.finding import Finding, Severity
from simulator.doctor.wanted import Spot
from simulator.inputs.wording import counted, some_of


class Cause(NamedTuple):
    code: str
    # It names the rule or setting, and is the same for all that the cause harms.
    what: str
    remedy: str


class Fault(Struct, frozen=True, gc=False):
    cause: Cause
    severity: Severity = Severity.ERROR
    # What it harms, unless that is the whole node.
    service: Key = ""
    spot: Spot | None = None
    # Such as "10.96.0.7:80/TCP from a pod".
    example: str = ""


def lasting(earlier: Iterable[Fault], later: Iterable[Fault]) -> list[Fault]:
    """Those that two looks have both found."""
    seen = {(each.cause.code, each.spot, each.example) for each in earlier}
    return [each for each in later if (each.cause.code, each.spot, each.example) in seen]


def as_findings(faults: Iterable[Fault], node: str) -> list[Finding]:
    by_cause: dict[Cause, list[Fault]] = defaultdict(list)
    for fault in faults:
        by_cause[fault.cause].append(fault)
    return [
        Finding(
            code=cause.code,
            severity=min((each.severity for each in group), key=lambda each: each.rank),
            object=f"Node {node}",
            message=describe(cause, group),
            remedy=cause.remedy,
        )
        for cause, group in by_cause.items()
    ]


def describe(cause: Cause, faults: Collection[Fault]) -> str:
    """With an example for each of a few Services, the worst harmed first."""
    examples: dict[object, str] = {}
    for fault in sorted(faults, key=lambda each: (each.severity.rank, each.service, each.example)):
        if fault.example:
            text = f"{fault.service} ({fault.example})" if fault.service else fault.example
            examples.setdefault(fault.service or fault.example, text)
    if not examples:
        return cause.what
    services = {each.service for each in faults}
    # What harms the whole node may harm any number.
    extent = "" if "" in services else f", for {counted(len(services), 'Service')}"
    return f"{cause.what}{extent}: {some_of(examples.values())}"
