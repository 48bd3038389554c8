"""Version 1 of the scenario file, as it is written. Names are resolved elsewhere."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from proxy.backends import mode_names
from proxy.net import Family
from proxy.plan.model import Outcome
from proxy.settings import WINDOWS_MODE
from simulator.inputs.decoding import in_plain_words
from simulator.inputs.parsing import SCENARIO_KEY
from simulator.inputs.wording import quoted, suggestion
from simulator.model.cluster import Document, InputError
from simulator.model.outcome import Verdict

VERSION = 1
# Where a file names none, it runs in these. A mode that is added later has to be asked for.
DEFAULT_MODES = ("nftables", "iptables", "ipvs")
ALL_MODES = tuple(dict.fromkeys([*DEFAULT_MODES, *mode_names()]))
# Those that a Linux kernel can run too.
MODES = tuple(mode for mode in ALL_MODES if mode != WINDOWS_MODE)

if TYPE_CHECKING:
    ModeName: TypeAlias = str
else:
    ModeName = Literal[ALL_MODES]
Seconds: TypeAlias = Annotated[float, Meta(gt=0, le=7 * 86400)]
Names: TypeAlias = str | Annotated[list[str], Meta(min_length=1, max_length=100)]
Modes: TypeAlias = Annotated[list[ModeName], Meta(min_length=1)]
Families: TypeAlias = Annotated[list[Family], Meta(min_length=1)]
T = TypeVar("T")


class _Strict(Struct, rename="camel", forbid_unknown_fields=True):
    pass


class NodeShorthand(_Strict):
    zone: str | None = None


class EndpointShorthand(_Strict):
    name: str
    state: Literal["ready", "unready", "terminating", "stopped"] = "ready"
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    for_zones: list[str] = []
    for_nodes: list[str] = []


Endpoints: TypeAlias = dict[str, list[str | EndpointShorthand]]


class Send(_Strict):
    from_: Names = field(name="from")
    to: Names
    via: str | None = None
    protocol: Literal["TCP", "UDP", "SCTP"] | None = None
    flow: str | None = None
    remember: str | None = None
    pause: Seconds | None = None


class Expect(_Strict):
    endpoints: Annotated[list[str], Meta(min_length=1)] | None = None
    same_as: str | None = None
    masqueraded: bool | list[str] | None = None
    source: str | None = None
    shares: dict[str, Annotated[float, Meta(ge=0, le=100)]] = {}


class Restart(_Strict):
    flags: list[str] | None = None
    config: Document | None = None


class Step(_Strict):
    name: str = ""
    modes: Modes | None = None
    families: Families | None = None
    apply: list[Document] | None = None
    delete: list[str] | None = None
    endpoints: Endpoints | None = None
    wait: Seconds | None = None
    restart: bool | Restart | None = None
    send: Send | None = None
    expect: Verdict | Expect | None = None
    expect_in: dict[ModeName, Verdict | Expect] = {}
    counted: dict[str, Outcome] | None = None
    upstream_differs: str | dict[ModeName, str] = field(default_factory=dict)


class File(_Strict, kw_only=True):
    scenario_version: int
    description: str = ""
    modes: Modes | None = None
    families: Families = field(default_factory=lambda: [Family.IPV4])
    flags: list[str] | None = None
    config: Document | None = None
    network_policy: bool = False
    nodes: Annotated[dict[str, NodeShorthand], Meta(max_length=1000)] = {}
    pods: dict[str, str] = {}
    addresses: dict[str, Names] = {}
    files: list[str] = []
    objects: list[Document] = []
    endpoints: Endpoints = {}
    # Each is decoded on its own, so that an error can give its number.
    steps: Annotated[list[Any], Meta(min_length=1, max_length=10_000)]


_STRUCT_UNDER: dict[str, type[Struct]] = {
    "nodes": NodeShorthand,
    "endpoints": EndpointShorthand,
    "send": Send,
    "expect": Expect,
    "expectIn": Expect,
    "restart": Restart,
}
_WORDS = (
    *ALL_MODES,
    *Family,
    *Verdict,
    *Outcome,
    "TCP",
    "UDP",
    "SCTP",
    "ready",
    "unready",
    "terminating",
)


def decode_file(document: object) -> File:
    if not isinstance(document, dict) or SCENARIO_KEY not in document:
        raise InputError(f"a scenario file must have `{SCENARIO_KEY}: {VERSION}`")
    version = document[SCENARIO_KEY]
    if type(version) is not int:
        raise InputError(f"{SCENARIO_KEY} must be a whole number, not {quoted(version)}")
    if version != VERSION:
        raise InputError(
            f"{SCENARIO_KEY} is {version}, and this release reads only version {VERSION}"
        )
    return _decode(document, File)


def decode_step(document: object) -> Step:
    step = _decode(document, Step)
    is_change = (step.apply, step.delete, step.endpoints) != (None, None, None)
    if [is_change, bool(step.wait), bool(step.restart), bool(step.send)].count(True) != 1:
        raise InputError(
            "a step does one thing: send, wait, restart, or change (apply, delete, endpoints)"
        )
    if step.send and step.expect is None:
        raise InputError("expect: a send needs it")
    if not step.send and (step.expect or step.expect_in or step.upstream_differs or step.families):
        raise InputError("expect, expectIn, upstreamDiffers and families belong to a send")
    if not step.send and step.counted is not None:
        raise InputError("counted belongs to a send")
    if is_change and step.modes:
        raise InputError("modes: objects are the same in every mode")
    return step


def as_list(names: str | list[str]) -> list[str]:
    return [names] if isinstance(names, str) else names


def _decode(document: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        raise InputError(_reworded(str(error), kind)) from None


def _reworded(message: str, kind: Any) -> str:
    problem, _, place = message.partition(" - at ")
    path = place.rpartition("$")[2].strip("`.")
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        struct = _STRUCT_UNDER.get(re.split(r"\W", path)[0], kind)
        known = [entry.encode_name for entry in msgspec.structs.fields(struct)]
        problem = f"unknown field {unknown[1]!r}{suggestion(unknown[1], known)}"
    elif invalid := re.fullmatch(r"Invalid enum value '(.*)'", problem, re.DOTALL):
        problem = f"unknown value {invalid[1]!r}{suggestion(invalid[1], map(str, _WORDS))}"
    else:
        problem = in_plain_words(problem[0].lower() + problem[1:])
    return f"{path}: {problem}" if path else problem
