"""The connections that are worth comparing, for one Service on one node."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from proxy.cluster.objects import Key
from proxy.net import Address, Family
from simulator.diff.side import Side
from simulator.diff.source_ranges import admitted_by_one
from simulator.diff.touched import Touched
from simulator.model.outcome import Probe
from simulator.verify.cases import Case, Source
from simulator.verify.oracle.catalog import Kind


def connections(
    key: Key, family: Family, node: str, old: Side, new: Side, touched: Touched
) -> list[Case]:
    """One that passes from a Service to another is the second's."""
    now = _cases(new, key, family, node)
    was = _cases(old, key, family, node) if key in touched else {}
    at_edges = {case.probe: case for case in _between_source_ranges(was, old, new)}
    taken = {probe for rival in touched.rivals(key) for probe in _cases(new, rival, family, node)}
    cases = {probe: case for probe, case in was.items() if probe not in taken} | now | at_edges
    for probe in was.keys() & cases.keys():
        if not cases[probe].affinity_seconds:
            cases[probe] = replace(cases[probe], affinity_seconds=was[probe].affinity_seconds)
    return [case for case in cases.values() if _is_telling(case, old, new)]


def _cases(side: Side, key: Key, family: Family, node: str) -> dict[Probe, Case]:
    return {case.probe: case for case in side.cases.of(key, family, node)}


def _between_source_ranges(cases: dict[Probe, Case], old: Side, new: Side) -> Iterator[Case]:
    """Each side's own clients might all lie where the two agree."""
    for probe, case in cases.items():
        if case.target != Kind.LOAD_BALANCER or case.source is not Source.OUTSIDE:
            continue
        was, now = (
            side.catalog.at(probe.address, probe.protocol, probe.port) for side in (old, new)
        )
        if not was or not now or was.offer.source_ranges == now.offer.source_ranges:
            continue
        for clients in admitted_by_one(was.offer.source_ranges, now.offer.source_ranges):
            outside = filter(old.cases.is_outside, filter(new.cases.is_outside, clients))
            for address in islice(outside, 1):
                sent = replace(probe, sender=replace(probe.sender, address=address))
                yield replace(case, source=Source.ALLOWED, probe=sent)


def _is_telling(case: Case, old: Side, new: Side) -> bool:
    """Hairpins only repeat what pods show, and so do the unused ports of a new or old address."""
    if case.source is Source.ENDPOINT or not (old.can_send(case) and new.can_send(case)):
        return False
    address = case.probe.address
    if not case.service:
        return not _is_in_invented_range(address, old, new)
    is_on_both = (address in old.catalog.addresses) == (address in new.catalog.addresses)
    return is_on_both or not case.target.startswith("unused")


def _is_in_invented_range(address: Address, old: Side, new: Side) -> bool:
    """A ServiceCIDR that was made up for one side's new Services is no change of the user's."""
    sides = [side for side in (old, new) if any(address in r for r in side.catalog.service_ranges)]
    given = (kind for side in sides for kind, _ in side.simulation.cluster.sources)
    return len(sides) == 1 and "ServiceCIDR" not in given
