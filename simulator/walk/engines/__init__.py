"""The interpreters of rules.

Each module or folder here is an `Engine`, named after the part of the fake kernel that it reads.
It is loaded only for a kernel in which that part has been used.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterable
from functools import cache
from typing import Protocol, cast

from msgspec import Struct

from fakes.kernel import FakeKernel
from proxy.kernel.nftables.api import Hook
from proxy.net import Family
from simulator.walk.packet import Packet


class Handler(Struct, frozen=True):
    """Something that sees the packets at one hook: a base chain, or one of IPVS's functions."""

    hook: Hook
    # The lowest runs first. Of equals, the last that was registered runs first, as in Linux.
    priority: int
    # Returning lets the packet go on. Only IPVS returns a value: that of `Packet.resend`.
    run: Callable[[Packet], bool | None]
    # NAT handlers see only a flow's first packet, and only until one of them has translated it.
    # They run where Linux does NAT, at -100 or 100; their priority only orders them there.
    is_nat: bool = False
    # The name of the table that it is a chain of, if any.
    table: str = ""


class Listing(Struct, frozen=True):
    # The program that loads it, such as "nft" or "ip6tables-restore".
    tool: str
    text: str


class Engine(Protocol):
    def handlers(self, kernel: FakeKernel, family: Family) -> Iterable[Handler]:
        """In order of registration.

        They are asked for anew after any change to the rules, so they may keep what they compile.
        State that outlives a packet belongs in the fake kernel, by way of `packet.branch`.
        """

    def listings(self, kernel: FakeKernel) -> Iterable[Listing]:
        """The rules as text that the real tools load, leaving out what is empty."""


def engines_of(kernel: FakeKernel) -> dict[str, Engine]:
    return {
        name: cast(Engine, importlib.import_module(f"{__name__}.{name}"))
        for name in _engine_names()
        if name in vars(kernel)
    }


@cache
def _engine_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]
