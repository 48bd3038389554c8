"""How an input is to be read, and what was found in it."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from simulator.inputs.long_lists import Progress, silently
from simulator.inputs.wording import some_of
from simulator.model.sourced import Refusal, Sourced

# Why a file that holds objects is passed over all the same.
UNLISTED = "its folder's kustomization doesn't list it"
LIKE_A_PATCH = "it is named as a patch, and no kustomization uses it"


class Reading(Struct, frozen=True):
    render: bool = True
    exclude: tuple[str, ...] = ()
    # That in which charts are rendered.
    namespace: str = "default"
    # A manifest in a folder that can't be parsed is then listed, and stops nothing.
    keep_going: bool = False
    # A scenario's folders hold plain files, whatever their names.
    is_sketch: bool = False
    progress: Progress = silently

    def excludes(self, path: Path, root: Path) -> bool:
        """A glob may match the path as it is shown, or any run of its names below `root`."""
        if not self.exclude:
            return False
        names = path.parts[len(root.parts) :]
        runs = ["/".join(names[a:b]) for b in range(len(names) + 1) for a in range(b)]
        runs += [each.as_posix() for each in (path, *path.parents[: len(names)], path.absolute())]
        return any(fnmatchcase(run, glob) for glob in self._globs() for run in runs)

    def _globs(self) -> set[str]:
        plain = {each.removeprefix("./").removesuffix("/**").rstrip("/") for each in self.exclude}
        # `**/` may stand for no folder at all.
        return plain | {each.replace("**/", "") for each in plain}


class PassedOver(NamedTuple):
    path: str
    reason: str
    # It may hold objects that should have been judged, as when its render failed.
    is_failure: bool = False


class Part(Struct):
    """One file, or the whole of an overlay or a chart."""

    name: str
    documents: list[Sourced]
    # "kustomize" or "helm".
    rendered_by: str = ""
    # An overlay that was not rendered, and so lacks its patches.
    is_partial: bool = False
    # The user named this very file.
    is_named: bool = False


class Contents(Struct):
    parts: list[Part] = []
    passed_over: list[PassedOver] = []
    refused: list[Refusal] = []

    @property
    def documents(self) -> list[Sourced]:
        return [document for part in self.parts for document in part.documents]

    @property
    def failures(self) -> list[str]:
        return [f"{each.path}: {each.reason}" for each in self.passed_over if each.is_failure]

    @property
    def assumptions(self) -> list[str]:
        """What it means to take all of it for one cluster."""
        rendered = [each for each in self.parts if each.rendered_by]
        statements = {
            "Took several overlays or charts to be one cluster": rendered if rendered[1:] else [],
            "Rendered with their default values": [e for e in rendered if e.rendered_by == "helm"],
            "Read without their patches and other changes": [e for e in rendered if e.is_partial],
        }
        names = {statement: [e.name for e in parts] for statement, parts in statements.items()}
        names["Left out files that no kustomization uses; name any with -f to read it"] = [
            each.path for each in self.passed_over if each.reason in (UNLISTED, LIKE_A_PATCH)
        ]
        return [f"{statement}: {some_of(each)}." for statement, each in names.items() if each]

    def refuse(self, refusal: Refusal) -> None:
        """A file that can't be parsed, once, however many overlays use it."""
        if not any(each.source.origin == refusal.source.origin for each in self.refused):
            self.refused.append(replace(refusal, code="unreadable"))

    def pass_over(self, path: str | Path, reason: str, is_failure: bool = False) -> None:
        self.passed_over.append(PassedOver(str(path), reason, is_failure))
