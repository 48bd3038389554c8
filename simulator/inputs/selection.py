"""Finds objects by label, without visiting them all for each selector."""

from collections.abc import Iterable
from typing import Generic, TypeVar

from simulator.inputs.schema import Labels

T = TypeVar("T")


def matches(selector: Labels, labels: Labels) -> bool:
    return selector.items() <= labels.items()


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
