"""Answers Windows' service control manager, for `--windows-service`."""

import ctypes
from ctypes import c_uint32, c_void_p, c_wchar_p

from proxy.daemon.supervisor import FatalError
from proxy.kernel import win32

NAME = "kube-proxy"

_OWN_PROCESS = 0x10
_STOPPED, _RUNNING = 1, 4
_STOP, _SHUTDOWN = 1, 5
_ACCEPTS_STOP_AND_SHUTDOWN = 0x1 | 0x4
_NOT_A_SERVICE = 1063

# 64-bit Windows has only one calling convention.
_Main = ctypes.CFUNCTYPE(None, c_uint32, c_void_p)
_Handler = ctypes.CFUNCTYPE(None, c_uint32)


class _TableEntry(ctypes.Structure):
    _fields_ = (("name", c_wchar_p), ("main", _Main))


def serve_control_manager() -> None:
    """Returns once told to stop. Any other end counts as a failure, and is recovered from."""
    manager = win32.library("advapi32.dll")
    manager.RegisterServiceCtrlHandlerW.restype = c_void_p
    handle = c_void_p()

    def report(state: int) -> None:
        accepted = _ACCEPTS_STOP_AND_SHUTDOWN if state == _RUNNING else 0
        manager.SetServiceStatus(handle, (c_uint32 * 7)(_OWN_PROCESS, state, accepted))

    handler = _Handler(lambda order: report(_STOPPED if order in (_STOP, _SHUTDOWN) else _RUNNING))

    def start(count: int, arguments: int) -> None:
        handle.value = manager.RegisterServiceCtrlHandlerW(NAME, handler)
        report(_RUNNING)

    if not manager.StartServiceCtrlDispatcherW((_TableEntry * 2)(_TableEntry(NAME, _Main(start)))):
        code = win32.last_error()
        is_by_hand = code == _NOT_A_SERVICE
        reason = (
            "Windows did not start this process as a service" if is_by_hand else f"error {code}"
        )
        raise FatalError(f"--windows-service: {reason}")
