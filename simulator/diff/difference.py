"""Tries the same connections before and after, on one node of each kind."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from proxy.cluster.objects import Key
from proxy.net import Family, family_of
from proxy.settings import Settings
from simulator.diff.changes import Change, affinity_changes, changes_of
from simulator.diff.connections import connections
from simulator.diff.shifts import Shift, causes, shifts
from simulator.diff.side import Side
from simulator.diff.touched import Touched
from simulator.model.cluster import Cluster
from simulator.verify.affinity import visits_with_affinity
from simulator.verify.cases import Case, with_clients
from simulator.verify.jobs import Job, Progress, is_small, run_jobs
from simulator.verify.kinds import Kinds
from simulator.verify.likeness import Likeness

# A change is walked on the other nodes of its kind too, for up to a few seconds.
_MOST_ENDINGS_AFTER_CHANGES = 50_000


class Difference(Struct, frozen=True, kw_only=True):
    connections: int
    # How many of those weren't walked.
    inferred: int
    changes: Sequence[Change]
    # Gives the connections that a change is inferred for.
    alike: Callable[[Change], Iterable[Case]]
    # The nodes that were compared, and the families that each subject was tried in.
    nodes: Sequence[str]
    families: Mapping[str, Sequence[Family]]
    # Nothing was sent from these or through them.
    nodes_on_one_side: Sequence[str]
    shifts: Sequence[Shift] = ()
    # Where there is a regression: why each Service that ends up without endpoints has none.
    causes: dict[Key, str] = {}
    # The files, overlays and charts that could not be read, each with the reason.
    unread: Sequence[str] = ()

    def lacking(self, before: Sequence[str], after: Sequence[str]) -> "Difference":
        """With what each side could not read. Their paths differ, so only the numbers compare."""
        summary = "it has more that can't be read or rendered than the first"
        worse = [Shift("The second side", summary, True)] if len(after) > len(before) else []
        unread = list(dict.fromkeys((*before, *after)))
        return replace(self, shifts=[*worse, *self.shifts], unread=unread)

    @property
    def changed(self) -> int:
        return _connections_in(self.changes)

    @property
    def regressions(self) -> int:
        broken = _connections_in(change for change in self.changes if change.is_regression)
        return broken + sum(shift.is_regression for shift in self.shifts)


def _connections_in(changes: Iterable[Change]) -> int:
    return sum({change.case.probe: change.count for change in changes}.values())


def difference(
    before: tuple[Cluster, Settings],
    after: tuple[Cluster, Settings],
    progress: Progress = iter,
    is_exhaustive: bool = False,
) -> Difference:
    old_cluster, new_cluster = with_clients(before[0], after[0])
    is_exhaustive = is_exhaustive or (is_small(old_cluster) and is_small(new_cluster))
    old, new = Side(*before, old_cluster), Side(*after, new_cluster)
    found = replace(_Comparison(old, new, is_exhaustive).run(progress), shifts=shifts(old, new))
    return replace(found, causes=causes(new)) if found.regressions else found


class _Comparison:
    def __init__(self, old: Side, new: Side, is_exhaustive: bool) -> None:
        self._sides = old, new
        self._touched = Touched(old, new, is_exhaustive)
        likenesses = [Likeness(side.simulation, side.catalog) for side in self._sides]
        self._kinds = Kinds(likenesses, apart=old.simulation.cluster.nodes if is_exhaustive else ())
        for side in self._sides:
            # Only the rules that a connection meets can make it differ.
            side.simulation.fleet.room = sys.maxsize if is_exhaustive else 0
        self._walked = 0

    def run(self, progress: Progress) -> Difference:
        old, new = self._sides
        topics = dict.fromkeys([*old.cases.topics, *new.cases.topics])
        jobs = [
            Job(key, kin)
            for key, family in topics
            for kin in self._kinds.of([key, *self._touched.rivals(key)], family)
        ]
        total, families = 0, defaultdict[str, dict[Family, None]](dict)
        for job in jobs:
            for case in self._cases(job):
                total += 1 + job.kin.peers
                families[case.subject][job.kin.family] = None
        changes = self._changes([job for job in jobs if job.service in self._touched], progress)
        was, now = (side.simulation.cluster.nodes for side in self._sides)
        places = {name: place for place, name in enumerate(was)}
        ranks = {topic: rank for rank, topic in enumerate(topics)}

        def order(change: Change) -> tuple[int, int]:
            case = change.case
            return places[change.first_node], ranks[case.service, family_of(case.probe.address)]

        return Difference(
            connections=total,
            inferred=total - self._walked,
            changes=sorted(changes, key=order),
            alike=self._alike,
            nodes=self._kinds.nodes_in({job.kin.family for job in jobs}),
            families={subject: tuple(each) for subject, each in families.items()},
            nodes_on_one_side=sorted(was.keys() ^ now.keys()),
        )

    def _changes(self, jobs: Sequence[Job], progress: Progress) -> list[Change]:
        found = self._walk(jobs, progress)
        costly = self._too_costly_to_spell_out(found)
        # Nodes with endpoints of their own may each gain or lose another, so a second is asked.
        seconds = {
            job: Job(job.service, job.kin.each_other()[0])
            for job in found
            if job in costly and job.kin.is_tied
        }
        opinions = self._walk(list(seconds.values()), progress)
        changes: list[Change] = []
        rest: list[Job] = []
        for job, own in found.items():
            second = seconds.get(job)
            theirs = opinions.get(second, []) if second else []
            is_disputed = second and self._wording(job, own) != self._wording(second, theirs)
            if job in costly and not is_disputed:
                changes += [replace(change, kin=job.kin) for change in own]
            else:
                changes += [*own, *theirs]
                rest += [Job(job.service, each) for each in job.kin.each_other()[bool(second) :]]
        return changes + [each for more in self._walk(rest, progress).values() for each in more]

    def _too_costly_to_spell_out(self, found: Mapping[Job, Sequence[Change]]) -> set[Job]:
        costly, spare = set(), _MOST_ENDINGS_AFTER_CHANGES
        for job, changes in found.items():
            endings = max(len(each.before) + len(each.after) for each in changes)
            cost = job.kin.peers * len(self._cases(job)) * endings
            if cost > spare:
                costly.add(job)
            else:
                spare -= cost
        return costly

    def _wording(self, job: Job, changes: Sequence[Change]) -> object:
        """If two nodes of a kind have the same, it rests on nothing of theirs, and all have it."""
        cases = self._cases(job)
        return [(case.target, case.source) for case in cases], [
            (cases.index(each.case), each.summary, each.in_full, each.is_regression)
            for each in changes
        ]

    def _walk(self, jobs: Sequence[Job], progress: Progress) -> dict[Job, list[Change]]:
        """Only the jobs in which something changes."""
        simulations = [side.simulation for side in self._sides]
        changes: dict[Job, list[Change]] = {}
        results = list(run_jobs(self._compare, jobs, simulations, progress))
        for job, (count, found, sticky) in zip(jobs, results, strict=True):
            self._walked += count
            for visits in visits_with_affinity(sticky):
                found += affinity_changes(visits, *self._sides)
            if found:
                changes[job] = found
        return changes

    def _compare(self, job: Job) -> tuple[int, list[Change], list[Case]]:
        cases = self._cases(job)
        changes = [change for case in cases for change in changes_of(case, *self._sides)]
        return len(cases), changes, [case for case in cases if case.affinity_seconds]

    def _cases(self, job: Job) -> list[Case]:
        return connections(job.service, job.kin.family, job.kin.node, *self._sides, self._touched)

    def _alike(self, change: Change) -> Iterator[Case]:
        """Nodes of a kind have the same cases, in the same order."""
        if kin := change.kin:
            key = change.case.service
            place = self._cases(Job(key, kin)).index(change.case)
            yield from (self._cases(Job(key, other))[place] for other in kin.each_other())
