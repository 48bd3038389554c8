"""A selector over WSAPoll. Python's own takes only 512 sockets on Windows, and then raises."""

import ctypes
import selectors
from ctypes import c_short, c_size_t

from proxy.kernel import win32

_READABLE, _WRITABLE = 0x100, 0x10
_NOT_A_SOCKET = 10038


class _Entry(ctypes.Structure):
    _fields_ = (("socket", c_size_t), ("events", c_short), ("happened", c_short))


class WindowsSelector(selectors.SelectSelector):
    def __init__(self) -> None:
        super().__init__()
        self._poll = win32.library("ws2_32.dll").WSAPoll

    def _select(
        self, readers: set[int], writers: set[int], _: object, seconds: float | None
    ) -> tuple[list[int], list[int], list[int]]:
        # Copied at once, since another thread may register a socket meanwhile.
        wanted = [_Entry(each, _READABLE) for each in list(readers)]
        wanted += [_Entry(each, _WRITABLE) for each in list(writers)]
        entries = (_Entry * len(wanted))(*wanted)
        if self._poll(entries, len(wanted), -1 if seconds is None else int(seconds * 1000)) < 0:
            # Another thread may also have closed one.
            if (code := win32.last_error()) != _NOT_A_SOCKET:
                raise OSError(f"WSAPoll failed with error {code}")
            return [], [], []
        ready = [each for each in entries if each.happened]
        return (
            [each.socket for each in ready if each.events == _READABLE],
            [each.socket for each in ready if each.events == _WRITABLE],
            [],
        )
