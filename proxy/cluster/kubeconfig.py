"""Reads kubeconfig files as client-go does, and picks one context's cluster and user."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from proxy import safe_yaml
from proxy.cluster.credentials import CredentialsError

# A cluster with its certificates takes 6 KB, and is 7 levels deep.
MAX_FILE_BYTES = 16 << 20
_LIMITS = safe_yaml.Limits(depth=32)


class Cluster(Struct, rename="kebab"):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[Any] = []


class User(Struct, rename="kebab"):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    exec: dict[str, Any] = {}
    auth_provider: dict[str, Any] = {}
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class Access(NamedTuple):
    """A cluster and a user, each with the file that names it. Its paths start from that file."""

    cluster: Cluster
    cluster_origin: str
    user: User
    user_origin: str


class _Context(Struct):
    cluster: str = ""
    user: str = ""


class _Entry(Struct):
    """A member of any of a kubeconfig's three lists."""

    name: str = ""
    cluster: Cluster = field(default_factory=Cluster)
    user: User = field(default_factory=User)
    context: _Context = field(default_factory=_Context)


class _Kubeconfig(Struct, rename="kebab"):
    current_context: str = ""
    clusters: list[_Entry] = []
    users: list[_Entry] = []
    contexts: list[_Entry] = []


def read_kubeconfig(paths: str, context_name: str = "") -> Access:
    """`paths` may list several files, as $KUBECONFIG does. The first to set a thing wins."""
    files = {path: _parse(path) for path in _split(paths)}

    def named(kind: str, name: str) -> tuple[_Entry, str]:
        for path, config in files.items():
            for entry in getattr(config, f"{kind}s"):
                if entry.name == name:
                    return entry, path
        if name:
            raise CredentialsError(f"{paths}: there is no {kind} named {name!r}")
        return _Entry(), paths

    current = next(filter(None, (config.current_context for config in files.values())), "")
    context = named("context", context_name or current)[0].context
    cluster, cluster_origin = named("cluster", context.cluster)
    user, user_origin = named("user", context.user)
    return Access(cluster.cluster, cluster_origin, user.user, user_origin)


def _split(paths: str) -> list[str]:
    """Of a list, the files that are missing are passed over."""
    if os.access(paths, os.F_OK):
        return [paths]
    return [path for path in paths.split(os.pathsep) if os.access(path, os.F_OK)] or [paths]


def _parse(path: str) -> _Kubeconfig:
    try:
        with Path(path).open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"a kubeconfig may be at most {MAX_FILE_BYTES >> 20} MiB")
        with suppress(msgspec.ValidationError):
            return _decode(content, safe_yaml.as_kubectl)
        # Where text is wanted, a name such as `n` can't have been meant as false.
        return _decode(content, safe_yaml.cautiously)
    except OSError as error:
        raise CredentialsError(f"{path}: {error.strerror}") from error
    except safe_yaml.YamlError as error:
        raise CredentialsError(f"{path}: line {error.line}: {error}") from None
    except ValueError as error:
        raise CredentialsError(f"{path}: {error}") from error


def _decode(content: bytes, reading: safe_yaml.Reading) -> _Kubeconfig:
    values = [each.value for each in safe_yaml.load_all(content, _LIMITS, reading)]
    if any(each is not None for each in values[1:]):
        raise ValueError("expected a single document")
    return msgspec.convert(safe_yaml.without_nulls(values and values[0]) or {}, _Kubeconfig)
