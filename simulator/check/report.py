"""What a run found, and what it did not look at."""

from collections import Counter

from msgspec import Struct

from simulator.check.finding import Finding, Severity
from simulator.inputs.wording import counted, some_of

_SHOWN = 8


class Report(Struct, kw_only=True):
    # The command, as outputs name it.
    tool: str = "kube-proxy-sim check"
    # The worst first.
    findings: list[Finding] = []
    suppressed: list[Finding] = []
    # The least severity that fails the run, if any does.
    fail_on: Severity | None = Severity.ERROR
    # How many objects of each kind.
    judged: dict[str, int] = {}
    kinds_passed_over: dict[str, int] = {}
    # Each path, with the reason.
    files_passed_over: dict[str, str] = {}
    clusters: list[str] = []
    # Sentences on how it was judged, and on what had to be guessed.
    remarks: list[str] = []

    def fails(self, finding: Finding) -> bool:
        return self.fail_on is not None and finding.severity.reaches(self.fail_on)

    @property
    def exit_status(self) -> int:
        return int(any(map(self.fails, self.findings)))

    @property
    def totals(self) -> str:
        counts = Counter(finding.severity for finding in self.findings)
        totals = ", ".join(counted(counts[severity], severity) for severity in Severity)
        return f"{totals}, {len(self.suppressed):,} suppressed" if self.suppressed else totals

    @property
    def account(self) -> list[str]:
        """Sentences on what was judged and what was not, so that silence can be weighed."""
        among = f", in {len(self.clusters):,} separate clusters" if self.clusters[1:] else ""
        lines = [f"Judged: {_tally(self.judged) or 'nothing'}{among}."]
        if self.kinds_passed_over:
            lines.append(f"Kinds not judged: {_tally(self.kinds_passed_over)}.")
        by_reason: dict[str, list[str]] = {}
        for path, reason in self.files_passed_over.items():
            by_reason.setdefault(reason, []).append(path)
        groups = sorted(by_reason.items(), key=lambda group: -len(group[1]))
        lines += [f"Not read: {some_of(paths)} ({reason})." for reason, paths in groups[:_SHOWN]]
        if rest := sum(len(paths) for _, paths in groups[_SHOWN:]):
            lines.append(f"Not read: {rest:,} more, which --output json lists.")
        return lines + self.remarks


def _tally(kinds: dict[str, int]) -> str:
    return some_of([f"{kind} ({count:,})" for kind, count in Counter(kinds).most_common()], _SHOWN)
