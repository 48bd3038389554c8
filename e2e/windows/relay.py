"""Answers the stand-in DLL's calls from a fake HNS, which outlives the programs under Wine."""

import json
import socketserver
import struct
import threading
from typing import Any

from e2e import sandbox
from e2e.windows.documents import DocumentHns
from fakes.hns import FakeHns
from proxy.kernel.hns.api import Code, HnsError

_ADDRESS = "127.0.0.1", 5711


class Relay(socketserver.ThreadingTCPServer):
    """Wine may keep the socket of a process that ended in mid-call, so no call awaits another."""

    allow_reuse_address = daemon_threads = True
    block_on_close = False

    def __init__(self) -> None:
        sandbox.require()
        super().__init__(_ADDRESS, _Call)
        self.hns = FakeHns()
        # Held during each call. A test takes it to read or alter `hns`.
        self.lock = threading.RLock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def answer(self, verb: str, kind: Any, guid: str, text: str) -> str:
        calls, object_id = DocumentHns(self.hns), guid.strip("{}").lower()
        match verb:
            case "GET" if kind == "/globals/version":
                return calls.version()
            case "enumerate":
                return calls.enumerate(kind, text)
            case "read":
                return calls.read(kind, object_id)
            case "open":
                return _guid_of(calls.read(kind, object_id))
            case "create":
                return _guid_of(calls.create(kind, text, object_id))
            case "modify":
                calls.modify(kind, object_id, text)
            case "delete":
                calls.delete(kind, object_id)
            case _:
                raise HnsError(Code.NOT_IMPLEMENTED, f"{verb} {kind}")
        return ""


class _Call(socketserver.StreamRequestHandler):
    server: Relay

    def handle(self) -> None:
        request = [self._read_text() for _ in range(4)]
        if not request[2]:
            return  # Its process has ended.
        code, reply, record = 0, "", ""
        try:
            with self.server.lock:
                reply = self.server.answer(*request)
        except HnsError as error:
            record = json.dumps({"Success": False, "Error": str(error), "ErrorCode": error.code})
            # HNS may return success, and leave the failure to the record.
            code = 0 if error.code == Code.PORT_TAKEN else error.code
        texts = (each.encode("utf-16-le") for each in (reply, record))
        parts = [struct.pack("<I", len(each)) + each for each in texts]
        self.wfile.write(struct.pack("<I", code) + b"".join(parts))

    def _read_text(self) -> str:
        size = int.from_bytes(self.rfile.read(4), "little")
        return self.rfile.read(size).decode("utf-16-le")


def _guid_of(properties: str) -> str:
    return f"{{{json.loads(properties)['ID']}}}"
