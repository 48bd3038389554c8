"""Walk every case, and hold it against the oracle."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TypeAlias

from msgspec.structs import replace

from proxy.net import Transport, family_of, format_host_port
from proxy.settings import Settings
from simulator.check.engine import findings_in
from simulator.check.suppression import Annotations
from simulator.dumps.clues import is_upstreams
from simulator.dumps.dump import Dump
from simulator.dumps.simulation import simulate_dumps
from simulator.inputs.wording import some_of
from simulator.model.cluster import Cluster
from simulator.model.outcome import ASSUMES, Outcome, Verdict
from simulator.policy.reading import without_policies
from simulator.verify.blame import RealNodes, blame, refused_by_policy
from simulator.verify.cases import Case, Cases, Source, with_clients
from simulator.verify.endings import agree, describe, endings_of
from simulator.verify.hashes import Pick, Picks, clients_that_must_part, pick_in
from simulator.verify.oracle.annotations import NOTHING
from simulator.verify.oracle.catalog import Kind
from simulator.verify.oracle.predict import Draw, Ending, Endings, Oracle
from simulator.verify.parallel import results_of
from simulator.verify.report import Failure, Suite

# Yields the cases that it is given, and may show how far they have got.
Progress: TypeAlias = Callable[[Sequence[Case]], Iterable[Case]]
_Verdicts: TypeAlias = Iterator[tuple[Case, Failure | None]]

# How many of a port's endpoints a client is pinned to in turn. Each costs a walk to all the others.
_MOST_PINS = 3
# Of those whose hashes are compared from node to node.
_FEWEST_CLIENTS = 16
# Below the ports that traces send from.
_FIRST_PORT = 1024


class Verifier:
    """For one run, since checking affinity leaves state in the simulation."""

    def __init__(
        self,
        cluster: Cluster,
        settings: Settings,
        nodes: Collection[str] = (),
        dumps: Mapping[str, Dump] = {},
    ) -> None:
        """It checks `nodes`, or else the nodes that run on `dumps`, or else all."""
        self._given = cluster, settings
        [cluster] = with_clients(cluster)
        self.simulation = simulate_dumps(cluster, settings, dumps, rules_only=True)
        upstream = [name for name, dump in dumps.items() if is_upstreams(dump)]
        self._oracle = Oracle(cluster, settings, upstream)
        if upstream and any(each.offer.asks != NOTHING for each in self._oracle.catalog.frontends):
            rules = "kube-proxy's own rules, which ignore the kube-proxy-py annotations"
            cluster.assumptions.append(f"The dumps of {some_of(upstream)} have {rules}.")
        sites = self._oracle.catalog.sites
        self._real = RealNodes(dumps, self.simulation, sites) if dumps else None
        cases = Cases(cluster, self._oracle.catalog, nodes or list(dumps))
        self._cases, self._outsiders = list(cases), cases.outsiders
        self._guesses: Counter[str] = Counter()
        self._connections: Counter[object] = Counter()
        # A program on each node listens on the unused port, so only a rule can reject it.
        listeners = {(name, Transport.TCP, cases.unused_port) for name in cluster.nodes}
        self.simulation.network.listeners |= listeners
        if not self._oracle.catalog.ranged:
            # No rule leads to those, and they would answer on ports that the cases take for closed.
            self.simulation.network.listening_ranges.clear()

    def suite(self, name: str, progress: Progress = iter) -> Suite:
        suite = Suite(name=name, mode=self.simulation.settings.mode)
        cluster, settings = self._given
        found, annotations = findings_in(without_policies(cluster), settings), Annotations(cluster)
        suite.findings = [finding for finding in found if not annotations.cover(finding)]
        for case, failure in self.check(progress):
            suite.record(case.subject, failure)
        suite.guesses = [guess for guess, _ in self._guesses.most_common()]
        return suite

    def check(self, progress: Progress = iter) -> _Verdicts:
        results = results_of(self._first_look, len(self._cases))
        # The results come first, so that workers are forked before a progress bar has a thread.
        picks, hashed = Picks(), {}
        for (failure, guesses, pick), case in zip(results, progress(self._cases), strict=True):
            self._guesses.update(guesses)
            if pick and not failure and (draw := self._oracle.draw(case.probe)):
                problem = picks.disagreement(case, draw, pick)
                failure = Failure(_connection(case), problem) if problem else None
                if case.source is Source.OUTSIDE and case.target != Kind.LOAD_BALANCER:
                    hashed[case.subject, case.node, frozenset(draw)] = case, draw
            yield case, failure
        for case, draw in hashed.values():
            yield from self._check_crowd(case, draw, picks)
        by_timeout: dict[int, list[list[Case]]] = defaultdict(list)
        for visits in visits_with_affinity(filter(self._is_sticky, self._cases)):
            by_timeout[visits[0].affinity_seconds].append(visits)
        for seconds, groups in sorted(by_timeout.items()):
            yield from self._check_affinity(seconds, groups)

    def _first_look(self, number: int) -> tuple[Failure | None, list[str], Pick | None]:
        """A failure names its own guesses, so these are those that a pass rests on."""
        case = self._cases[number]
        outcomes = self.simulation.trace(case.probe)
        failure = self._judge(case, outcomes)
        caveats = {each for outcome in outcomes for each in outcome.caveats if not failure}
        guesses = sorted(c.removeprefix(ASSUMES) for c in caveats if c.startswith(ASSUMES))
        return failure, guesses, pick_in(outcomes[0])

    def _check_crowd(self, case: Case, draw: Draw, picks: Picks) -> _Verdicts:
        """One client may agree by luck, and would if the rules gave all of them one endpoint."""
        enough, probe = clients_that_must_part(draw.values()), case.probe
        clients = islice(self._outsiders(family_of(probe.address)), max(enough, _FEWEST_CLIENTS))
        chosen, problem = set(), ""
        for count, address in enumerate(clients, 1):
            other = replace(probe, sender=replace(probe.sender, address=address))
            if pick := pick_in(self.simulation.trace(other)[0]):
                chosen.add(pick.endpoint)
                problem = problem or picks.disagreement(case, draw, pick)
            if count >= _FEWEST_CLIENTS and len(chosen) > 1:
                break
        if enough and len(chosen) == 1:
            problem = f"expected a hash to part {enough} clients; got {chosen.pop()} for them all"
        yield case, Failure(_connection(case), problem) if problem else None

    def _why(self, case: Case, expected: Endings, outcomes: list[Outcome]) -> str:
        if self._real:
            return blame(case.node, expected, outcomes)
        reasons = (each.reason for each in outcomes if each.verdict is not Verdict.DELIVERED)
        return min(reasons, default="")

    def _is_sticky(self, case: Case) -> bool:
        """A pin is learnt from a delivery, so every ending must be one."""
        return bool(case.affinity_seconds) and all(
            ending.destination for ending in self._oracle.predict(case.probe)
        )

    def _check_affinity(self, seconds: int, groups: Sequence[Sequence[Case]]) -> _Verdicts:
        """Each group is one client's ways to one Service port through one node."""
        pools = [
            sorted(map(_destination, self._oracle.predict(first.probe))) for first, *_ in groups
        ]
        for turn in range(_MOST_PINS):
            due = [
                (visits, pool[turn])
                for visits, pool in zip(groups, pools, strict=True)
                if turn < (1 if self._is_for_ever(visits[0]) else len(pool))
            ]
            for visits, endpoint in due:
                yield from self._visit(visits, endpoint)
            self._outwait(seconds)
        pins = [(first, self._connect(first)) for first, *_ in groups]
        for moment in ("just within the timeout", "just within the renewed timeout"):
            self.simulation.wait(seconds - 0.25)
            for first, pin in pins:
                yield first, self._compare(first, pin, moment)
                self._connect(first)
        self._outwait(seconds)
        for first, pin in pins:
            kept = pin if self._is_for_ever(first) else None
            yield first, self._compare(first, kept, "after the timeout")

    def _is_for_ever(self, case: Case) -> bool:
        return self._oracle.traits_on(case.node).is_windows

    def _visit(self, visits: Sequence[Case], endpoint: str) -> _Verdicts:
        """Call each frontend twice, and end up at `endpoint` wherever there is a choice."""
        pin = None
        for case in visits:
            if pin:
                traits = self._oracle.traits_on(case.node)
                shared = pin if traits.shares_affinity_between_frontends else None
                yield case, self._compare(case, shared, "after calling another frontend")
            pin = self._connect(case, endpoint)
            yield case, self._compare(case, pin, "on returning")

    def _connect(self, case: Case, endpoint: str | None = None) -> str | None:
        """From a port of its own, so that no later connection is taken for part of this flow."""
        client = case.subject, case.probe.sender
        self._connections[client] += 1
        sender = replace(case.probe.sender, port=_FIRST_PORT + self._connections[client])
        self.simulation.send(replace(case.probe, sender=sender), endpoint)
        sent = self.simulation.sent
        # A client is pinned even if a network policy then refuses it.
        return (sent.destination or refused_by_policy(sent)) if sent else None

    def _outwait(self, seconds: int) -> None:
        self.simulation.wait(seconds + self._oracle.traits.affinity_slack_seconds)

    def _compare(self, case: Case, pinned: str | None = None, moment: str = "") -> Failure | None:
        return self._judge(case, self.simulation.trace(case.probe), pinned, moment)

    def _judge(
        self, case: Case, outcomes: list[Outcome], pinned: str | None = None, moment: str = ""
    ) -> Failure | None:
        arriving = self._real.as_it_arrives(case.probe, outcomes[0]) if self._real else case.probe
        expected = self._oracle.predict(arriving, pinned)
        if self._real:
            outcomes = [self._real.excuse(outcome, expected, case) for outcome in outcomes]
        actual = endings_of(outcomes, like=expected)
        is_hashed = len(expected) > 1 and self._oracle.draw(arriving)
        is_spread = self._oracle.spreads_evenly and not is_hashed
        if agree(expected, actual, is_spread=is_spread) and not (is_hashed and len(actual) > 1):
            return None
        wanted = f"{'a hash to pick one of ' if is_hashed else ''}{describe(expected)}"
        why = self._why(case, expected, outcomes)
        return Failure(
            f"{_connection(case)} {moment}".strip(),
            f"expected {wanted}; got {describe(actual)}" + (why and f" ({why})"),
        )


def _connection(case: Case) -> str:
    probe = case.probe
    spot = f"{format_host_port(probe.address, probe.port)}/{probe.protocol.name}"
    return f"{case.target} {spot} from {case.source} on {case.node}"


def _destination(ending: Ending) -> str:
    return ending.destination or ""


def visits_with_affinity(cases: Iterable[Case]) -> list[list[Case]]:
    """The cases with affinity, grouped by Service port, family, node and client."""
    groups: dict[object, list[Case]] = defaultdict(list)
    for case in cases:
        if case.affinity_seconds:
            probe = case.probe
            groups[case.subject, len(probe.address), case.node, probe.sender].append(case)
    return list(groups.values())
