"""Traces the fields of rendered objects back to the files that they were written in."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from simulator.inputs.repository.files import text_of
from simulator.model.sourced import FieldPath, InputError, Place, Sourced

# What tells the items of a list apart when kustomize merges two, which may reorder them.
_MERGE_KEYS = ("containerPort", "port", "name")


class LayerTracer(Struct, frozen=True):
    """The last patch that sets a field to what it is, or else the object that was patched."""

    rendered: Any
    base: Sourced | None
    patches: tuple[Sourced, ...]
    kustomization: str

    def __call__(self, field: FieldPath) -> Place:
        value = Sourced(self.rendered, "").get(*field)
        # A patch repeats the object's name and the way to what it changes, without changing those.
        if not self._is_written_in(self.base, field, value):
            for patch in reversed(self.patches):
                path = _same_way(self.rendered, patch.value, field)
                if field and len(path) == len(field) and _agrees(patch.get(*path), value):
                    return patch.locate(*path)
        if not self.base:
            return Place(self.kustomization)
        return self.base.locate(*_same_way(self.rendered, self.base.value, field))

    def _is_written_in(self, source: Sourced | None, field: FieldPath, value: Any) -> bool:
        path = _same_way(self.rendered, source.value, field) if source else ()
        return source is not None and len(path) == len(field) and source.get(*path) == value


def _agrees(written: Any, rendered: Any) -> bool:
    return isinstance(written, dict | list) or bool(written == rendered)


def _same_way(rendered: Any, written: Any, field: FieldPath) -> FieldPath:
    """As much of the way to a field of `rendered` as `written` has, with its own list indexes."""
    path: list[str | int] = []
    for step in field:
        rendered = Sourced(rendered, "").get(step)
        if isinstance(written, list) and isinstance(step, int):
            found: str | int | None = _same_item(rendered, written, step)
        else:
            found = step if isinstance(written, dict) and step in written else None
        if found is None:
            break
        path.append(found)
        written = written[found]
    return tuple(path)


def _same_item(item: Any, items: list[Any], index: int) -> int | None:
    key = next((key for key in _MERGE_KEYS if isinstance(item, dict) and key in item), None)
    if key is None:
        return index if index < len(items) else None
    values = [each.get(key) if isinstance(each, dict) else None for each in items]
    if index < len(values) and values[index] == item[key]:
        return index
    return values.index(item[key]) if item[key] in values else None


def trace_to_files(
    rendered: list[Sourced], resources: list[Sourced], patches: list[Sourced], kustomization: str
) -> list[Sourced]:
    by_kind: dict[str, list[Sourced]] = defaultdict(list)
    for each in resources:
        by_kind[str(each.get("kind"))].append(each)
    traced = []
    for each in rendered:
        kind = str(each.get("kind"))
        base = _likeliest(each, by_kind[kind])
        names = {_name(each), _name(base or each)}
        own = tuple(p for p in patches if p.get("kind") == kind and _name(p) in names)
        tracer = LayerTracer(each.value, base, own, kustomization)
        origin = base.origin if base else kustomization
        traced.append(replace(each, origin=origin, text="", tracer=tracer))
    return traced


def _name(source: Sourced) -> str:
    return str(source.get("metadata", "name"))


def _likeliest(rendered: Sourced, candidates: list[Sourced]) -> Sourced | None:
    """A name may have gained a prefix and a suffix. Between equals, nothing is guessed."""
    name, namespace = _name(rendered), rendered.get("metadata", "namespace")
    ranked: dict[tuple[int, bool, bool], list[Sourced]] = defaultdict(list)
    for each in candidates:
        if (own := _name(each)) in name:
            is_in_namespace = each.get("metadata", "namespace") == namespace
            ranked[len(own), is_in_namespace, each.get("spec") == rendered.get("spec")].append(each)
    best = ranked[max(ranked)] if ranked else []
    return best[0] if len(best) == 1 else None


class TemplateTracer(Struct, frozen=True):
    """A template is not YAML, so a field is looked for by its keys, from the object's `kind` on."""

    file: str
    rendered: Any

    def __call__(self, field: FieldPath) -> Place:
        try:
            lines = text_of(Path(self.file)).split("\n")
        except InputError:
            return Place(self.file)
        kind = re.escape(str(Sourced(self.rendered, "").get("kind")))
        starts = [n for n, line in enumerate(lines) if re.match(rf"kind: *\W?{kind}\b", line)]
        if len(starts) != 1:
            return Place(self.file)
        found, indent = starts[0], -1
        for depth, step in enumerate(field):
            candidates = _children(lines, found, indent, step)
            # A loop may have written any number of items from one line.
            if isinstance(step, int) and len(candidates) == self._count(field[:depth]):
                candidates = candidates[step : step + 1]
            if len(candidates) != 1:
                break
            found, indent = candidates[0]
        return Place(self.file, found + 1)

    def _count(self, field: FieldPath) -> int:
        return len(Sourced(self.rendered, "").get(*field) or ())


_LINE = re.compile(r"( *)(- +)?([\w./-]+:)?")


def _children(lines: list[str], start: int, indent: int, step: str | int) -> list[tuple[int, int]]:
    """The line and indentation of each item, or each such key, right inside what begins there."""
    found: list[tuple[int, int, str]] = []
    for number in range(start, len(lines)):
        line = lines[number]
        if not (match := _LINE.match(line)) or line.lstrip()[:1] in ("", "#", "{"):
            continue
        spaces, dash, key = len(match[1]), match[2] or "", match[3] or ""
        is_sibling_item = bool(dash) and spaces == indent and isinstance(step, int)
        if line.startswith("---") or (number > start and spaces <= indent and not is_sibling_item):
            break
        if isinstance(step, int) and dash and number > start:
            found.append((number, spaces, "-"))
        elif isinstance(step, str) and spaces + len(dash) > indent:
            found.append((number, spaces + len(dash), key))
    outermost = min((each[1] for each in found), default=0)
    wanted = "-" if isinstance(step, int) else f"{step}:"
    return [(n, spaces) for n, spaces, key in found if spaces == outermost and key == wanted]
