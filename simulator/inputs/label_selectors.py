"""The label selectors of workloads and policies, which unlike a Service's may hold expressions."""

from collections.abc import Mapping

from msgspec import Struct

from simulator.inputs import checks
from simulator.inputs.checks import require
from simulator.inputs.schema import Part

_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")


class Expression(Part):
    key: str | None = None
    operator: str | None = None
    values: list[str | None] | None = None


class LabelSelector(Part):
    match_labels: dict[str, str | None] | None = None
    match_expressions: list[Expression | None] | None = None


class Requirement(Struct, frozen=True):
    """`Exists` and `DoesNotExist` have no values. `NotIn` and `DoesNotExist` are negated."""

    key: str
    values: tuple[str, ...] = ()
    is_negated: bool = False

    def holds(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        return (value in self.values if self.values else value is not None) != self.is_negated

    def __str__(self) -> str:
        """As `kubectl --selector` spells it."""
        if not self.values:
            return f"{'!' * self.is_negated}{self.key}"
        if len(self.values) == 1:
            return f"{self.key}{'!' * self.is_negated}={self.values[0]}"
        return f"{self.key} {'notin' if self.is_negated else 'in'} ({','.join(self.values)})"


class Selector(Struct, frozen=True):
    """An empty one matches everything."""

    requirements: tuple[Requirement, ...] = ()

    def unmet(self, labels: Mapping[str, str]) -> list[Requirement]:
        return [each for each in self.requirements if not each.holds(labels)]

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(each.holds(labels) for each in self.requirements)

    def __str__(self) -> str:
        return ",".join(map(str, self.requirements))


def read_selector(written: LabelSelector | None, *field: str | int) -> Selector:
    written = written or LabelSelector()
    requirements = [
        _requirement(key, [value], False, *field, "matchLabels", key)
        for key, value in (written.match_labels or {}).items()
    ]
    for index, expression in enumerate(written.match_expressions or ()):
        place = *field, "matchExpressions", index
        requirements.append(_expression(expression or Expression(), *place))
    return Selector(tuple(requirements))


def _expression(expression: Expression, *field: str | int) -> Requirement:
    operator, values = expression.operator, expression.values or []
    require(operator, "is required", *field, "operator")
    checks.one_of(operator, _OPERATORS, *field, "operator")
    if operator in ("In", "NotIn"):
        require(values, f"{operator} needs at least one value", *field, "values")
    else:
        require(not values, f"{operator} takes no values", *field, "values")
    is_negated = operator in ("NotIn", "DoesNotExist")
    return _requirement(expression.key or "", values, is_negated, *field)


def _requirement(
    key: str, values: list[str | None], is_negated: bool, *field: str | int
) -> Requirement:
    checks.label_key(key, *field)
    for value in values:
        checks.label_value(value or "", *field)
    return Requirement(key, tuple(value or "" for value in values), is_negated)
