"""Turns a config file's bytes into YAML nodes, within limits, and writes one."""

import codecs
import re
from collections.abc import Mapping
from pathlib import Path

import yaml

from proxy import safe_yaml
from proxy.config.errors import ConfigError

# kubeadm's file is 1.3 KB and 4 levels deep.
MAX_FILE_BYTES = 1024 * 1024
MAX_DEPTH = 32
MAX_VALUES = 20_000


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


def documents(path: str, content: bytes) -> list[yaml.Node]:
    """The YAML documents of a file, without the empty ones."""
    text = _decode(path, content)
    try:
        _check_limits(path, text)
        nodes = list(yaml.compose_all(text, safe_yaml.Loader))
    except yaml.MarkedYAMLError as error:
        raise ConfigError(_describe(error, path, text)) from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{path}: not valid YAML or JSON: {str(error).splitlines()[0]}") from None
    return [node for node in nodes if not is_null(node)]


def _describe(error: yaml.MarkedYAMLError, path: str, text: str) -> str:
    lines = text.splitlines()
    index = min(safe_yaml.line_index(error), len(lines) - 1)
    # The parser often notices a line late. Quoting shows up tabs and no-break spaces.
    near = "\n".join(line[:80] for line in lines[max(index - 1, 0) : index + 1])
    cause = safe_yaml.cause_of(error, text)
    return f"{path}:{index + 1}: not valid YAML or JSON: {cause}, near {near!r}"


def is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.tag == "tag:yaml.org,2002:null"


def _decode(path: str, content: bytes) -> str:
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}:{line}: not UTF-8 text; save the file as UTF-8") from None


def _check_limits(path: str, text: str) -> None:
    for count, depth in enumerate(safe_yaml.depths(text)):
        if count > MAX_VALUES:
            raise ConfigError(
                f"{path}: a config file may hold at most {MAX_VALUES} keys and values"
            )
        if depth > MAX_DEPTH:
            raise ConfigError(f"{path}: nested more than {MAX_DEPTH} levels deep")
