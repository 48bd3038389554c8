"""JUnit XML, in which a finding fails only if it fails the run."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from simulator.check.finding import Finding
from simulator.check.report import Report
from simulator.inputs.wording import printable


def as_junit(report: Report) -> str:
    root = Element("testsuites", name=report.tool)
    suite = SubElement(root, "testsuite", name=report.tool)
    for finding in report.findings:
        case = _case(suite, finding)
        if report.fails(finding):
            message = printable(finding.message)
            body = SubElement(case, "failure", type=finding.severity.value, message=message)
        else:
            body = SubElement(case, "system-out")
        body.text = "\n".join(map(printable, filter(None, (str(finding), finding.remedy))))
    for finding in report.suppressed:
        SubElement(_case(suite, finding), "skipped", message="suppressed")
    # Some CI systems take a report without a case for a broken one.
    account = SubElement(suite, "testcase", classname=report.tool, name="what was judged")
    SubElement(account, "system-out").text = "\n".join(map(printable, report.account))
    return junit_text(root)


def junit_text(root: Element) -> str:
    """The document, with its totals filled in."""
    for element in (root, *root):
        element.set("tests", str(len(element.findall(".//testcase"))))
        element.set("failures", str(len(element.findall(".//failure"))))
    indent(root)
    document: bytes = tostring(root, "us-ascii", xml_declaration=True)
    return document.decode()


def _case(suite: Element, finding: Finding) -> Element:
    # CI systems merge the cases that share a name.
    name = " ".join(filter(None, (finding.code, finding.port, finding.origin, *finding.clusters)))
    fields = {"classname": finding.object, "name": name, "file": finding.file}
    return SubElement(suite, "testcase", {key: printable(text) for key, text in fields.items()})
