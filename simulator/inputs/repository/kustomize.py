"""Finds what each kustomization uses, which of them are leaves, and what those make."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from simulator.inputs.parsing import parse
from simulator.inputs.repository.files import Files
from simulator.inputs.repository.programs import RenderError, output_of
from simulator.inputs.repository.tracing import trace_to_files
from simulator.model.sourced import InputError, Sourced

KUSTOMIZATION_FILES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_RESOURCES = ("bases", "resources", "components")
_PATCHES = ("patchesStrategicMerge", "patches")
# These hold the settings of built-in transformers, which may name more files.
_PLUGINS = ("generators", "transformers", "validators")
_FILE_FIELDS = {
    *_RESOURCES, *_PATCHES, *_PLUGINS, "configurations", "crds", "env", "envs", "files", "path",
    "paths", "targetFilePath",
}  # fmt: skip
# With no other field, kustomize would change nothing that bears on a packet but namespaces.
_INERT = {
    "apiVersion", "kind", "metadata", "bases", "resources", "images", "buildMetadata", "namespace",
}  # fmt: skip
# Stands in for the fields of a file that can't be read.
_FAULT = "(fault)"
_REMOTE = re.compile(r"[a-z+]+://|git::|gh:|[\w.-]+@[\w.-]+[:/]|github\.com[:/]", re.I)


class Kustomization:
    def __init__(self, file: Path, fields: dict[str, Any]) -> None:
        self.file = file
        self.folder = file.parent
        self.fields = fields
        self.paths = cache(self._paths)

    def _paths(self, *fields: str) -> list[Path]:
        """The files and folders that those fields name, or that any field does."""
        chosen = {name: self.fields.get(name) for name in fields} if fields else self.fields
        names = (name for name in _file_names(chosen) if not _REMOTE.match(name))
        return [Path(os.path.normpath(self.folder / name)) for name in names]


def _file_names(value: Any, field: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _file_names(inner, name)
    elif isinstance(value, list):
        for item in value:
            yield from _file_names(item, field)
    elif isinstance(value, str) and field in _PLUGINS and ": " in value:
        with suppress(InputError):
            yield from _file_names([each.value for each in parse(value, "")])
    elif isinstance(value, str) and field in _FILE_FIELDS and not {"\n", "\0"} & set(value.strip()):
        # A generator's file may be given a key, as KEY=FILE.
        yield (value.split("=", 1)[-1] if field == "files" else value).strip()


class Kustomizations:
    """Those that have been come upon, within the folder that is read or outside it."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self._by_folder: dict[str, Kustomization | None] = {}
        self._used: set[str] = set()
        self._real_folder = cache(os.path.realpath)
        self._real = cache(self._real_path)
        self.layers = cache(self._layers)

    def at(self, folder: Path) -> Kustomization | None:
        if (real := self._real(folder)) not in self._by_folder:
            file = next(filter(os.path.isfile, (folder / n for n in KUSTOMIZATION_FILES)), None)
            self._by_folder[real] = self._read(file) if file else None
        return self._by_folder[real]

    def leaves(self, folders: Sequence[Path]) -> tuple[list["Overlay"], list[Kustomization]]:
        """Those that no other uses: the overlays, and the components."""
        found = list(filter(None, map(self.at, folders)))
        inner: set[Kustomization] = set()
        overlays = {each: Overlay(each, self) for each in found}
        for each, overlay in overlays.items():
            self._used.update(map(self._real, (each.file, *each.paths(), *overlay.plugin_files)))
            # In a circle each uses the other, and kustomize should get to say so.
            inner.update(used for used in overlay.layers[:-1] if each not in self.layers(used))
        leaves = [each for each in found if each not in inner]
        components = [each for each in leaves if each.fields.get("kind") == "Component"]
        return [overlays[each] for each in leaves if each not in components], components

    def uses(self, path: Path) -> bool:
        return self._real_path(path) in self._used

    def _real_path(self, path: Path) -> str:
        folder, name = os.path.split(path)
        if name in ("", ".", "..") or os.path.islink(path):  # noqa: PTH114
            return os.path.realpath(path)
        return f"{self._real_folder(folder).rstrip(os.sep)}{os.sep}{name}"

    def _layers(self, top: Kustomization) -> list[Kustomization]:
        """It and all that it uses, each after those that it uses in turn."""
        ordered, seen = [], {top}
        stack = [(top, iter(top.paths(*_RESOURCES, *_PLUGINS)))]
        while stack:
            if (path := next(stack[-1][1], None)) is None:
                ordered.append(stack.pop()[0])
            elif (used := self.at(path)) and used not in seen:
                seen.add(used)
                stack.append((used, iter(used.paths(*_RESOURCES, *_PLUGINS))))
        return ordered

    def _read(self, file: Path) -> Kustomization | None:
        try:
            documents = self.files.documents(file)
        except InputError as error:
            return Kustomization(file, {_FAULT: str(error)})
        fields = documents[0].value if documents else {}
        if not isinstance(fields, dict):
            return Kustomization(file, {_FAULT: "it is not a mapping"})
        # Flux has a resource of the same name, and often in a file of that name.
        is_flux = "fluxcd.io" in str(fields.get("apiVersion"))
        return None if is_flux else Kustomization(file, fields)


class Overlay:
    program = "kustomize"

    def __init__(self, top: Kustomization, known: Kustomizations) -> None:
        self.folder, self.file = top.folder, top.file
        self.layers = known.layers(top)
        self._known = known

    @cached_property
    def needs_program(self) -> bool:
        changes = (name for each in self.layers for name, v in each.fields.items() if v)
        return bool(self._obstacle) or not _INERT.issuperset(changes)

    @cached_property
    def plugin_files(self) -> list[Path]:
        """The files that its transformers name."""
        return [path for each in self._plugins for path in each.paths()]

    @property
    def manifests(self) -> list[Path]:
        """The files of its resources and patches."""
        paths = (path for each in self.layers for path in each.paths(*_RESOURCES, *_PATCHES))
        return list(filter(os.path.isfile, paths))

    def render(self) -> str:
        if self._obstacle:
            raise RenderError(self._obstacle)
        # Without flags, both refuse plugins, Helm charts and files from outside a layer's folder.
        if program := shutil.which("kustomize"):
            return output_of([program, "build", str(self.folder.absolute())])
        if program := shutil.which("kubectl"):
            return output_of([program, "kustomize", str(self.folder.absolute())])
        raise RenderError("neither kustomize nor kubectl is on PATH")

    def documents(self, output: str) -> list[Sourced]:
        rendered = parse(output, f"the output of kustomize for {self.folder}")
        patches = self._documents(self.layers, _PATCHES)
        return trace_to_files(rendered, self.as_written(), patches, str(self.file))

    def as_written(self) -> list[Sourced]:
        """Its resources in their namespaces, with none of its other changes."""
        made: dict[Kustomization, dict[tuple[Path, str], None]] = {}
        for layer in self.layers:
            own = str(layer.fields.get("namespace") or "")
            files: dict[tuple[Path, str], None] = {}
            for path in layer.paths(*_RESOURCES):
                inner = made.get(used, {}) if (used := self._known.at(path)) else [(path, "")]
                files |= {(file, own or namespace): None for file, namespace in inner}
            made[layer] = files
        return [
            _moved(item, namespace)
            for file, namespace in made[self.layers[-1]]
            for document in self._documents_in(file)
            for item in _items(document)
            if not item.get("metadata", "annotations", "config.kubernetes.io/local-config")
        ]

    def _documents(self, layers: list[Kustomization], fields: Sequence[str]) -> list[Sourced]:
        paths = (path for layer in layers for path in layer.paths(*fields))
        return [document for path in paths for document in self._documents_in(path)]

    def _documents_in(self, path: Path) -> list[Sourced]:
        with suppress(InputError):
            return self._known.files.documents(path)
        return []

    @cached_property
    def _plugins(self) -> list[Kustomization]:
        """The settings of each transformer, whose paths are those of the layer that uses it."""
        found = []
        for layer in self.layers:
            folders = filter(None, map(self._known.at, layer.paths(*_PLUGINS)))
            nested = [each for folder in folders for each in self._known.layers(folder)]
            documents = self._documents([layer], _PLUGINS) + self._documents(nested, _RESOURCES)
            found += [Kustomization(layer.file, {"plugin": each.value}) for each in documents]
        return found

    @cached_property
    def _obstacle(self) -> str:
        """Why kustomize must not be run on it, or need not be."""
        for each in (*self.layers, *self._plugins):
            if fault := each.fields.get(_FAULT):
                return str(fault)
            if remote := next(filter(_REMOTE.match, _file_names(each.fields)), None):
                return f"{each.file} names {remote[:200]}, which would have to be fetched"
            if each.fields.get("helmCharts") or each.fields.get("helmChartInflationGenerator"):
                return f"{each.file} has helmCharts, which need a plugin"
        return next(self._broken_resources(), "")

    def _broken_resources(self) -> Iterator[str]:
        for index, layer in enumerate(self.layers):
            for path in layer.paths(*_RESOURCES):
                if used := self._known.at(path):
                    if used not in self.layers[:index]:
                        yield f"{layer.file} and {used.file} use each other"
                elif not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for long names
                    yield f"{layer.file} names {path}, which is no file and has no kustomization"
                else:
                    try:
                        self._known.files.documents(path)
                    except InputError as error:
                        yield str(error)


def _items(source: Sourced) -> list[Sourced]:
    items = source.get("items")
    if not isinstance(items, list):
        return [source]
    return [source.child("items", index) for index in range(len(items))]


def _moved(source: Sourced, namespace: str) -> Sourced:
    if not namespace or not isinstance(metadata := source.get("metadata"), dict):
        return source
    field = "name" if source.get("kind") == "Namespace" else "namespace"
    return replace(source, value=source.value | {"metadata": metadata | {field: namespace}})
