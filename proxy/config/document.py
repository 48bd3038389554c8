"""Reads a config file's documents, within limits, and writes one."""

import re
from collections.abc import Mapping
from pathlib import Path

import yaml

from proxy import safe_yaml
from proxy.config.errors import ConfigError

# kubeadm's file is 1.3 KB and 4 levels deep.
MAX_FILE_BYTES = 1024 * 1024
_LIMITS = safe_yaml.Limits(depth=32, aliased=100_000)


class _Dumper(yaml.SafeDumper):
    """Also quotes text that only Go's parser would take for a boolean or a number."""


_Dumper.add_implicit_resolver("!go", re.compile(r"^([yn]|[-+.0-9][0-9a-fox_]*)$", re.I), None)


def to_yaml(document: Mapping[str, object]) -> str:
    return yaml.dump(document, Dumper=_Dumper)


def read_bytes(path: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: can't read the config file: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise ConfigError(f"{path}: a config file may be at most {MAX_FILE_BYTES >> 20} MiB")
    return content


def documents(path: str, content: bytes) -> dict[int, safe_yaml.Document]:
    """The documents of a file by their places in it, without the empty ones."""
    try:
        found = safe_yaml.load_all(content, _LIMITS, safe_yaml.verbatim)
    except safe_yaml.YamlError as error:
        raise ConfigError(f"{path}:{error.line}: {error}") from None
    return {index: each for index, each in enumerate(found) if each.value is not None}
