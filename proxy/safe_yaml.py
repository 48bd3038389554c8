"""What reading a config file and a kubeconfig have in common."""

from collections.abc import Iterator
from typing import Any

import yaml

# Like Go's parser and unlike the pure Python one, libyaml takes JSON that is indented with tabs.
Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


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
