"""Try the same connections before and after, and keep those that a client could tell apart."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from proxy.cluster.objects import Key
from proxy.net import Address, family_of, format_address, parse_address
from proxy.settings import WINDOWS_MODE, Settings
from simulator.diff.shifts import Shift, causes, shifts
from simulator.diff.source_ranges import admitted_by_one
from simulator.inputs.wording import some_of
from simulator.model.cluster import Cluster
from simulator.model.outcome import Outcome, Verdict
from simulator.running.simulation import Simulation
from simulator.verify.cases import Case, Cases, Source, with_clients
from simulator.verify.oracle.catalog import Frontend, Kind
from simulator.verify.oracle.endpoints import any_usable, local_pool
from simulator.verify.oracle.predict import Oracle
from simulator.verify.verifier import Progress, visits_with_affinity


class Change(Struct, frozen=True):
    case: Case
    # The same words for every connection that changes in the same way.
    summary: str
    detail: str
    before: Sequence[Outcome]
    after: Sequence[Outcome]
    # Something that worked stops working.
    is_regression: bool = False


class Difference(Struct, frozen=True):
    cases: Sequence[Case]
    changes: Sequence[Change]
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
    def regressions(self) -> int:
        connections = {change.case.probe for change in self.changes if change.is_regression}
        return len(connections) + sum(shift.is_regression for shift in self.shifts)


class _Side:
    def __init__(self, cluster: Cluster, settings: Settings) -> None:
        self.simulation = Simulation(cluster, settings)
        self._oracle = Oracle(cluster, settings)
        self.catalog = self._oracle.catalog
        self.sites = self.catalog.sites
        cases = Cases(cluster, self.catalog)
        self.cases = {case.probe: case for case in cases}
        self.is_outside = cases.is_outside

    def can_send(self, case: Case) -> bool:
        family, key = family_of(case.probe.address), case.probe.sender.pod
        pod = self.simulation.cluster.pods.get(key) if key else None
        has_sender = not key or (pod is not None and family in map(family_of, pod.addresses))
        return has_sender and (case.node, family) in self.sites.nodes

    def frontend(self, case: Case) -> Frontend | None:
        probe = case.probe
        if case.target.startswith(Kind.NODE_PORT):
            return self.catalog.node_port(family_of(probe.address), probe.protocol, probe.port)
        spot = probe.address, probe.protocol, probe.port
        return self.catalog.at(*spot) or self.catalog.in_range(*spot)

    def outcomes(self, case: Case) -> list[Outcome]:
        """Under a hash they are all clients', since a walk shows only a made-up client's luck."""
        if not self._oracle.draw(case.probe):
            return self.simulation.trace(case.probe)
        own = format_address(self.simulation.header(case.probe).source)
        return [
            Outcome(
                verdict=ending.verdict,
                probability=share,
                destination=ending.destination,
                source=ending.destination and (ending.source or own),
                masqueraded=ending.source not in (None, own) if ending.destination else None,
            )
            for ending, share in self._oracle.predict(case.probe).items()
        ]

    def shares(self, outcomes: Sequence[Outcome]) -> dict[str, float]:
        """By endpoint's name."""
        shares: dict[str, float] = defaultdict(float)
        for each in outcomes:
            if each.destination:
                shares[self._name(each.destination)] += each.probability
        return shares

    def is_split(self, case: Case) -> bool:
        frontend = self.frontend(case)
        return bool(frontend and frontend.offer.asks.split)

    def endpoints(self, outcomes: Sequence[Outcome]) -> dict[str, str]:
        """Each endpoint by name, with whose address it sees."""
        return {
            self._name(outcome.destination): self._whose(outcome.source)
            for outcome in outcomes
            if outcome.destination and outcome.source
        }

    def _name(self, destination: str) -> str:
        host, _, port = destination.rpartition(":")
        pod = self.sites.pod_by_address.get(parse_address(host.strip("[]")))
        return f"{pod.key}:{port}" if pod else destination

    def _whose(self, source: str) -> str:
        address = parse_address(source)
        is_nodes = address in self.sites.node_by_address or address in self.catalog.addresses
        return "the node's address" if is_nodes else "the client's address"


def difference(
    before: tuple[Cluster, Settings], after: tuple[Cluster, Settings], progress: Progress = iter
) -> Difference:
    old_cluster, new_cluster = with_clients(before[0], after[0])
    old, new = _Side(old_cluster, before[1]), _Side(new_cluster, after[1])
    at_edges = {case.probe: case for case in _between_source_ranges(old, new)}
    every_case = (old.cases | new.cases | at_edges).values()
    cases = [case for case in every_case if _is_telling(case, old, new)]
    changes = [change for case in progress(cases) for change in _changes(case, old, new)]
    sticky = {
        case.probe: case
        for side in (old, new)
        for case in side.cases.values()
        if case.affinity_seconds and _is_telling(case, old, new)
    }
    for visits in visits_with_affinity(sticky.values()):
        changes += _affinity_changes(visits, old, new)
    on_one_side = sorted(old_cluster.nodes.keys() ^ new_cluster.nodes.keys())
    found = Difference(cases, changes, on_one_side, shifts(before, after))
    return replace(found, causes=causes(*after)) if found.regressions else found


def _between_source_ranges(old: _Side, new: _Side) -> Iterator[Case]:
    """Each side's own clients might all lie where the two agree."""
    for probe, case in old.cases.items():
        if case.target != Kind.LOAD_BALANCER or case.source is not Source.OUTSIDE:
            continue
        was, now = (
            side.catalog.at(probe.address, probe.protocol, probe.port) for side in (old, new)
        )
        if not was or not now or was.offer.source_ranges == now.offer.source_ranges:
            continue
        for clients in admitted_by_one(was.offer.source_ranges, now.offer.source_ranges):
            for address in islice(filter(old.is_outside, filter(new.is_outside, clients)), 1):
                sent = replace(probe, sender=replace(probe.sender, address=address))
                yield replace(case, source=Source.ALLOWED, probe=sent)


def _is_telling(case: Case, old: _Side, new: _Side) -> bool:
    """Hairpins only repeat what pods show, and so do the unused ports of a new or old address."""
    if case.source is Source.ENDPOINT or not (old.can_send(case) and new.can_send(case)):
        return False
    address = case.probe.address
    if not case.service:
        return not _is_in_invented_range(address, old, new)
    is_on_both = (address in old.catalog.addresses) == (address in new.catalog.addresses)
    return is_on_both or not case.target.startswith("unused")


def _is_in_invented_range(address: Address, old: _Side, new: _Side) -> bool:
    """A ServiceCIDR that was made up for one side's new Services is no change of the user's."""
    sides = [side for side in (old, new) if any(address in r for r in side.catalog.service_ranges)]
    given = (kind for side in sides for kind, _ in side.simulation.cluster.sources)
    return len(sides) == 1 and "ServiceCIDR" not in given


def _changes(case: Case, old: _Side, new: _Side) -> Iterator[Change]:
    before, after = old.outcomes(case), new.outcomes(case)
    if _verdicts(before) != _verdicts(after):
        summary = f"{_verdicts(before)} -> {_verdicts(after)}"
        is_worse = _delivered(after) < _delivered(before) and _is_missed(case, old, new)
        yield Change(case, summary, _coming_or_going(case, old, new), before, after, is_worse)
        return
    had, has = old.shares(before), new.shares(after)
    gained, lost = sorted(has.keys() - had.keys()), sorted(had.keys() - has.keys())
    if gained or lost:
        how = "other" if gained and lost else "more" if gained else "fewer"
        parts = [
            f"{word} {some_of(names)}" for word, names in (("+", gained), ("-", lost)) if names
        ]
        yield Change(case, f"reaches {how} endpoints", "; ".join(parts), before, after)
    elif (old.is_split(case) or new.is_split(case)) and (moves := _moves(had, has)):
        yield Change(case, "endpoints get other shares", some_of(moves), before, after)
    was, now = old.endpoints(before), new.endpoints(after)
    seen = {(was[name], now[name]) for name in was.keys() & now.keys() if was[name] != now[name]}
    for first, second in sorted(seen):
        yield Change(case, f"endpoints see {first} -> {second}", "", before, after)


def _moves(had: dict[str, float], has: dict[str, float]) -> list[str]:
    """The largest first."""
    steps = {name: round(abs(has[name] - had[name]), 6) for name in sorted(had)}
    moved = sorted(filter(steps.__getitem__, steps), key=steps.__getitem__, reverse=True)
    return [f"{name} {100 * had[name]:.3g}% -> {100 * has[name]:.3g}%" for name in moved]


def _delivered(outcomes: Sequence[Outcome]) -> float:
    return round(sum(each.probability for each in outcomes if each.verdict is Verdict.DELIVERED), 4)


def _is_missed(case: Case, old: _Side, new: _Side) -> bool:
    """Whether a Service's client would notice that the connection fails."""
    frontend = new.frontend(case)
    # A load balancer's health check finds the nodes that have no endpoint.
    is_steered_away = (
        frontend is not None
        and case.target in (Kind.LOAD_BALANCER, Kind.NODE_PORT)
        and bool(frontend.offer.service.spec.health_check_node_port)
        and any_usable(frontend.offer.endpoints)
        and not local_pool(frontend.offer.endpoints, case.node)
        and case.source in (Source.OUTSIDE, Source.ALLOWED, Source.OTHER_POD)
    )
    return old.frontend(case) is not None and not is_steered_away


def _coming_or_going(case: Case, old: _Side, new: _Side) -> str:
    """Or a Service port that moves would seem both to break and to be mended."""
    probe = case.probe
    if bool(old.frontend(case)) == bool(new.frontend(case)):
        return ""
    fate, other = ("gone", new) if old.frontend(case) else ("new", old)
    if case.target.startswith(Kind.NODE_PORT) or probe.address in other.catalog.addresses:
        return f"port {probe.port}/{probe.protocol.name} is {fate}"
    return f"the address is {fate}"


def _verdicts(outcomes: Sequence[Outcome]) -> str:
    present = {outcome.verdict for outcome in outcomes}
    return " or ".join(verdict for verdict in Verdict if verdict in present)


def _affinity_changes(visits: Sequence[Case], old: _Side, new: _Side) -> Iterator[Change]:
    first = visits[0]
    comparable = [case for case in visits if all(_same_choice(first, case, s) for s in (old, new))]
    for side in (old, new):
        side.simulation.send(first.probe)
    for case in comparable:
        before, after = old.simulation.trace(case.probe), new.simulation.trace(case.probe)
        was, now = _stickiness(case, before, old), _stickiness(case, after, new)
        if was != now:
            who = "a returning client" if case is first else f"a client of the {first.target}"
            yield Change(case, f"{who} {was} -> {now}", "", before, after)


def _same_choice(first: Case, other: Case, side: _Side) -> bool:
    """Whether both choose among the same endpoints, so that any pin suits both."""
    one, two = (
        {each.destination for each in side.simulation.trace(c.probe)} for c in (first, other)
    )
    return one == two and len(one) > 1


def _stickiness(case: Case, outcomes: Sequence[Outcome], side: _Side) -> str:
    if len(outcomes) > 1:
        return "is balanced anew"
    if side.simulation.mode_on(case.node) == WINDOWS_MODE:
        return "keeps its endpoint until the endpoints change"
    seconds = side.cases.get(case.probe, case).affinity_seconds
    return f"keeps its endpoint for {seconds} s"
