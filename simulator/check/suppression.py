"""The findings that users have chosen to live with: by an annotation, or in a config file."""

import os
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import Struct

from simulator.check.codes import ALL_CODES
from simulator.check.finding import Finding, Severity
from simulator.inputs import read_file
from simulator.inputs.decoding import decode
from simulator.inputs.wording import quoted, suggestion
from simulator.model.cluster import Cluster
from simulator.model.sourced import FieldPath, Sourced

ANNOTATION = "kube-proxy-sim/ignore"
CONFIG_NAMES = (".kube-proxy-sim.yaml", ".kube-proxy-sim.yml")
THRESHOLDS = (*map(str, Severity), "never")
_ANNOTATION_FIELD = ("metadata", "annotations", ANNOTATION)
_EVERY_CODE = "*"


class Rule(Struct, forbid_unknown_fields=True):
    """It suppresses a finding that meets all of its conditions."""

    code: str | list[str] = []
    path: str | list[str] = []
    object: str | list[str] = []
    # For the file's readers.
    reason: str = ""


class Config(Struct, forbid_unknown_fields=True, rename="camel"):
    fail_on: str = Severity.ERROR
    exclude: str | list[str] = []
    ignore: list[Rule] = []


class Suppression:
    def __init__(self, path: Path | None = None) -> None:
        self.config = _read_config(path) if path else Config()
        # Its paths start there.
        self.folder = path.parent if path else Path()

    @property
    def exclude(self) -> list[str]:
        return _as_list(self.config.exclude)

    def covers(self, finding: Finding) -> bool:
        paths = [self._from_folder(each) for each in (finding.file, *finding.clusters) if each]
        return any(
            _allows(rule.code, [finding.code])
            and _allows(rule.object, [finding.object])
            and _allows(_as_path_globs(rule.path), paths)
            for rule in self.config.ignore
        )

    def _from_folder(self, path: str) -> str:
        return Path(os.path.relpath(path, self.folder)).as_posix()


def find_config(sources: Sequence[str]) -> Path | None:
    """The one at the top of a lone input folder, or else the working folder's."""
    folders = [Path(sources[0]), Path()] if len(sources) == 1 else [Path()]
    paths = (folder / name for folder in folders for name in CONFIG_NAMES)
    return next(filter(os.path.isfile, paths), None)


def _as_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


class Annotations:
    def __init__(self, cluster: Cluster) -> None:
        refused = (refusal.source for refusal in cluster.refused)
        sources = (each for each in (*cluster.sources.values(), *refused) if each.subject)
        self._sources = {each.subject: each for each in sources if each.get(*_ANNOTATION_FIELD)}

    def cover(self, finding: Finding) -> bool:
        source = self._sources.get(finding.object)
        return source is not None and not {finding.code, _EVERY_CODE}.isdisjoint(_codes(source))

    def mistakes(self) -> Iterator[Finding]:
        for subject, source in self._sources.items():
            for code in set(_codes(source)) - {*ALL_CODES, _EVERY_CODE}:
                file, line = source.locate(*_ANNOTATION_FIELD)
                yield Finding(
                    code="unknown-code",
                    severity=Severity.WARNING,
                    object=subject,
                    message=f"{ANNOTATION}: {_unknown(code)}",
                    file=file,
                    line=line,
                )


def _codes(source: Sourced) -> list[str]:
    return str(source.get(*_ANNOTATION_FIELD)).replace(",", " ").split()


def _unknown(code: str) -> str:
    return f"no finding has the code {quoted(code)}{suggestion(code, ALL_CODES)}"


def _read_config(path: Path) -> Config:
    documents = read_file(path)
    if not documents:
        return Config()
    if documents[1:]:
        raise documents[1].error("the file may hold only one document")
    [source] = documents
    _refuse_unknown_keys(source, (), ("failOn", "exclude", "ignore"))
    for index in range(len(rules) if isinstance(rules := source.get("ignore"), list) else 0):
        _refuse_unknown_keys(source, ("ignore", index), Rule.__struct_fields__)
    config = decode(source, Config)
    if config.fail_on not in THRESHOLDS:
        raise source.error(f"{quoted(config.fail_on)} is none of {', '.join(THRESHOLDS)}", "failOn")
    for index, rule in enumerate(config.ignore):
        if not (rule.code or rule.path or rule.object):
            raise source.error("give a code, a path or an object", "ignore", index)
        for code in _as_list(rule.code):
            if not any(fnmatchcase(known, code) for known in ALL_CODES):
                raise source.error(_unknown(code), "ignore", index, "code")
    return config


def _refuse_unknown_keys(source: Sourced, field: FieldPath, known: Sequence[str]) -> None:
    value = source.get(*field)
    if not isinstance(value, dict):
        raise source.error(f"must be a mapping with any of {', '.join(known)}", *field)
    for name in value:
        if name not in known:
            advice = suggestion(name, known) or f"; use {', '.join(known)}"
            raise source.error(f"unknown field{advice}", *field, name)


def _allows(globs: str | list[str], names: Iterable[str]) -> bool:
    """A condition that is left out allows anything."""
    return not globs or any(fnmatchcase(name, glob) for name in names for glob in _as_list(globs))


def _as_path_globs(paths: str | list[str]) -> list[str]:
    """A folder stands for all that is in it, and `**/` for any number of folders, even none."""
    tidy = (path.replace("\\", "/").removeprefix("./").strip("/") for path in _as_list(paths))
    return [
        glob
        for path in tidy
        for short in (path, path.replace("**/", ""))
        for glob in (short, f"{short}/*")
    ]
