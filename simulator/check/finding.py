"""One thing that is wrong, or may be, and what to do about it."""

from enum import StrEnum

from msgspec import Struct

from proxy.cluster.objects import Key


class Severity(StrEnum):
    # The input shows that connections will fail.
    ERROR = "error"
    # They will, unless something that the input doesn't show makes up for it.
    WARNING = "warning"
    # It is probably deliberate or harmless.
    NOTE = "note"

    @property
    def rank(self) -> int:
        """The worst is 0."""
        return list(Severity).index(self)

    def reaches(self, threshold: "Severity") -> bool:
        return self.rank <= threshold.rank


class Finding(Struct, frozen=True, kw_only=True):
    code: str
    severity: Severity
    # Such as "Service shop/cart".
    object: str
    # The cause, and the near miss if there is one.
    message: str
    remedy: str = ""
    file: str = ""
    line: int | None = None
    # The Service that it bears on, and which of its ports, as "80/TCP", if not all.
    service: Key = ""
    port: str = ""
    # The overlays and charts that have it, where the input holds several.
    clusters: tuple[str, ...] = ()

    @property
    def origin(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    @property
    def advice(self) -> str:
        """The message and the remedy, as prose."""
        return f"{self.message}. {self.remedy}" if self.remedy else self.message

    def as_data(self) -> "dict[str, str | int | list[str] | None]":
        return {
            "code": self.code,
            "severity": self.severity.value,
            "object": self.object,
            "message": self.message,
            "origin": self.origin,
            "remedy": self.remedy,
            "file": self.file,
            "line": self.line,
            "clusters": list(self.clusters),
        }

    def __str__(self) -> str:
        parts = (self.origin, self.severity, self.object, self.message)
        return f"{': '.join(filter(None, parts))} [{self.code}]"


def worst_first(finding: Finding) -> tuple[int, str, int, str, str, str]:
    """A key for sorting."""
    place = finding.file, finding.line or 0
    return finding.severity.rank, *place, finding.object, finding.code, finding.message
