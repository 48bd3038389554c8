"""Tells a misspelt or misplaced field in a manifest from one that the schema merely lacks."""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, get_args

import msgspec

from simulator.inputs import schema
from simulator.inputs.wording import Assumptions, nearest
from simulator.model.sourced import FieldPath, Sourced, field_name

_FULLY_KNOWN = (schema.Service, schema.EndpointSlice, schema.Endpoints)
# Real fields that the schema has no use for: those of the fully known kinds, and any others that
# look like one that it has.
_UNREAD = {
    "apiVersion", "blockOwnerDeletion", "conditions", "controller", "deletionGracePeriodSeconds",
    "deprecatedTopology", "fieldPath", "finalizers", "generation", "managedFields",
    "resourceVersion", "selfLink", "uid", "completionMode", "restartPolicyRules",
}  # fmt: skip


def check_spelling(source: Sourced, shape: type[schema.Object], assumptions: Assumptions) -> None:
    """A field that resembles no known one passes, since it may be from a newer Kubernetes."""
    for path, parent in _unknown_fields(source.value, shape, ()):
        if (name := str(path[-1])) in _UNREAD:
            continue
        if near := _near_field(name, parent, shape in _FULLY_KNOWN):
            raise source.error(f"unknown field; did you mean {near!r}?", *path)
        if shape not in _FULLY_KNOWN:
            continue
        if home := _homes(shape).get(name):
            raise source.error(f"unknown field here; did you mean {field_name(home)}?", *path)
        assumptions.add("Ignored unknown fields", f"{field_name(path)} of {source.subject}")


def refuse_unknown_fields(source: Sourced, shape: type[schema.Object]) -> None:
    """For a kind in which a field that is passed over would change the meaning of the rest."""
    for path, parent in _unknown_fields(source.value, shape, ()):
        if path[0] != "status" and (path[0] == "spec" or path[-1] not in _UNREAD):
            near = _near_field(str(path[-1]), parent, True)
            advice = f"did you mean {near!r}?" if near else f"use {', '.join(_fields(parent))}"
            raise source.error(f"unknown field; {advice}", *path)


@lru_cache(maxsize=1024)
def _near_field(name: str, shape: type[schema.Part], is_fully_known: bool) -> str | None:
    return nearest(name, _fields(shape), cutoff=0.75 if is_fully_known else 0.8)


@cache
def _fields(shape: type[schema.Part]) -> dict[str, type[schema.Part] | None]:
    """Each field's name, and the part that it holds, alone or in a list."""
    return {field.encode_name: _part_in(field.type) for field in msgspec.structs.fields(shape)}


def _part_in(annotation: Any) -> type[schema.Part] | None:
    if isinstance(annotation, type) and issubclass(annotation, schema.Part):
        return annotation
    return next(filter(None, map(_part_in, get_args(annotation))), None)


@cache
def _homes(shape: type[schema.Part]) -> dict[str, FieldPath]:
    """For each field's name at any depth, the shortest way to it."""
    homes: dict[str, FieldPath] = {name: (name,) for name in _fields(shape)}
    for name, part in _fields(shape).items():
        for inner, path in _homes(part).items() if part else ():
            if inner not in homes or len(path) + 1 < len(homes[inner]):
                homes[inner] = name, *path
    return homes


def _unknown_fields(
    value: Any, shape: type[schema.Part], path: FieldPath
) -> Iterator[tuple[FieldPath, type[schema.Part]]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _unknown_fields(item, shape, (*path, index))
    elif isinstance(value, dict):
        fields = _fields(shape)
        for name, inner in value.items():
            if part := fields.get(name):
                yield from _unknown_fields(inner, part, (*path, name))
            elif name not in fields:
                yield (*path, name), shape
