"""Reads a KubeProxyConfiguration file. Each field's type decides how its text is read."""

import difflib
import re
from collections.abc import Callable
from typing import Any, get_args, get_origin

from msgspec import structs

from proxy import safe_yaml
from proxy.config import values
from proxy.config.document import documents
from proxy.config.errors import ConfigError
from proxy.config.schema import API_VERSION, KIND, Given, KubeProxyConfiguration, Section, updated
from proxy.safe_yaml import FieldPath

_MAX_WARNINGS = 1000

_SCALARS: dict[Any, Callable[[str], Any]] = {
    str: str,
    bool: lambda text: values.parse_bool(_true_or_false(text)),
    int: lambda text: values.parse_int(re.sub(r"\.0+$", "", text)),
    float: values.parse_float,
    values.Duration: values.parse_duration,
    values.Quantity: values.parse_quantity,
}


class ConfigFile:
    """What a file sets, where, and what is wrong with it. A field that is null is not set."""

    def __init__(self, path: str, content: bytes) -> None:
        self._path = path
        self._text = safe_yaml.to_text(content, "replace")
        self.faults: list[str] = []
        self.warnings: list[str] = []
        self._index, document = self._choose(content)
        for field in document.repeated:
            self._warn(field, f"{_name(field)!r} is set twice; the last value is used")
        self._set: set[str] = set()
        self.given = self._section(document.value, KubeProxyConfiguration, ())

    def locate(self, field: str) -> str:
        place = self._place(tuple(field.split("."))) if field in self._set else self._path
        return f"{place}: {field}"

    def _place(self, field: FieldPath) -> str:
        return f"{self._path}:{safe_yaml.find_line(self._text, self._index, field)}"

    def _choose(self, content: bytes) -> tuple[int, safe_yaml.Document]:
        found = list(documents(self._path, content).items())
        headers = [_header(document.value) for _, document in found]
        if (API_VERSION, KIND) not in headers:
            first = "apiVersion {!r} and kind {!r}".format(*headers[0]) if found else "nothing"
            raise ConfigError(
                f"{self._path}: expected apiVersion {API_VERSION} and kind {KIND}, found {first}"
            )
        if len(found) > 1:
            self.warnings.append(f"{self._path}: only the first {KIND} document is read")
        return found[headers.index((API_VERSION, KIND))]

    def _section(self, written: Any, section: type[Section], parent: FieldPath) -> Given:
        kinds = {info.encode_name: info.type for info in structs.fields(section)}
        given: Given = {}
        for name, value in _mapping(written).items():
            field = *parent, name
            if name not in kinds:
                near = difflib.get_close_matches(name[:64], kinds, n=1, cutoff=0.75)
                hint = f"; did you mean {near[0]}?" if near else ""
                self._warn(field, f"unknown field {_name(field)!r} is ignored{hint}")
            elif value is not None:
                self._set.add(_name(field))
                given |= self._field(value, kinds[name], field)
        return given

    def _field(self, written: Any, kind: Any, field: FieldPath) -> Given:
        try:
            if _is_section(kind):
                return self._section(written, kind, field)
            return {_name(field): self._value(written, kind, field)}
        except ConfigError:
            raise
        except ValueError as error:
            self.faults.append(f"{self._place(field)}: {_name(field)}: {error}")
            return {}

    def _value(self, written: Any, kind: Any, field: FieldPath) -> Any:
        if _is_section(kind):
            return updated(kind(), self._section(written, kind, field), f"{_name(field)}.")
        if get_origin(kind) is dict:
            return {key: self._value(each, bool, field) for key, each in _mapping(written).items()}
        if get_origin(kind) is tuple:
            if not isinstance(written, list):
                raise ValueError("expected a list, such as [a, b]")
            items = enumerate(written)
            return tuple(self._value(each, get_args(kind)[0], (*field, n)) for n, each in items)
        if not isinstance(text := "" if written is None else written, str):
            raise ValueError("expected a single value, not a list or a mapping")
        # Alone among durations, this one may be a number of nanoseconds.
        is_nanoseconds = field == ("logging", "flushFrequency") and text[-1:].isdigit()
        return _SCALARS[kind](text + "ns" * is_nanoseconds)

    def _warn(self, field: FieldPath, message: str) -> None:
        if len(self.warnings) >= _MAX_WARNINGS:
            raise ConfigError(f"{self._path}: over {_MAX_WARNINGS} unknown or repeated fields")
        self.warnings.append(f"{self._place(field)}: {message}")


def _name(field: FieldPath) -> str:
    return ".".join(step for step in field if isinstance(step, str))


def _header(written: Any) -> tuple[str, ...]:
    fields = written if isinstance(written, dict) else {}
    return tuple(str(fields.get(name) or "")[:80] for name in ("apiVersion", "kind"))


def _mapping(written: Any) -> dict[str, Any]:
    if not isinstance(written, dict):
        raise ValueError("expected a mapping of names to values")
    return written


def _true_or_false(text: str) -> str:
    word = safe_yaml.as_kubectl(text.lower())
    return str(word) if isinstance(word, bool) else text


def _is_section(kind: Any) -> bool:
    return get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Section)
