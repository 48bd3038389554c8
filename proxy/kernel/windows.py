"""The running Windows host: its adapters' addresses, and HNS."""

from functools import cached_property
from typing import Any, NoReturn

from proxy.kernel.hns.adapters import adapters, host_mac
from proxy.kernel.hns.api import Hns
from proxy.kernel.hns.client import HnsClient
from proxy.kernel.hns.dll import DllCalls
from proxy.kernel.links.api import InterfaceAddress


class _Links:
    def addresses(self, without: str = "") -> list[InterfaceAddress]:
        found = (each for each in adapters() if each.name != without)
        return [InterfaceAddress(each.name, held) for each in found for held in each.addresses]


class WindowsKernel:
    # It only lists addresses.
    links: Any = _Links()

    @cached_property
    def hns(self) -> Hns:
        return HnsClient(DllCalls(), host_mac)

    def __getattr__(self, part: str) -> NoReturn:
        raise OSError(f"Windows has no {part}")
