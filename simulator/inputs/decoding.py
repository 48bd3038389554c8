"""Turns a document into a typed object, or into an error that names the field."""

import re
from typing import Any, TypeVar

import msgspec

from proxy.safe_yaml import without_nulls
from simulator.inputs.wording import quoted
from simulator.model.cluster import InputError
from simulator.model.sourced import Sourced

T = TypeVar("T")

_COMPLAINT = re.compile(r"Expected `(?P<expected>[^`]+)`, got `[^`]+` - at `\$(?P<path>.*)`")
_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")
_TYPE_NAMES = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "a mapping",
}


def decode(source: Sourced, shape: type[T]) -> T:
    value = source.unpacked
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError:
        # Templates leave many fields null, which Kubernetes reads as left out.
        value = without_nulls(value)
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise _explain(source, value, str(error)) from None


def in_plain_words(complaint: str) -> str:
    """Reword the types that msgspec names, such as `array | null`."""

    def reword(match: re.Match[str]) -> str:
        names = [_TYPE_NAMES[name] for name in match[1].split(" | ") if name in _TYPE_NAMES]
        return " or ".join(names) or match[0]

    return re.sub(r"`([a-z |]+)`", reword, complaint)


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
    elif path[-2:] == ["selector", "matchLabels"]:
        reason = "a Service's selector lists its labels directly"
    return source.error(reason, *path)
