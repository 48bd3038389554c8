"""What the API server would refuse, and what could not be read."""

import re
from collections.abc import Iterator

from simulator.check.finding import Finding, Severity
from simulator.check.scope import Scope
from simulator.model.sourced import Refusal

# A value that Flux, envsubst, a script or the reader fills in before the file is applied.
_SUBSTITUTION = re.compile(r"\$[{(A-Za-z_]|\{\{|<[\w .-]+>|__[A-Z_]+__|%[A-Z_]+%|@\w+@")
_PLACEHOLDER = re.compile(rf"{_SUBSTITUTION.pattern}|\b[A-Z]+_[A-Z_]+\b|REPLACE|CHANGEME")
# Nobody means a word in capitals as one of these, although `protocol: HTTP` is a real mistake.
_NAMES = {("metadata", "name"), ("metadata", "namespace")}
_NUMBERS = {"port", "containerPort", "nodePort", "hostPort", "replicas"}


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
    if _is_a_broken_manifest(refusal):
        return "invalid-object", Severity.ERROR, "Mend it, or leave it out with --exclude."
    if refusal.code == "unreadable" or not source.subject:
        return "not-read", Severity.WARNING, "Mend it, or leave it out with --exclude."
    if _is_about_a_placeholder(refusal):
        return "not-read", Severity.WARNING, "Fill in its placeholders first, or use --exclude."
    if refusal.field == ("spec", "template") and not source.get("spec", "selector"):
        return "not-read", Severity.WARNING, "If it is a patch, leave it out with --exclude."
    return "invalid-object", Severity.ERROR, ""


def _is_a_broken_manifest(refusal: Refusal) -> bool:
    """One that is not far enough from right to be anything else."""
    if refusal.code == "unreadable":
        is_malformed = refusal.reason.startswith("not valid")
        return is_malformed and not _SUBSTITUTION.search(refusal.source.text)
    is_misspelt = not refusal.source.subject and refusal.field in (("kind",), ("apiVersion",))
    return is_misspelt and not _is_about_a_placeholder(refusal)


def _is_about_a_placeholder(refusal: Refusal) -> bool:
    value, field = str(refusal.source.get(*refusal.field)), refusal.field
    is_name_or_number = field in _NAMES or _NUMBERS.intersection(field[-1:])
    if is_name_or_number and re.search(r"\b[A-Z]{4,}\b", value):
        return True
    return bool(_PLACEHOLDER.search(f"{value} {refusal.reason}"))
