"""SARIF 2.1.0, for code scanning."""

import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

import proxy
from simulator.check.codes import ALL_CODES
from simulator.check.finding import Finding
from simulator.check.report import Report
from simulator.inputs.wording import printable, some_of

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"


def as_sarif(report: Report) -> str:
    codes = sorted({finding.code for finding in report.findings})
    rules = [{"id": code, "shortDescription": {"text": ALL_CODES[code]}} for code in codes]
    account = [{"level": "note", "message": _message(line)} for line in report.account]
    run = {
        "tool": {"driver": {"name": report.tool, "version": proxy.__version__, "rules": rules}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": account}],
        "results": [_result(finding) for finding in report.findings],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2)


def _result(finding: Finding) -> dict[str, Any]:
    location: dict[str, Any] = {"logicalLocations": [{"name": printable(finding.object)}]}
    if finding.file:
        region = {"region": {"startLine": finding.line}} if finding.line else {}
        location["physicalLocation"] = {"artifactLocation": {"uri": _uri(finding.file)}, **region}
    among = f" (in {some_of(finding.clusters)})" if finding.clusters else ""
    return {
        "ruleId": finding.code,
        "level": finding.severity.value,
        "message": _message(f"{finding.object}{among}: {finding.advice}"),
        "locations": [location],
    }


def _message(text: str) -> dict[str, str]:
    """SARIF reads square brackets as a link, and braces as a placeholder."""
    escaped = re.sub(r"[\\\[\]]", r"\\\g<0>", printable(text))
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", escaped)}


def _uri(file: str) -> str:
    """Relative to the working folder where it can be, since that is the repository's root."""
    path = Path(file)
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return path.as_uri() if path.is_absolute() else quote(path.as_posix(), errors="replace")
