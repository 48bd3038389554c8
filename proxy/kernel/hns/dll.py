"""HNS's functions, called with ctypes. Any thread may use them."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_void_p
from uuid import UUID

from proxy.kernel import win32
from proxy.kernel.hns import wire
from proxy.kernel.hns.api import Code, HnsError, Id
from proxy.kernel.hns.client import Kind

_Guid = ctypes.c_uint32 * 4


class DllCalls:
    """Raises OSError on a Windows that lacks the DLLs, which come with the Containers feature."""

    def __init__(self) -> None:
        self._network = win32.library("computenetwork.dll")
        self._compute = win32.library("vmcompute.dll")
        self._free = win32.library("ole32.dll").CoTaskMemFree

    def version(self) -> str:
        reply = c_void_p()
        result = self._compute.HNSCall("GET", "/globals/version", "", byref(reply))
        text = self._take(reply)
        if result < 0:
            raise wire.read_error("HNSCall", result, text)
        return text

    def enumerate(self, kind: Kind, query: str) -> str:
        return self._ask(f"HcnEnumerate{kind}s", query)

    def read(self, kind: Kind, object_id: Id) -> str:
        with self._opened(kind, object_id) as handle:
            return self._properties(kind, handle)

    def create(self, kind: Kind, settings: str, network: Id = "") -> str:
        if not network:
            return self._create(kind, _Guid(), settings)
        with self._opened("Network", network) as parent:
            return self._create(kind, parent, _Guid(), settings)

    def modify(self, kind: Kind, object_id: Id, settings: str) -> None:
        with self._opened(kind, object_id) as handle:
            self._call(f"HcnModify{kind}", handle, settings)

    def delete(self, kind: Kind, object_id: Id) -> None:
        self._call(f"HcnDelete{kind}", _guid(object_id))

    def _create(self, kind: Kind, *arguments: object) -> str:
        """A GUID of zeros has HNS choose one."""
        with self._handle(kind, f"HcnCreate{kind}", *arguments) as handle:
            return self._properties(kind, handle)

    def _properties(self, kind: Kind, handle: c_void_p) -> str:
        return self._ask(f"HcnQuery{kind}Properties", handle, wire.query())

    @contextmanager
    def _opened(self, kind: Kind, object_id: Id) -> Iterator[c_void_p]:
        with self._handle(kind, f"HcnOpen{kind}", _guid(object_id)) as handle:
            yield handle

    @contextmanager
    def _handle(self, kind: Kind, name: str, *arguments: object) -> Iterator[c_void_p]:
        handle = c_void_p()
        try:
            self._call(name, *arguments, byref(handle))
            yield handle
        finally:
            if handle:
                getattr(self._network, f"HcnClose{kind}")(handle)

    def _ask(self, name: str, *arguments: object) -> str:
        reply = c_void_p()
        try:
            self._call(name, *arguments, byref(reply))
        finally:
            text = self._take(reply)
        return text

    def _call(self, name: str, *arguments: object) -> None:
        function = getattr(self._network, name, None)
        if function is None:
            raise HnsError(Code.NOT_IMPLEMENTED, f"computenetwork.dll has no {name}")
        record = c_void_p()
        result = function(*arguments, byref(record))
        text = self._take(record)
        if result < 0 or text:
            raise wire.read_error(name, min(result, 0), text)

    def _take(self, pointer: c_void_p) -> str:
        """The strings that HNS returns are the caller's to free."""
        text = ctypes.wstring_at(pointer) if pointer else ""
        self._free(pointer)
        return text


def _guid(object_id: Id) -> object:
    return _Guid.from_buffer_copy(UUID(object_id).bytes_le)
