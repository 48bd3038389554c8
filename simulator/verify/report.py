"""What a run of `verify` found."""

from msgspec import Struct

from simulator.check.finding import Finding, Severity


class Failure(Struct, frozen=True):
    """One connection that didn't do what it should."""

    connection: str
    problem: str

    def __str__(self) -> str:
        return f"{self.connection}: {self.problem}"


class Subject(Struct):
    """The checks of one Service port, or of one step of a scenario."""

    walked: int = 0
    inferred: int = 0
    failures: list[Failure] = []

    @property
    def checks(self) -> int:
        return self.walked + self.inferred


class Suite(Struct, kw_only=True):
    """A cluster or a scenario, in one mode."""

    name: str
    mode: str
    subjects: dict[str, Subject] = {}
    findings: list[Finding] = []
    # What checks that passed on a dump rest on, as clauses, the commonest first.
    guesses: list[str] = []
    # How many of the inferred checks are on nodes of a kind that failed one.
    suspect: int = 0

    def record(self, subject: str, failure: Failure | None) -> None:
        entry = self.subjects.get(subject) or self.subjects.setdefault(subject, Subject())
        entry.walked += 1
        if failure:
            entry.failures.append(failure)

    @property
    def warnings(self) -> list[Finding]:
        """What `check` calls an error is no fault of the rules, so here it only warns."""
        return [each for each in self.findings if each.severity is not Severity.NOTE]

    @property
    def checks(self) -> int:
        return sum(subject.checks for subject in self.subjects.values())

    @property
    def inferred(self) -> int:
        return sum(subject.inferred for subject in self.subjects.values())

    @property
    def failures(self) -> list[tuple[str, Failure]]:
        return [(name, each) for name, entry in self.subjects.items() for each in entry.failures]
