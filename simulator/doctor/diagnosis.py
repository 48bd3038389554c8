"""What a round has found, and its report."""

from msgspec import Struct, field

from simulator.check.finding import worst_first
from simulator.check.report import Report
from simulator.check.suppression import Suppression
from simulator.doctor.faults import Fault, as_findings
from simulator.doctor.running_proxy import RunningProxy


class Diagnosis(Struct, kw_only=True):
    node: str
    faults: list[Fault] = []
    remarks: list[str] = []
    proxy: RunningProxy = field(default_factory=RunningProxy)
    mode: str = ""
    # How many objects of each kind. Empty if the rules were not compared with any.
    judged: dict[str, int] = {}

    def report(self, suppression: Suppression) -> Report:
        report = Report(tool="kube-proxy-sim doctor", judged=self.judged, remarks=self.remarks)
        for finding in sorted(as_findings(self.faults, self.node), key=worst_first):
            (report.suppressed if suppression.covers(finding) else report.findings).append(finding)
        return report
