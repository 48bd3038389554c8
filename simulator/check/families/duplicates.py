"""Objects that one file defines in two ways, as when a copy has kept its original's name."""

from collections.abc import Iterator

from simulator.check.finding import Finding, Severity
from simulator.check.scope import Scope


def findings(scope: Scope) -> Iterator[Finding]:
    for earlier, later in scope.cluster.replaced:
        # Other files are alternatives, and a change may follow an export.
        if earlier.origin != later.origin or earlier.was_applied:
            continue
        kind, _, key = later.subject.partition(" ")
        place = later.locate("metadata", "name")
        yield Finding(
            code="duplicate-object",
            severity=Severity.WARNING,
            object=later.subject,
            message=f"it replaces the one at {earlier.locate('metadata', 'name')}, which is lost",
            remedy="Rename or remove one of the two.",
            file=place.file,
            line=place.line,
            service=key if kind == "Service" else "",
        )
