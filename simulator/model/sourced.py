"""A parsed value that remembers where it was written, for errors and findings to point at."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from msgspec import Raw, Struct, json
from msgspec.structs import replace

from proxy.safe_yaml import FieldPath as FieldPath
from proxy.safe_yaml import find_line


class InputError(ValueError):
    """The user's input can't be used. The message names the file, object and field."""

    @property
    def refusal(self) -> "Refusal | None":
        """The message's parts, if it is about a document."""
        return next((each for each in self.args if isinstance(each, Refusal)), None)


class Place(NamedTuple):
    file: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Sourced(Struct, frozen=True):
    # In a long List, bulky fields are left as JSON, which `get` and `unpacked` decode on demand.
    value: Any
    # A file's name, or whatever else tells the user where to look.
    origin: str
    # Lines are only looked for on demand, from the text and the place within it.
    text: str = ""
    lines_before: int = 0
    document: int = 0
    path: FieldPath = ()
    # What errors call the object, such as "Service default/web", and the way from it to the value.
    subject: str = ""
    within: FieldPath = ()
    # The fields that its document gives twice.
    repeated: tuple[FieldPath, ...] = ()
    # A scenario's objects need only make sense; they are never given to kubectl.
    is_sketch: bool = False
    # For a rendered document or a long List: where each of its fields was written.
    tracer: Callable[[FieldPath], Place] | None = None

    def __repr__(self) -> str:
        return f"Sourced({self.value!r}, {self.origin!r})"

    def get(self, *field: str | int) -> Any:
        """What was written there, or None."""
        value = self.value
        try:
            for step in field:
                value = value[step] if isinstance(value, dict | list) else None  # type: ignore[index]
                if type(value) is Raw:
                    value = json.decode(value)
        except (LookupError, TypeError):
            return None
        return value

    @property
    def unpacked(self) -> Any:
        value = self.value
        if type(value) is not dict or Raw not in map(type, value.values()):
            return value
        return {name: self.get(name) for name in value}

    @property
    def was_applied(self) -> bool:
        """Whether it came out of an API server."""
        return bool(self.get("metadata", "uid") or self.get("metadata", "resourceVersion"))

    def child(self, *path: str | int) -> "Sourced":
        within = self.within + path if self.subject else ()
        return replace(self, value=self.get(*path), path=self.path + path, within=within)

    def locate(self, *field: str | int) -> Place:
        """Where the field is written, or as much of the way to it as is."""
        if self.tracer:
            return self.tracer(self.path + field)
        line = find_line(self.text, self.document, self.path + field) if self.text else None
        return Place(self.origin, line and line + self.lines_before)

    def line(self, *field: str | int) -> int | None:
        return self.locate(*field).line

    def error(self, reason: str, *field: str | int) -> InputError:
        """An error about one field of the value, or with no field, about all of it."""
        return InputError(Refusal(self, reason, field))


class Refusal(Struct, frozen=True):
    """Why an object, or a whole file, can't be used."""

    source: Sourced
    reason: str
    field: FieldPath = ()
    code: Literal["invalid", "clash", "unreadable"] = "invalid"

    @property
    def place(self) -> Place:
        return self.source.locate(*self.field)

    @property
    def field_name(self) -> str:
        source = self.source
        return field_name((source.within if source.subject else source.path) + self.field)

    def __str__(self) -> str:
        parts = str(self.place), self.source.subject, self.field_name, self.reason
        return printable(": ".join(filter(None, parts)))


def field_name(path: FieldPath) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")


def printable(text: str) -> str:
    """`text` with nothing in it that a terminal would obey."""
    return text if text.isprintable() else repr(text)[1:-1]
