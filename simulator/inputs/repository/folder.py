"""Sorts what lies in a folder into overlays, charts, loose manifests and the rest."""

import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from simulator.inputs.limits import MAX_FILES, MAX_RENDERS_AT_ONCE
from simulator.inputs.parsing import is_scenario
from simulator.inputs.repository import helm, kustomize
from simulator.inputs.repository.files import Files, NoManifestError, UnreadableError
from simulator.inputs.repository.parts import LIKE_A_PATCH, UNLISTED, Contents, Part, Reading
from simulator.inputs.repository.programs import RenderError
from simulator.inputs.wording import printable
from simulator.model.sourced import InputError

_SUFFIXES = (".yaml", ".yml", ".json")
_PATCH = re.compile(r"(?<![a-z])patch(es)?(?![a-z])", re.I)


class Folder:
    def __init__(self, root: Path, reading: Reading, contents: Contents) -> None:
        self._root = root
        self._reading = reading
        self._contents = contents
        self._files = Files(reading)
        self._kustomizations = kustomize.Kustomizations(self._files)
        self._charts: list[helm.Chart] = []
        # By name, since paths are slow to hash.
        self._kustomized: dict[str, Path] = {}

    def read(self) -> None:
        """Add what it holds to the contents."""
        paths = list(self._walk())
        if not paths and not self._charts and not self._kustomized and not self._reading.exclude:
            raise InputError(printable(f"{self._root}: holds no .yaml, .yml or .json file"))
        leaves, unused = self._kustomizations.leaves(sorted(self._kustomized.values()))
        for component in unused:
            self._contents.pass_over(component.folder, "it is a component that no overlay uses")
        renders: list[kustomize.Overlay | helm.Chart] = [*leaves, *self._charts]
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_RENDERS_AT_ONCE))
        try:
            started = [(each, self._start(pool, each)) for each in renders]
            for path in paths:
                self._read_loose(path)
            for each, finish in started:
                self._finish(each, finish)
        finally:
            pool.shutdown(cancel_futures=True)

    def _walk(self) -> Iterator[Path]:
        def note(error: OSError) -> None:
            self._contents.pass_over(error.filename, f"can't be read: {error.strerror}", True)

        count = 0
        for parent, folders, files in os.walk(self._root, onerror=note):
            folder = Path(parent)
            is_chart = self._note_renders(folder, files)
            wanted = [name for name in files if name.lower().endswith(_SUFFIXES)]
            folders[:] = self._kept(folder, folders, is_chart)
            if (count := count + len(wanted)) > MAX_FILES:
                reason = f"holds more than the limit of {MAX_FILES:,} files"
                raise InputError(printable(f"{self._root}: {reason}"))
            yield from (folder / name for name in self._kept(folder, wanted, is_chart))

    def _note_renders(self, folder: Path, files: list[str]) -> bool:
        """Whether it is a chart's folder."""
        if self._reading.is_sketch:
            return False
        recipes = {*kustomize.KUSTOMIZATION_FILES, helm.CHART_FILE}.intersection(files)
        names = {name for name in recipes if not self._excludes(folder, name)}
        if names - {helm.CHART_FILE} and self._kustomizations.at(folder):
            self._kustomized[str(folder)] = folder
        if helm.CHART_FILE in names and (chart := helm.chart_at(folder, self._reading.namespace)):
            self._charts.append(chart)
        return helm.CHART_FILE in files

    def _kept(self, folder: Path, names: list[str], is_chart: bool) -> list[str]:
        kept = []
        for name in sorted(names):
            if name.startswith(".") or (is_chart and helm.is_part_of_chart(name)):
                continue
            if self._excludes(folder, name):
                self._contents.pass_over(folder / name, "it is excluded")
            else:
                kept.append(name)
        return kept

    def _excludes(self, folder: Path, name: str) -> bool:
        return bool(self._reading.exclude) and self._reading.excludes(folder / name, self._root)

    def _read_loose(self, path: Path) -> None:
        if self._kustomized and self._kustomizations.uses(path):
            return
        try:
            if reason := self._why_not_whole(path):
                self._read_scenario(path, reason)
            else:
                self._contents.parts.append(Part(str(path), self._files.objects(path)))
        except NoManifestError as error:
            self._contents.pass_over(path, str(error))
        except UnreadableError as error:
            self._contents.pass_over(path, str(error), is_failure=True)
        except InputError as error:
            if not self._reading.keep_going or not error.refusal:
                raise
            self._contents.refuse(error.refusal)

    def _refuse_broken(self, paths: list[Path]) -> None:
        """Broken YAML is as much a fault in an overlay as in a loose file."""
        for path in paths if self._reading.keep_going else ():
            error = self._files.fault_in(path)
            if error and error.refusal and not self._reading.excludes(path, self._root):
                self._contents.refuse(error.refusal)

    def _why_not_whole(self, path: Path) -> str:
        """A patch that has been taken out of its kustomization looks like any object."""
        if (os.path.dirname(path) or os.curdir) in self._kustomized:  # noqa: PTH120
            return UNLISTED
        if self._kustomized and _PATCH.search("/".join(path.parts[len(self._root.parts) :])):
            return LIKE_A_PATCH
        return ""

    def _read_scenario(self, path: Path, reason: str) -> None:
        if not self._files.may_be_scenario(path):
            raise NoManifestError(reason)
        scenarios = [each for each in self._files.objects(path) if is_scenario(each.value)]
        self._contents.parts.append(Part(str(path), scenarios))

    def _start(
        self, pool: ThreadPoolExecutor, recipe: kustomize.Overlay | helm.Chart
    ) -> Callable[[], str] | None:
        is_wanted = self._reading.render and recipe.needs_program
        return pool.submit(recipe.render).result if is_wanted else None

    def _finish(
        self, recipe: kustomize.Overlay | helm.Chart, output: Callable[[], str] | None
    ) -> None:
        part = Part(str(recipe.folder), [], recipe.program)
        try:
            part.documents = recipe.documents(output()) if output else recipe.as_written()
            if recipe.needs_program and not output:
                part.is_partial = True
                self._contents.pass_over(recipe.file, "it was not rendered, as --no-render asks")
        except (RenderError, InputError) as error:
            self._contents.pass_over(recipe.file, f"it was not rendered: {error}", is_failure=True)
            part.documents, part.is_partial = recipe.as_written(), True
        if part.is_partial and isinstance(recipe, kustomize.Overlay):
            self._refuse_broken(recipe.manifests)
        if part.documents:
            self._contents.parts.append(part)
        elif not part.is_partial:
            self._contents.pass_over(recipe.file, "it makes no objects")
