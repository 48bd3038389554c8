"""The node that doctor runs on, and all that it asks of it."""

import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from msgspec import Struct

from proxy.config.command_line import parse_command_line
from proxy.config.schema import HEALTHZ_PORT, METRICS_PORT
from proxy.kernel.api import Kernel
from proxy.kernel.linux import LinuxKernel
from proxy.kernel.nftables.linux import LinuxNftables
from proxy.net import Address, parse_address
from simulator.doctor.live_tables import LiveTables, read_live_tables
from simulator.doctor.running_proxy import Place, RunningProxy, ask_proxy
from simulator.dumps import clues
from simulator.dumps.collect import collect
from simulator.dumps.dump import Dump
from simulator.dumps.reader import parse_dump
from simulator.model.cluster import InputError

_LOOPBACKS = (parse_address("127.0.0.1"), parse_address("::1"))
# How `collect` begins to name each part that holds a mode's rules.
_PARTS = {"nftables": "nft ", "iptables": "ip6?tables", "ipvs": "ip6?tables"}
_IPVS_PARTS = "ipset |ipvsadm"
_ABSENT = re.compile(r"(ip6tables|iptables-legacy).*(not supported|not exist|insmod|No such file)")


def is_no_loss(problem: str) -> bool:
    """A kernel that lacks a variant or a family has no rules of it."""
    return bool(_ABSENT.match(problem))


class Reading(Struct):
    dump: Dump
    # What could not be read, each with the reason.
    problems: list[str] = []
    # Whether the proxy wrote while its rules were being read.
    is_rough: bool = False

    def require(self, mode: str, is_guessed: bool) -> None:
        """Rules that can't be read must not be taken for missing."""
        modes = clues.proxy_modes(self.dump)
        parts = [_IPVS_PARTS] if mode == "ipvs" else []
        if mode not in modes:
            parts += _PARTS.values() if is_guessed else [_PARTS[mode]]
        for problem in self.problems:
            is_needed = any(re.match(part, problem) for part in parts) and not is_no_loss(problem)
            if is_needed or " took over " in problem:
                raise InputError(f"the proxy's rules can't be read: {problem}")

    def guessed_flags(self) -> Mapping[str, Any]:
        flags = [f"--proxy-mode={mode}" for mode in clues.proxy_modes(self.dump)[:1]]
        if cidrs := clues.cluster_cidrs(self.dump):
            flags.append(f"--cluster-cidr={','.join(map(str, cidrs))}")
        return parse_command_line(flags)


class Machine:
    def __init__(self, health: Sequence[Place] | None, metrics: Sequence[Place] | None) -> None:
        """Where the proxy serves each. None is the usual port, on loopback or a node IP."""
        self._health, self._metrics = health, metrics
        self.kernel: Kernel = LinuxKernel()

    def read(self, name: str, proxy: RunningProxy) -> Reading:
        """Only nft's own text tells the settings of a proxy that doesn't."""
        live = LiveTables({})
        if proxy.flags.get("proxy-mode") == "nftables":
            # If that fails, so will nft, and `collect` says why.
            with suppress(OSError):
                live = read_live_tables(self._nftables)
        problems: list[str] = []
        dump = parse_dump({"this node": collect(name, problems.append, live.tables)}, name)
        nftables = dump.kernel.nftables
        nftables.tables |= live.tables
        nftables.quotes = {
            key: text for key, text in nftables.quotes.items() if key[0] not in live.tables
        }
        return Reading(dump, problems, live.is_rough)

    @cached_property
    def _nftables(self) -> LinuxNftables:
        return LinuxNftables()

    def ask_proxy(self, node_ips: Sequence[Address]) -> RunningProxy:
        def places(given: Sequence[Place] | None, port: int) -> Sequence[Place]:
            return [Place(ip, port) for ip in (*_LOOPBACKS, *node_ips)] if given is None else given

        return ask_proxy(places(self._health, HEALTHZ_PORT), places(self._metrics, METRICS_PORT))

    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(max(seconds, 0))
