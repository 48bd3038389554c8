"""Suites as text, JSON and JUnit XML."""

import json
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement

from msgspec import to_builtins

from simulator.check.finding import Finding, Severity
from simulator.check.outputs.junit import junit_text
from simulator.inputs.wording import counted, printable
from simulator.verify.report import Suite

_FAILURES_SHOWN_PER_SUBJECT = 5
_GUESSES_SHOWN = 8


def as_text(suites: Sequence[Suite]) -> str:
    lines = [line for suite in suites for line in _lines(suite)]
    checks = counted(sum(suite.checks for suite in suites), "check")
    failures = counted(sum(len(suite.failures) for suite in suites), "failure")
    warnings = counted(sum(len(suite.warnings) for suite in suites), "warning")
    return "\n".join(map(printable, [*lines, f"{checks}, {failures}, {warnings}"]))


def as_json(suites: Sequence[Suite]) -> str:
    entries = [
        {
            "name": suite.name,
            "mode": suite.mode,
            "checks": suite.checks,
            "walked": suite.checks - suite.inferred,
            "inferred": suite.inferred,
            "suspect": suite.suspect,
            "failures": [{"subject": name, **to_builtins(each)} for name, each in suite.failures],
            "warnings": [_entry(finding) for finding in suite.warnings],
            "guesses": suite.guesses,
        }
        for suite in suites
    ]
    return json.dumps({"suites": entries}, indent=2)


def as_junit(suites: Sequence[Suite], *, warnings_fail: bool = False) -> str:
    root = Element("testsuites", name="kube-proxy-sim verify")
    for suite in suites:
        name = printable(f"{suite.name} ({suite.mode})")
        element = SubElement(root, "testsuite", name=name)
        for subject, entry in suite.subjects.items():
            case = SubElement(element, "testcase", classname=name, name=printable(subject))
            if entry.failures:
                message = f"{len(entry.failures)} of {counted(entry.checks, 'check')} failed"
                lines = (printable(str(failure)) for failure in entry.failures)
                SubElement(case, "failure", message=message).text = "\n".join(lines)
        if suite.inferred:
            SubElement(element, "system-out").text = _how_many_were_walked(suite)
        for finding in suite.warnings:
            title = printable(f"{_key(finding)} {finding.code}")
            case = SubElement(element, "testcase", classname=name, name=title)
            body = SubElement(case, "failure" if warnings_fail else "system-out")
            body.text = printable(_warning(finding))
    return junit_text(root)


def _lines(suite: Suite) -> Iterator[str]:
    status = "FAIL" if suite.failures else "ok  "
    yield f"{status}  {suite.name} ({suite.mode}): {counted(suite.checks, 'check')}"
    if suite.inferred:
        yield f"  {_how_many_were_walked(suite)}"
    for subject, entry in suite.subjects.items():
        if entry.failures:
            yield f"  {subject}"
        for failure in entry.failures[:_FAILURES_SHOWN_PER_SUBJECT]:
            yield f"    {failure.connection}"
            yield f"      {failure.problem}"
        if (rest := len(entry.failures) - _FAILURES_SHOWN_PER_SUBJECT) > 0:
            yield f"    and {rest:,} more, which --output json lists"
    for guess in suite.guesses[:_GUESSES_SHOWN]:
        yield f"  what passed assumes that {guess}"
    if (rest := len(suite.guesses) - _GUESSES_SHOWN) > 0:
        yield f"  and makes {rest:,} more guesses, which --output json lists"
    for finding in suite.findings:
        yield f"  {'note' if finding.severity is Severity.NOTE else 'warning'}: {_warning(finding)}"


def _how_many_were_walked(suite: Suite) -> str:
    walked = suite.checks - suite.inferred
    said = f"{walked:,} walked, and {suite.inferred:,} inferred from a node of the same kind"
    doubt = f", {suite.suspect:,} of them from one that failed" if suite.suspect else ""
    return f"{said}{doubt}; --exhaustive walks them all"


def _warning(finding: Finding) -> str:
    parts = filter(None, (finding.origin, finding.object, finding.message))
    return f"{': '.join(parts)} [{finding.code}]"


def _entry(finding: Finding) -> dict[str, object]:
    return {**finding.as_data(), "service": _key(finding), "origin": finding.file}


def _key(finding: Finding) -> str:
    return finding.service or finding.object.partition(" ")[2]
