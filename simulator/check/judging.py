"""From the clusters of an input to one report."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from proxy.settings import Settings
from simulator.check.engine import JUDGED_KINDS, findings_of_scope
from simulator.check.families import ports
from simulator.check.finding import Finding, Severity, worst_first
from simulator.check.report import Report
from simulator.check.scope import Scope
from simulator.check.suppression import Annotations, Suppression
from simulator.inputs.survey import Survey
from simulator.inputs.wording import some_of
from simulator.model.cluster import Cluster


def judge(survey: Survey, settings: Settings, suppression: Suppression) -> Report:
    report = Report(
        clusters=[cluster.name for cluster in survey.clusters if cluster.name],
        files_passed_over={each.path: each.reason for each in survey.passed_over},
    )
    # Overlays share their base's mistakes, and each is to be told once.
    found: dict[tuple[Finding, bool], list[str]] = defaultdict(list)
    unjudged: dict[str, None] = {}
    for cluster in survey.clusters:
        scope, annotations = Scope(cluster, settings), Annotations(cluster)
        unjudged |= dict.fromkeys(ports.unjudged(scope))
        for finding in (*findings_of_scope(scope), *annotations.mistakes()):
            if cluster.is_partial:
                finding = _unconfirmed(finding)
            if survey.clusters[1:] and cluster.rendered_by:
                finding = replace(finding, clusters=(cluster.name,))
            is_suppressed = annotations.cover(finding) or suppression.covers(finding)
            found[replace(finding, clusters=()), is_suppressed] += finding.clusters
    for finding in _failures(survey):
        found[finding, suppression.covers(finding)] = []
    for (finding, is_suppressed), clusters in found.items():
        kept = report.suppressed if is_suppressed else report.findings
        kept.append(replace(finding, clusters=tuple(clusters)))
    report.findings = _each_once(sorted(report.findings, key=worst_first))
    report.judged, report.kinds_passed_over = _count_kinds(survey.clusters)
    if unjudged:
        names = some_of(unjudged, 8)
        report.remarks.append(f"Ports not judged, since their pods declare none: {names}.")
    return report


def _each_once(findings: list[Finding]) -> list[Finding]:
    """What is only likely among all the loose files may be certain in one folder of them."""
    worst: dict[Finding, Finding] = {}
    for each in findings:
        worst.setdefault(replace(each, severity=Severity.NOTE), each)
    return list(worst.values())


def _unconfirmed(finding: Finding) -> Finding:
    """The patches that were not applied may mend it."""
    return replace(
        finding,
        severity=Severity.WARNING if finding.severity is Severity.ERROR else Severity.NOTE,
        message=f"{finding.message} (judged without the overlay's changes)",
    )


def _failures(survey: Survey) -> Iterator[Finding]:
    for each in survey.passed_over:
        if each.is_failure:
            yield Finding(
                code="not-read",
                severity=Severity.WARNING,
                object="",
                message=each.reason,
                remedy="It was not fully judged. Mend that, or leave it out with --exclude.",
                file=each.path,
            )


def _count_kinds(clusters: list[Cluster]) -> tuple[dict[str, int], dict[str, int]]:
    judged: Counter[str] = Counter()
    passed_over: Counter[str] = Counter()
    for cluster in clusters:
        others = {
            (kind, each.key)
            for each in cluster.others
            for kind in (each.kind, f"{each.kind}.{each.group}")
            if kind not in JUDGED_KINDS
        }
        for identity in cluster.sources:
            is_judged = identity not in others or identity in cluster.workloads
            (judged if is_judged else passed_over)[identity[0]] += 1
    return dict(judged.most_common()), dict(passed_over.most_common())
