"""Suites as text, JSON and JUnit XML."""

import json
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from msgspec import to_builtins

from simulator.inputs.wording import printable
from simulator.verify.report import Suite
from simulator.verify.warnings import Doubt

_FAILURES_SHOWN_PER_SUBJECT = 5


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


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
            "failures": [{"subject": name, **to_builtins(each)} for name, each in suite.failures],
            "warnings": to_builtins(suite.warnings),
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
        for doubt in suite.warnings:
            title, text = printable(f"{doubt.service} {doubt.code}"), printable(_warning(doubt))
            case = SubElement(element, "testcase", classname=name, name=title)
            SubElement(case, "failure" if warnings_fail else "system-out").text = text
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        element.set("failures", str(len(element.findall(".//failure"))))
    indent(root)
    document: bytes = tostring(root, "us-ascii", xml_declaration=True)
    return document.decode()


def _lines(suite: Suite) -> Iterator[str]:
    status = "FAIL" if suite.failures else "ok  "
    yield f"{status}  {suite.name} ({suite.mode}): {counted(suite.checks, 'check')}"
    for subject, entry in suite.subjects.items():
        if entry.failures:
            yield f"  {subject}"
        for failure in entry.failures[:_FAILURES_SHOWN_PER_SUBJECT]:
            yield f"    {failure.connection}"
            yield f"      {failure.problem}"
        if (rest := len(entry.failures) - _FAILURES_SHOWN_PER_SUBJECT) > 0:
            yield f"    and {rest:,} more, which --output json lists"
    yield from (f"  warning: {_warning(doubt)}" for doubt in suite.warnings)


def _warning(doubt: Doubt) -> str:
    origin = f"{doubt.origin}: " if doubt.origin else ""
    return f"{origin}Service {doubt.service}: {doubt.message} [{doubt.code}]"
