"""nfacct's named counters, over netlink."""

from contextlib import closing, suppress

from proxy.kernel import netlink

_NEW, _GET, _DELETE = 0x700, 0x701, 0x703
_NAME, _PACKETS = 1, 2


def add_counter(name: str) -> None:
    # The kernel says EBUSY where others would say EEXIST, so look first.
    with suppress(FileNotFoundError):
        _request(_GET, name)
        return
    _request(_NEW, name, netlink.CREATE)


def read_counter(name: str) -> int:
    return int.from_bytes(netlink.attribute_map(_request(_GET, name)[0], offset=4)[_PACKETS])


def delete_counter(name: str) -> None:
    _request(_DELETE, name)


def _request(kind: int, name: str, flags: int = 0) -> list[bytes]:
    with closing(netlink.NetlinkSocket(netlink.NETLINK_NETFILTER)) as link:
        return link.request(kind, netlink.netfilter_header(0) + netlink.string(_NAME, name), flags)
