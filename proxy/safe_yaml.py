"""What reading a config file and a kubeconfig have in common."""

from collections.abc import Iterator, Sequence
from typing import Any

import yaml
from yaml import events

# Like Go's parser and unlike the pure Python one, libyaml takes JSON that is indented with tabs.
Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_STARTS = (events.MappingStartEvent, events.SequenceStartEvent)
_ENDS = (events.MappingEndEvent, events.SequenceEndEvent)


def depths(text: str | bytes) -> Iterator[int]:
    """The nesting at each event. The composer recurses, in C, so check it before loading."""
    depth = 0
    for event in yaml.parse(text, Loader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        yield depth


def line_index(error: yaml.MarkedYAMLError) -> int:
    return error.problem_mark.line if error.problem_mark else 0


def cause_of(error: yaml.MarkedYAMLError, text: str) -> str:
    """Unlike the parser's own message, it doesn't quote the line, which may hold a secret."""
    index = line_index(error)
    line = "".join(text.splitlines()[index : index + 1])
    if line.lstrip(" ").startswith("\t") and not text.lstrip().startswith("{"):
        return "a tab is used for indentation, where YAML needs spaces"
    return ", ".join(filter(None, (error.context, error.problem)))


def find_line(text: str, document: int, path: Sequence[str | int]) -> int | None:
    """The line of the value at `path`, or of as much of `path` as exists. It parses again."""
    next_event: Any = Loader(text).get_event
    line = None
    try:
        while document >= 0 and (event := next_event()):
            document -= type(event) is events.DocumentStartEvent
        event = next_event()
        line = event.start_mark.line + 1 if event else None
        for step in path:
            if not (found := _find_child(next_event, event, step)):
                break
            line, event = found
    except yaml.YAMLError:
        # Some JSON is not YAML.
        return None
    return line


def _find_child(next_event: Any, parent: Any, step: str | int) -> tuple[int, Any] | None:
    is_mapping = type(parent) is events.MappingStartEvent
    index = 0
    while isinstance(parent, _STARTS) and not isinstance(first := next_event(), _ENDS):
        value = next_event() if is_mapping else first
        if step == (getattr(first, "value", None) if is_mapping else index):
            return first.start_mark.line + 1, value
        open_collections = int(isinstance(value, _STARTS))
        while open_collections:
            event = next_event()
            open_collections += isinstance(event, _STARTS) - isinstance(event, _ENDS)
        index += 1
    return None
