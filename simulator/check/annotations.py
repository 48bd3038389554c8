"""Mistakes in this proxy's annotations, in the words that `check` and `doctor` share."""

from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from proxy.cluster.objects import Service
from proxy.plan.annotations import read_extras
from proxy.plan.capabilities import Extra
from proxy.plan.problems import INVALID_ANNOTATION, UNSUPPORTED, Problem
from simulator.check.finding import Severity
from simulator.check.likeness import is_slip
from simulator.inputs.kinds import OWN_ANNOTATION_PREFIX
from simulator.inputs.wording import nearest, quoted, some_of

IGNORED, IDLE_PATTERN = "annotation-ignored", "split-pattern"

_EXTRAS_BY_FIELD = {each.field: each for each in Extra}
_PREFIX = OWN_ANNOTATION_PREFIX.removesuffix("/")
_NAMES = [each.removeprefix(OWN_ANNOTATION_PREFIX) for each in Extra]


class Mistake(NamedTuple):
    code: str
    severity: Severity
    annotation: str
    message: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.annotation}: {self.message}"


def unhonoured(problems: Iterable[Problem], mode: str) -> Iterator[Mistake]:
    """Those of a plan's problems that are about annotations."""
    for problem in problems:
        if extra := _EXTRAS_BY_FIELD.get(problem.field):
            severity, message, remedy = Severity.WARNING, problem.message, "Use another address."
            if problem.event == INVALID_ANNOTATION:
                severity, remedy = Severity.ERROR, "Correct it, or remove it."
            elif problem.event == UNSUPPORTED:
                message = f"nodes in {mode} mode can't honour it, and work as if it were absent"
                remedy = "Use nftables mode on the nodes that its clients use, or remove it."
            yield Mistake(IGNORED, severity, extra, message, remedy)


def misspelt(names: Iterable[str]) -> Iterator[Mistake]:
    """Under a prefix that is only like ours, a name must be like one of ours too."""
    for name in names:
        prefix, _, rest = name.lower().rpartition("/")
        is_like_ours = is_slip(prefix, _PREFIX) or prefix in ("kube-proxy", "kube-proxy-sim")
        if (prefix == _PREFIX or is_like_ours) and name not in list(Extra):
            if meant := nearest(rest, _NAMES):
                remedy = f"Did you mean {OWN_ANNOTATION_PREFIX}{meant}?"
            elif prefix == _PREFIX:
                remedy = f"Under that prefix, the proxy knows {', '.join(_NAMES)}."
            else:
                continue
            message = "the proxy has no such annotation"
            yield Mistake(IGNORED, Severity.WARNING, name, message, remedy)


def idle_patterns(service: Service, pods: Collection[str]) -> Iterator[tuple[Mistake, bool]]:
    """Each of a split's patterns that takes none of `pods`, and whether it matches none at all."""
    split = read_extras(service, frozenset([Extra.SPLIT]), []).split
    patterns = [pattern for pattern, _ in split]
    takers = {pod: next((p for p in patterns if fnmatchcase(pod, p)), "") for pod in pods}
    # A last `*` is there for pods that may come.
    for pattern in patterns[: -1 if patterns[-1:] == ["*"] else None] if pods else ():
        matched = sorted(pod for pod in pods if fnmatchcase(pod, pattern))
        if not matched:
            names = some_of(sorted(filter(None, pods)))
            among = f"among {names}" if names else "since no endpoint has a targetRef"
            message = f"the pattern {quoted(pattern)} matches no pod {among}"
            remedy = "A pattern must match a pod's whole name, as web-* does."
        elif pattern not in takers.values():
            message = (
                f"the pattern {quoted(pattern)} gets no pod, since the first match wins, and "
                f"{quoted(takers[matched[0]])} takes {matched[0]}"
            )
            remedy = "Put the narrower pattern first."
        else:
            continue
        yield Mistake(IDLE_PATTERN, Severity.WARNING, Extra.SPLIT, message, remedy), not matched
