"""Turns a document into a typed object, or into an error that names the field."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, TypeVar

import msgspec

from simulator.cluster import InputError
from simulator.inputs import schema
from simulator.inputs.sourced import Sourced, field_name
from simulator.inputs.wording import Assumptions, nearest, quoted
from simulator.inputs.yaml_values import FieldPath

T = TypeVar("T")

_COMPLAINT = re.compile(r"Expected `(?P<expected>[^`]+)`, got `[^`]+` - at `\$(?P<path>.*)`")
_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")
_TYPE_NAMES = {
    "int": "a whole number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "a mapping",
}
# Real fields that the schema has no use for.
_UNREAD = {
    "apiVersion", "blockOwnerDeletion", "conditions", "controller", "deletionGracePeriodSeconds",
    "deprecatedTopology", "fieldPath", "finalizers", "generation", "managedFields",
    "resourceVersion", "selfLink", "uid",
}  # fmt: skip


def decode(source: Sourced, shape: type[T]) -> T:
    try:
        return msgspec.convert(source.value, shape)
    except msgspec.ValidationError:
        # Templates leave many fields null, which Kubernetes reads as left out.
        value = _without_nulls(source.value)
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise _explain(source, value, str(error)) from None


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_without_nulls(each) for each in value if each is not None]
    return value


def _explain(source: Sourced, value: Any, complaint: str) -> InputError:
    match = _COMPLAINT.fullmatch(complaint)
    if not match:
        return source.error(complaint)
    path: list[str | int] = [name or int(index) for name, index in _STEP.findall(match["path"])]
    for step in path:
        value = value[step]
    if match["path"].endswith("[...]"):
        path.append(next(key for key, each in value.items() if not isinstance(each, str)))
        value = value[path[-1]]
    expected = [name for name in match["expected"].split(" | ") if name in _TYPE_NAMES]
    reason = f"must be {' or '.join(_TYPE_NAMES[name] for name in expected)}, not {quoted(value)}"
    if expected == ["str"] and isinstance(value, int | float):
        reason += "; put it in quotes"
    elif expected == ["int"] and isinstance(value, str) and value.isdigit():
        reason += "; remove the quotes"
    return source.error(reason, *path)


def check_spelling(source: Sourced, shape: type[schema.Object], assumptions: Assumptions) -> None:
    """Refuse a field that is misspelt or misplaced. Any other may be from a newer Kubernetes."""
    for path, siblings in _unknown_fields(source.value, shape, ()):
        name = str(path[-1])
        if near := nearest(name, siblings):
            raise source.error(f"unknown field; did you mean {near!r}?", *path)
        if home := next((each for each in _all_fields(shape) if each[-1] == name), None):
            raise source.error(f"unknown field here; did you mean {field_name(home)}?", *path)
        if path[-2:] == ("selector", "matchLabels"):
            raise source.error("a Service's selector lists its labels directly", *path)
        assumptions.add("Ignored unknown fields", f"{field_name(path)} of {source.subject}")


@cache
def _fields(shape: type[schema.Part]) -> dict[str, type[schema.Part] | None]:
    """Each field's name, and the part that it holds, alone or in a list."""
    return {
        field.encode_name: next(
            (
                inner
                for inner in _types_within(field.type)
                if isinstance(inner, type) and issubclass(inner, schema.Part)
            ),
            None,
        )
        for field in msgspec.structs.fields(shape)
    }


def _types_within(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in getattr(annotation, "__args__", ()):
        yield from _types_within(argument)


def _all_fields(shape: type[schema.Part]) -> Iterator[FieldPath]:
    for name, part in _fields(shape).items():
        yield (name,)
        yield from ((name, *rest) for rest in (_all_fields(part) if part else ()))


def _unknown_fields(
    value: Any, shape: type[schema.Part], path: FieldPath
) -> Iterator[tuple[FieldPath, list[str]]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _unknown_fields(item, shape, (*path, index))
    elif isinstance(value, dict):
        fields = _fields(shape)
        for name, inner in value.items():
            if part := fields.get(name):
                yield from _unknown_fields(inner, part, (*path, name))
            elif name not in fields and name not in _UNREAD:
                yield (*path, name), list(fields)
            elif name == "selector" and isinstance(inner, dict) and "matchLabels" in inner:
                yield (*path, name, "matchLabels"), []
