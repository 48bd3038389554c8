"""Constants and verdicts, as rules and elements both carry them."""

from functools import lru_cache

from proxy.kernel.netlink import attribute, attribute_map, be32, nested, read_string, string
from proxy.kernel.nftables.rules import Verdict, VerdictKind
from proxy.kernel.nftables.wire import codes


def write_data(data: bytes | Verdict) -> bytes:
    if isinstance(data, bytes):
        return attribute(codes.DATA_VALUE, data)
    return _write_verdict(data.kind, data.chain)


def read_data(payload: bytes, comment: str = "") -> bytes | Verdict:
    attributes = attribute_map(payload)
    if codes.DATA_VERDICT not in attributes:
        return attributes[codes.DATA_VALUE]
    return Verdict(*_read_verdict(attributes[codes.DATA_VERDICT]), comment)


@lru_cache(maxsize=1024)
def _write_verdict(kind: VerdictKind, chain: str) -> bytes:
    code = be32(codes.VERDICT_CODE, kind.value & 0xFFFFFFFF)
    return nested(codes.DATA_VERDICT, code, string(codes.VERDICT_CHAIN, chain) if chain else b"")


@lru_cache(maxsize=1024)
def _read_verdict(payload: bytes) -> tuple[VerdictKind, str]:
    attributes = attribute_map(payload)
    code = int.from_bytes(attributes[codes.VERDICT_CODE], signed=True)
    # The rest, such as "queue", are nothing that we write: any other kind shows them as changed.
    kind = next((kind for kind in VerdictKind if kind.value == code), VerdictKind.CONTINUE)
    return kind, read_string(attributes.get(codes.VERDICT_CHAIN, b""))
