"""Asks nf_tables what iptables-nft can't say, or can't say cheaply."""

import socket
from contextlib import closing, suppress

from proxy.kernel import netlink
from proxy.net import Family

_GET_CHAIN, _CHAIN_TABLE, _CHAIN_NAME = 0xA04, 1, 3
_GET_GENERATION, _GENERATION_ID = 0xA10, 1


def generation() -> bytes:
    """It changes with every transaction in the namespace."""
    with closing(netlink.NetlinkSocket(netlink.NETLINK_NETFILTER)) as link:
        [reply] = link.request(_GET_GENERATION, netlink.netfilter_header(socket.AF_UNSPEC))
    return netlink.attribute_map(reply, offset=4)[_GENERATION_ID]


def chain_names(family: Family, table: str) -> list[str]:
    """A chain that another program adds or deletes meanwhile may make it miss one."""
    chains = []
    link = netlink.NetlinkSocket(netlink.NETLINK_NETFILTER)
    with closing(link), suppress(netlink.DumpInterruptedError):
        for reply in link.dump(_GET_CHAIN, netlink.netfilter_header(family.socket_family)):
            chains.append(netlink.attribute_map(reply, offset=4))
    return [
        netlink.read_string(chain[_CHAIN_NAME])
        for chain in chains
        if netlink.read_string(chain[_CHAIN_TABLE]) == table
    ]
