"""Finds objects by label, without visiting them all for each selector."""

from collections.abc import Iterable
from typing import Generic, TypeVar

from msgspec import Struct

from simulator.inputs.schema import Labels

T = TypeVar("T")


def matches(selector: Labels, labels: Labels) -> bool:
    return selector.items() <= labels.items()


class Requirement(Struct, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def is_met_by(self, labels: Labels) -> bool:
        if self.operator in ("In", "NotIn"):
            return (labels.get(self.key) in self.values) == (self.operator == "In")
        return self.operator == ("Exists" if self.key in labels else "DoesNotExist")


class Selector(Struct, frozen=True, rename="camel"):
    """A workload's, which unlike a Service's may hold expressions."""

    match_labels: Labels = {}
    match_expressions: tuple[Requirement, ...] = ()

    def unmet_by(self, labels: Labels) -> str:
        """What it asks for in vain, in words."""
        pairs = self.match_labels.items()
        unmet = [f"{key}={value}" for key, value in pairs if labels.get(key) != value]
        unmet += [
            " ".join((each.key, each.operator, *each.values))
            for each in self.match_expressions
            if not each.is_met_by(labels)
        ]
        return ", ".join(unmet)


class LabelIndex(Generic[T]):
    def __init__(self, entries: Iterable[tuple[str, Labels, T]]) -> None:
        """Each entry is a namespace, labels, and what to find by them."""
        self._by_label: dict[tuple[str, str, str], list[tuple[Labels, T]]] = {}
        for namespace, labels, item in entries:
            for name, value in labels.items():
                self._by_label.setdefault((namespace, name, value), []).append((labels, item))

    def select(self, namespace: str, selector: Labels) -> list[T]:
        """An empty selector finds nothing, as a Service's does."""
        groups = (self._by_label.get((namespace, *label), []) for label in selector.items())
        rarest = min(groups, key=len, default=[])
        return [item for labels, item in rarest if matches(selector, labels)]
