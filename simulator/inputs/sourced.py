"""A parsed value that remembers where it was written, for errors to point at."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from simulator.inputs.wording import printable
from simulator.inputs.yaml_values import FieldPath, find_line
from simulator.model.cluster import InputError


class Sourced(Struct, frozen=True):
    value: Any
    # A file's name, or whatever else tells the user where to look.
    origin: str
    # Lines are only looked for once there is an error, from the text and the place within it.
    text: str = ""
    document: int = 0
    path: FieldPath = ()
    # What errors call the value, such as "Service default/web".
    subject: str = ""

    def __repr__(self) -> str:
        return f"Sourced({self.value!r}, {self.origin!r})"

    def child(self, *path: str | int) -> "Sourced":
        value = self.value
        for step in path:
            value = value[step]
        return replace(self, value=value, path=self.path + path, subject="")

    def error(self, reason: str, *field: str | int) -> InputError:
        """An error about one field of the value, or with no field, about all of it."""
        line = find_line(self.text, self.document, self.path + field) if self.text else None
        place = f"{self.origin}:{line}" if line else self.origin
        name = field_name(field if self.subject else self.path + field)
        return InputError(printable(": ".join(filter(None, (place, self.subject, name, reason)))))


def field_name(path: FieldPath) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")
