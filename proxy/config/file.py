"""Reads a KubeProxyConfiguration file. Each field's type decides how its text is read."""

import difflib
import re
from collections.abc import Callable
from typing import Any, get_args, get_origin

from msgspec import structs
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from proxy.config import values
from proxy.config.document import MAX_DEPTH, documents, is_null
from proxy.config.errors import ConfigError
from proxy.config.schema import API_VERSION, KIND, Given, KubeProxyConfiguration, Section, updated

_MAX_WARNINGS = 1000

_YAML_BOOLS = {
    "y": "true",
    "yes": "true",
    "on": "true",
    "n": "false",
    "no": "false",
    "off": "false",
}

_SCALARS: dict[Any, Callable[[str], Any]] = {
    str: str,
    bool: lambda text: values.parse_bool(_YAML_BOOLS.get(text.lower(), text)),
    int: lambda text: values.parse_int(re.sub(r"\.0+$", "", text)),
    float: values.parse_float,
    values.Duration: values.parse_duration,
    values.Quantity: values.parse_quantity,
}


class ConfigFile:
    """What a file sets, where, and what is wrong with it. A field that is null is not set."""

    def __init__(self, path: str, content: bytes) -> None:
        self._path = path
        self._lines: dict[str, int] = {}
        self._mappings: dict[int, dict[str, tuple[Node, Node]]] = {}
        self.faults: list[str] = []
        self.warnings: list[str] = []
        self.given = self._section(self._choose(content), KubeProxyConfiguration, "")

    def locate(self, field: str) -> str:
        line = self._lines.get(field)
        return f"{self._path}:{line}: {field}" if line else f"{self._path}: {field}"

    def _choose(self, content: bytes) -> Node:
        nodes = documents(self._path, content)
        headers = [self._header(node) for node in nodes]
        if (API_VERSION, KIND) not in headers:
            found = "apiVersion {!r} and kind {!r}".format(*headers[0]) if nodes else "nothing"
            raise ConfigError(
                f"{self._path}: expected apiVersion {API_VERSION} and kind {KIND}, found {found}"
            )
        if len(nodes) > 1:
            self.warnings.append(f"{self._path}: only the first {KIND} document is read")
        return nodes[headers.index((API_VERSION, KIND))]

    def _header(self, node: Node) -> tuple[str, ...]:
        entries = self._entries(node, "") if isinstance(node, MappingNode) else {}
        found = (entries[key][1] if key in entries else None for key in ("apiVersion", "kind"))
        return tuple(value.value if isinstance(value, ScalarNode) else "" for value in found)

    def _entries(self, node: Node, prefix: str, depth: int = 0) -> dict[str, tuple[Node, Node]]:
        """A mapping's keys and values by name, with `<<` merged in."""
        if not isinstance(node, MappingNode) or depth > MAX_DEPTH:
            raise ValueError("expected a mapping of names to values")
        # Remembered, so that aliases can't multiply the work.
        if id(node) in self._mappings:
            return self._mappings[id(node)]
        own = self._mappings[id(node)] = {}
        merged: dict[str, tuple[Node, Node]] = {}
        for key, value in node.value:
            name = key.value if isinstance(key, ScalarNode) else "?"
            if name == "<<":
                sources = value.value if isinstance(value, SequenceNode) else [value]
                for source in dict.fromkeys(sources):
                    merged = self._merge_source(source, prefix, depth) | merged
                continue
            if name in own:
                self._warn(key, f"{prefix + name!r} is set twice; the last value is used")
            own[name] = key, value
        own.update(merged | own)
        return own

    def _merge_source(self, node: Node, prefix: str, depth: int) -> dict[str, tuple[Node, Node]]:
        try:
            return self._entries(node, prefix, depth + 1)
        except ValueError as error:
            raise ConfigError(f"{self._path}:{node.start_mark.line + 1}: <<: {error}") from None

    def _section(self, node: Node, section: type[Section], prefix: str) -> Given:
        kinds = {info.encode_name: info.type for info in structs.fields(section)}
        given: Given = {}
        for name, (key, value) in self._entries(node, prefix).items():
            if name not in kinds:
                near = difflib.get_close_matches(name[:64], kinds, n=1, cutoff=0.75)
                hint = f"; did you mean {near[0]}?" if near else ""
                self._warn(key, f"unknown field {prefix + name!r} is ignored{hint}")
            elif not is_null(value):
                self._lines[prefix + name] = key.start_mark.line + 1
                given |= self._field(value, kinds[name], prefix + name)
        return given

    def _field(self, node: Node, kind: Any, field: str) -> Given:
        try:
            if _is_section(kind):
                return self._section(node, kind, f"{field}.")
            return {field: self._value(node, kind, field)}
        except ConfigError:
            raise
        except ValueError as error:
            self.faults.append(f"{self.locate(field)}: {error}")
            return {}

    def _value(self, node: Node, kind: Any, field: str) -> Any:
        if _is_section(kind):
            return updated(kind(), self._section(node, kind, f"{field}."), f"{field}.")
        if get_origin(kind) is dict:
            entries = self._entries(node, f"{field}.").items()
            return {name: self._value(value, bool, field) for name, (_, value) in entries}
        if get_origin(kind) is tuple:
            if not isinstance(node, SequenceNode):
                raise ValueError("expected a list, such as [a, b]")
            return tuple(self._value(item, get_args(kind)[0], field) for item in node.value)
        if not isinstance(node, ScalarNode):
            raise ValueError("expected a single value, not a list or a mapping")
        # Alone among durations, this one may be a number of nanoseconds.
        is_nanoseconds = field == "logging.flushFrequency" and node.value[-1:].isdigit()
        return _SCALARS[kind](node.value + "ns" * is_nanoseconds)

    def _warn(self, key: Node, message: str) -> None:
        if len(self.warnings) >= _MAX_WARNINGS:
            raise ConfigError(f"{self._path}: over {_MAX_WARNINGS} unknown or repeated fields")
        self.warnings.append(f"{self._path}:{key.start_mark.line + 1}: {message}")


def _is_section(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Section)
