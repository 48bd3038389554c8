"""What the API server would refuse, and what could not be read."""

import re
from collections.abc import Iterator

from simulator.check.finding import Finding, Severity
from simulator.check.scope import Scope
from simulator.model.sourced import Refusal

# A value that Flux, envsubst, a script or the reader fills in before the file is applied.
_PLACEHOLDER = re.compile(r"\$[{(A-Za-z_]|\{\{|<[\w .-]+>|__[A-Z_]+__|%[A-Z_]+%|\b[A-Z]+_[A-Z_]+\b")


def findings(scope: Scope) -> Iterator[Finding]:
    return (about_refusal(scope, refusal) for refusal in scope.cluster.refused)


def about_refusal(scope: Scope, refusal: Refusal) -> Finding:
    place, subject = refusal.place, refusal.source.subject
    code, severity, remedy = _judged(scope, refusal)
    return Finding(
        code=code,
        severity=severity,
        object=subject,
        message=": ".join(filter(None, (refusal.field_name, refusal.reason))),
        remedy=remedy,
        file=place.file,
        line=place.line,
        service=subject.removeprefix("Service ") if subject.startswith("Service ") else "",
    )


def _judged(scope: Scope, refusal: Refusal) -> tuple[str, Severity, str]:
    source = refusal.source
    if refusal.code == "clash":
        kind, _, key = source.subject.partition(" ")
        rivals = [("Service", each) for each in re.findall(r"Service (\S+/[\w-]+)", refusal.reason)]
        remedy = "Choose another, or leave it out and let Kubernetes choose."
        return "allocation-clash", scope.certainty((kind, key), *rivals), remedy
    if refusal.code == "unreadable" or not source.subject:
        return "not-read", Severity.WARNING, "Mend it, or leave it out with --exclude."
    if _PLACEHOLDER.search(f"{source.get(*refusal.field)} {refusal.reason}"):
        return "not-read", Severity.WARNING, "Fill in its placeholders first, or use --exclude."
    return "invalid-object", Severity.ERROR, ""
