"""Renders a chart with its default values."""

import re
import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from simulator.inputs.parsing import parse
from simulator.inputs.repository.files import text_of
from simulator.inputs.repository.programs import RenderError, output_of
from simulator.inputs.repository.tracing import TemplateTracer
from simulator.model.sourced import InputError, Sourced

CHART_FILE = "Chart.yaml"
_OWN_NAMES = re.compile(
    r"Chart\.yaml|requirements\.yaml|templates|charts|crds|ci|files|tests|.*values.*"
)
_RELEASE_NAME = re.compile(r"[a-z](?:[-a-z0-9]{0,51}[a-z0-9])?")
_SOURCE = re.compile(r"^---\r?\n# Source: [^/\n]*/(.*?)\r?$", re.M)
# A chart's schema may refer to others by URL, and Helm would fetch them.
_NO_SCHEMA = "--skip-schema-validation"
_REMOTE_SCHEMA = re.compile(r'"\$ref"\s*:\s*"[^#]')


def is_part_of_chart(name: str) -> bool:
    """Whether a file or folder of that name beside a Chart.yaml is the chart's own."""
    return bool(_OWN_NAMES.fullmatch(name))


def chart_at(folder: Path, namespace: str) -> "Chart | None":
    """None for one that makes no objects."""
    name = ""
    with suppress(InputError, IndexError):
        fields = parse(text_of(folder / CHART_FILE), "")[0]
        has_objects = fields.get("dependencies") or any(
            (folder / each).is_dir() for each in ("templates", "charts")
        )
        if fields.get("type") == "library" or not has_objects:
            return None
        name = str(fields.get("name"))
    return Chart(folder, name if _RELEASE_NAME.fullmatch(name) else "release", namespace)


class Chart:
    program = "helm"
    needs_program = True

    def __init__(self, folder: Path, release: str, namespace: str) -> None:
        self.folder, self.file = folder, folder / CHART_FILE
        self._arguments = [release, str(folder.absolute()), f"--namespace={namespace}"]

    def render(self) -> str:
        if not (program := shutil.which("helm")):
            raise RenderError("helm is not on PATH")
        command = [program, "template", *self._arguments, "--no-hooks"]
        with TemporaryDirectory() as empty:
            no_plugins = {"HELM_PLUGINS": empty}
            try:
                return output_of([*command, _NO_SCHEMA], no_plugins)
            except RenderError as error:
                # Helm has had the flag since 3.16.
                if f"unknown flag: {_NO_SCHEMA}" not in str(error) or self._may_fetch_schemas():
                    raise
            return output_of(command, no_plugins)

    def documents(self, output: str) -> list[Sourced]:
        found = []
        _, *pieces = _SOURCE.split(output)
        for name, text in zip(pieces[::2], pieces[1::2], strict=True):
            template = self.folder / name
            # The templates of a packed subchart have no file.
            origin = str(template if template.is_file() else self.file)
            for document in parse(text, f"the output of helm for {template}"):
                tracer = TemplateTracer(origin, document.value)
                found.append(replace(document, origin=origin, text="", tracer=tracer))
        return found

    def as_written(self) -> list[Sourced]:
        return []

    def _may_fetch_schemas(self) -> bool:
        schemas = self.folder.rglob("values.schema.json")
        is_packed = any(self.folder.rglob("*.tgz"))
        return is_packed or any(_REMOTE_SCHEMA.search(text_of(each)) for each in schemas)
