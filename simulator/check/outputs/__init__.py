"""A report for a terminal, a script, a CI system or a pull request."""

from collections.abc import Callable

from simulator.check.outputs.junit import as_junit
from simulator.check.outputs.markdown import as_markdown
from simulator.check.outputs.plain import as_json, as_text
from simulator.check.outputs.sarif import as_sarif
from simulator.check.report import Report

FORMATS: dict[str, Callable[[Report], str]] = {
    "text": as_text,
    "json": as_json,
    "junit": as_junit,
    "sarif": as_sarif,
    "markdown": as_markdown,
}
