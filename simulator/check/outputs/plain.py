"""Text and JSON."""

import json
from collections.abc import Iterator

from simulator.check.finding import Finding
from simulator.check.report import Report
from simulator.inputs.wording import printable, some_of


def as_text(report: Report) -> str:
    lines = [line for finding in report.findings for line in (*_lines(finding), "")]
    return "\n".join(map(printable, [*lines, report.totals, *report.account]))


def _lines(finding: Finding) -> Iterator[str]:
    heading = (finding.origin, finding.severity, finding.object)
    yield f"{': '.join(filter(None, heading))} [{finding.code}]"
    yield f"  {finding.message}"
    if finding.remedy:
        yield f"  fix: {finding.remedy}"
    if finding.clusters:
        yield f"  in: {some_of(finding.clusters)}"


def as_json(report: Report) -> str:
    files = report.files_passed_over.items()
    document = {
        "findings": [finding.as_data() for finding in report.findings],
        "suppressed": [finding.as_data() for finding in report.suppressed],
        "clusters": report.clusters,
        "judged": report.judged,
        "notJudged": {
            "kinds": report.kinds_passed_over,
            "files": [{"path": path, "reason": reason} for path, reason in files],
        },
        "remarks": report.remarks,
    }
    return json.dumps(document, indent=2)
