"""The small words that names are made of, and what to say when one is wrong."""

from collections.abc import Collection, Mapping
from typing import TypeVar

from proxy.net import Transport
from simulator.inputs.wording import some_of, suggestion
from simulator.model.cluster import InputError

T = TypeVar("T")

HOSTS = "pod/NAMESPACE/NAME, a workload such as deploy/NAME, node/NAME, outside or an IP address"
DESTINATIONS = (
    "IP:PORT, [IPv6]:PORT, a DNS name or URL such as api.shop:80, node/NAME:PORT, or "
    "KIND/NAMESPACE/NAME:PORT, where KIND is svc, lb, external, nodeport, pod or a workload's"
)


def find(kind: str, name: str, objects: Mapping[str, T]) -> T:
    if name not in objects:
        near = near_miss(name, objects) or f"; there are: {some_of(objects, 8) or 'none'}"
        raise InputError(f"there is no {kind} {name!r}{near}")
    return objects[name]


def protocol_named(name: str | None) -> Transport | None:
    return find("protocol", name.upper(), Transport.__members__) if name else None


def port_number(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 6 and 0 < int(text) < 65536):
        raise InputError(f"{text!r} is not a port from 1 to 65535")
    return int(text)


def split_port(text: str) -> tuple[str, str]:
    """`HOST:PORT` or `[IPv6]:PORT`. The port is empty if there is none."""
    host, colon, port = text.rpartition(":")
    if not colon or (":" in host and not host.startswith("[")):
        return text, ""
    return host.strip("[]"), port


def near_miss(name: str, known: Collection[str]) -> str:
    bare = name.rpartition("/")[2]
    # A workload's name begins its pods' names, and the namespace may be the only slip.
    if near := [each for each in known if bare and each.rpartition("/")[2].startswith(bare)]:
        return f"; did you mean {' or '.join(map(repr, near[:3]))}?"
    return suggestion(name, known)
