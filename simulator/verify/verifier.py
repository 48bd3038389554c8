"""Walks the cases of one node of each kind, and infers the rest."""

import sys
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from proxy.cluster.objects import Key
from proxy.net import Transport, family_of
from proxy.settings import Settings
from simulator.check.engine import findings_of_scope
from simulator.check.scope import Scope
from simulator.check.suppression import Annotations
from simulator.dumps.clues import is_upstreams
from simulator.dumps.dump import Dump
from simulator.dumps.simulation import simulate_dumps
from simulator.inputs.wording import some_of
from simulator.model.cluster import Cluster
from simulator.model.outcome import ASSUMES
from simulator.policy.reading import without_policies
from simulator.verify.affinity import AffinityCheck
from simulator.verify.blame import RealNodes
from simulator.verify.cases import Case, Cases, Source, with_clients
from simulator.verify.hashes import Pick, Picks, clients_that_must_part, pick_in
from simulator.verify.jobs import Job, Progress, is_small, run_jobs
from simulator.verify.judge import Judge, Verdicts, connection_of
from simulator.verify.kinds import Kin, Kinds
from simulator.verify.likeness import Likeness
from simulator.verify.oracle.annotations import NOTHING
from simulator.verify.oracle.catalog import Kind
from simulator.verify.oracle.predict import Draw, Oracle
from simulator.verify.report import Failure, Suite

# Of those whose hashes are compared from node to node.
_FEWEST_CLIENTS = 16
# After failures, the nodes of the same kinds are walked too, for up to about a minute.
_MOST_JOBS_AFTER_FAILURES = 10_000


class _Look(NamedTuple):
    case: Case
    failure: Failure | None
    # A failure names its own guesses, so these are those that a pass rests on.
    guesses: list[str]
    pick: Pick | None


class Verifier:
    """For one run, since checking affinity leaves state in the simulation."""

    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        nodes: Collection[str] = (),
        dumps: Mapping[str, Dump] = {},
        is_exhaustive: bool = False,
    ) -> None:
        """It walks `nodes`, or else the nodes that run on `dumps`, or else one of each kind."""
        self._scope = Scope(without_policies(cluster), settings)
        [cluster] = with_clients(cluster)
        self.simulation = simulate_dumps(cluster, settings, dumps, rules_only=True)
        upstream = [name for name, dump in dumps.items() if is_upstreams(dump)]
        self._oracle = Oracle(cluster, settings, upstream, self._scope.catalog)
        if upstream and any(each.offer.asks != NOTHING for each in self._oracle.catalog.frontends):
            rules = "kube-proxy's own rules, which ignore the kube-proxy-py annotations"
            cluster.assumptions.append(f"The dumps of {some_of(upstream)} have {rules}.")
        sites = self._oracle.catalog.sites
        real = RealNodes(dumps, self.simulation, sites) if dumps else None
        self._judge = Judge(self.simulation, self._oracle, real)
        self._affinity = AffinityCheck(self.simulation, self._oracle, self._judge)
        self._cases = cases = Cases(cluster, self._oracle.catalog)
        is_exhaustive = is_exhaustive or is_small(cluster)
        self._nodes = set(nodes or dumps or (cluster.nodes if is_exhaustive else ()))
        if is_exhaustive:
            self.simulation.fleet.room = sys.maxsize
        self._picks = Picks()
        self._guesses: Counter[str] = Counter()
        # By subject, the checks that weren't walked; and how many of them are like a failed one.
        self._inferred: Counter[str] = Counter()
        self._suspect = 0
        # A program on each node listens on the unused port, so only a rule can reject it.
        listeners = {(name, Transport.TCP, cases.unused_port) for name in cluster.nodes}
        self.simulation.network.listeners |= listeners
        if not self._oracle.catalog.ranged:
            # No rule leads to those, and they would answer on ports that the cases take for closed.
            self.simulation.network.listening_ranges.clear()

    def suite(self, name: str, progress: Progress = iter) -> Suite:
        suite = Suite(name=name, mode=self.simulation.settings.mode)
        found, annotations = findings_of_scope(self._scope), Annotations(self._scope.cluster)
        suite.findings = [finding for finding in found if not annotations.cover(finding)]
        for case, failure in self.check(progress):
            suite.record(case.subject, failure)
        for subject, count in self._inferred.items():
            suite.subjects[subject].inferred = count
        suite.suspect = self._suspect
        suite.guesses = [guess for guess, _ in self._guesses.most_common()]
        return suite

    def check(self, progress: Progress = iter) -> Verdicts:
        """The checks that are walked. Nothing is inferred from a failure while there is time."""
        jobs = self._jobs()
        shared = {(key, kin.family, kin.node): kin for key, kin in jobs if kin.peers}
        failed: dict[Kin, Key] = {}
        counts: Counter[tuple[Kin, str]] = Counter()
        for case, failure in self._walk(jobs, progress):
            if kin := shared.get((case.service, family_of(case.probe.address), case.node)):
                counts[kin, case.subject] += 1
                if failure:
                    failed[kin] = case.service
            yield case, failure
        jobs, spelled_out = [], set()
        for kin, key in failed.items():
            if len(jobs) + kin.peers <= _MOST_JOBS_AFTER_FAILURES:
                jobs += [Job(key, other) for other in kin.each_other()]
                spelled_out.add(kin)
        yield from self._walk(jobs, progress)
        for (kin, subject), count in counts.items():
            if kin not in spelled_out:
                self._inferred[subject] += count * kin.peers
                self._suspect += count * kin.peers * (kin in failed)

    def _jobs(self) -> list[Job]:
        likeness = Likeness(self.simulation, self._oracle.catalog)
        kinds = Kinds([likeness], self._nodes, apart=self._nodes | self.simulation.opened)
        topics = self._cases.topics
        return [Job(key, kin) for key, family in topics for kin in kinds.of([key], family)]

    def _walk(self, jobs: Sequence[Job], progress: Progress) -> Verdicts:
        sticky, hashed = [], {}
        for looks in run_jobs(self._look_at, jobs, [self.simulation], progress):
            for case, failure, guesses, pick in looks:
                self._guesses.update(guesses)
                sticky += [case] if case.affinity_seconds else []
                if not (pick and (draw := self._oracle.draw(case.probe))):
                    yield case, failure
                    continue
                yield case, _failure(case, self._picks.disagreement(case, draw, pick))
                if case.source is Source.OUTSIDE and case.target != Kind.LOAD_BALANCER:
                    hashed[case.subject, case.node, frozenset(draw)] = case, draw
        for case, draw in hashed.values():
            yield case, _failure(case, self._crowds_problem(case, draw))
        yield from self._affinity.of(sticky)

    def _look_at(self, job: Job) -> list[_Look]:
        return list(map(self._look, self._cases.of(job.service, job.kin.family, job.kin.node)))

    def _look(self, case: Case) -> _Look:
        outcomes = self.simulation.trace(case.probe)
        if failure := self._judge.judge(case, outcomes):
            return _Look(case, failure, [], None)
        caveats = {each for outcome in outcomes for each in outcome.caveats}
        guesses = sorted(c.removeprefix(ASSUMES) for c in caveats if c.startswith(ASSUMES))
        return _Look(case, None, guesses, pick_in(outcomes[0]) if self._oracle.has_hashes else None)

    def _crowds_problem(self, case: Case, draw: Draw) -> str:
        """One client may agree by luck, and would if the rules gave all of them one endpoint."""
        enough, probe = clients_that_must_part(draw.values()), case.probe
        outsiders = self._cases.outsiders(family_of(probe.address))
        chosen, problem = set(), ""
        for count, address in enumerate(islice(outsiders, max(enough, _FEWEST_CLIENTS)), 1):
            other = replace(probe, sender=replace(probe.sender, address=address))
            if pick := pick_in(self.simulation.trace(other)[0]):
                chosen.add(pick.endpoint)
                problem = problem or self._picks.disagreement(case, draw, pick)
            if count >= _FEWEST_CLIENTS and len(chosen) > 1:
                break
        if enough and len(chosen) == 1:
            return f"expected a hash to part {enough} clients; got {chosen.pop()} for them all"
        return problem


def _failure(case: Case, problem: str) -> Failure | None:
    return Failure(connection_of(case), problem) if problem else None
