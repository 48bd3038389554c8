"""Numbers that must stay put while a Service changes: endpoints' slots, and affinity ids."""

import zlib

from msgspec.structs import replace

from proxy.plan.model import Endpoint, PortPlan, ServicePlan


def keep_slots(old: ServicePlan | None, new: ServicePlan) -> ServicePlan:
    """`new`, with its pools ordered so that endpoints keep their slots where they can."""
    if old is None or old is new:
        return new
    before = {port.name: port for port in old.ports}
    ports = tuple([_keep_port_slots(before.get(port.name), port) for port in new.ports])
    return new if ports == new.ports else replace(new, ports=ports)


def _keep_port_slots(old: PortPlan | None, new: PortPlan) -> PortPlan:
    if old is None:
        return new
    return replace(
        new,
        cluster_pool=_arrange(old.cluster_pool, new.cluster_pool),
        local_pool=_arrange(old.local_pool, new.local_pool),
    )


def _arrange(old: tuple[Endpoint, ...], new: tuple[Endpoint, ...]) -> tuple[Endpoint, ...]:
    if old == new:
        return new
    old = old[: len(new)]
    staying = set(old).intersection(new)
    others = (endpoint for endpoint in new if endpoint not in staying)
    return (*[each if each in staying else next(others) for each in old], *others)


class StickyIds:
    """A 32-bit id for each Service port with affinity.

    The kernel's pins are filed under it, so it comes from the name and is the same after a restart.
    """

    def __init__(self) -> None:
        self._by_label: dict[str, int] = {}
        self._taken: set[int] = set()

    def __getitem__(self, label: str) -> int:
        return self._by_label[label]

    def copy(self) -> "StickyIds":
        other = StickyIds()
        other._by_label, other._taken = dict(self._by_label), set(self._taken)
        return other

    def replace(self, old: ServicePlan | None, new: ServicePlan | None) -> None:
        before, after = _sticky_labels(old), _sticky_labels(new)
        for label in before:
            if label not in after:
                self._taken.remove(self._by_label.pop(label))
        for label in after:
            if label not in before:
                self._by_label[label] = self._take(zlib.crc32(label.encode(errors="replace")))

    def _take(self, seed: int) -> int:
        # Real priorities are small numbers, or class ids that start low: stay in the top half.
        while (number := 0x80000000 + seed % 0x7FFF0000) in self._taken:
            seed += 1
        self._taken.add(number)
        return number


def _sticky_labels(service: ServicePlan | None) -> list[str]:
    if service is None or not service.affinity_seconds:
        return []
    return [service.label(port) for port in service.ports]
