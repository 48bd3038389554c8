"""pyroute2 reads back what our encoder wrote, so that our decoder can't hide a mistake of both."""

import socket

import pytest
from pyroute2 import IPVS, IPRoute, IPSet
from pyroute2.ipvs import IPVSService
from pyroute2.netlink.nfnetlink.nftsocket import NFT_MSG_GETSETELEM, nft_set_elem_list_msg
from pyroute2.nftables.main import NFTables

from proxy.kernel.ipset import api as ipset
from proxy.kernel.ipvs import api as ipvs
from proxy.kernel.nftables import api as nft
from proxy.kernel.nftables.rules import Field, InSet, jump, rule
from proxy.net import Cidr, Family, Transport, parse_address
from tests.support.ipvs import with_loopback

pytestmark = pytest.mark.root

V4, V6, POD = map(parse_address, ["10.96.0.1", "fd00:96::1", "10.244.0.1"])


def test_addresses(linux):
    linux.links.bind("lo", [V4, V6])
    with IPRoute() as reader:
        found = {(each.get("IFA_ADDRESS"), each["prefixlen"]) for each in reader.get_addr(index=1)}
    assert found == {("10.96.0.1", 32), ("fd00:96::1", 128)}


def keys_of(reader, table, name):
    """pyroute2 0.9.8's own `set_elems("get")` fails."""
    question = nft_set_elem_list_msg()
    question["attrs"] = [("NFTA_SET_ELEM_LIST_TABLE", table), ("NFTA_SET_ELEM_LIST_SET", name)]
    return {
        element.get(("NFTA_SET_ELEM_KEY", "NFTA_DATA_VALUE"))
        for reply in reader.request_get(question, NFT_MSG_GETSETELEM)
        for element in reply.get("NFTA_SET_ELEM_LIST_ELEMENTS") or ()
    }


def test_a_table_with_a_chain_a_set_and_a_rule(linux):
    operations = [
        nft.AddTable(),
        nft.AddChain("base", nft.Attachment("filter", nft.Hook.FORWARD, -110)),
        nft.AddChain("next"),
        nft.AddSet("hosts", nft.SetSpec(Field.IP_DADDR)),
        nft.AddElements("hosts", {V4: None, POD: None}),
        nft.AppendRule("base", rule(InSet(Field.IP_DADDR, "hosts"), jump("next"))),
    ]
    linux.nftables.commit(nft.TableId(Family.IPV4, "ours"), operations)
    with NFTables(nfgen_family=socket.AF_INET) as reader:
        [base, _], [hosts], [only] = reader.get_chains(), reader.get_sets(), reader.get_rules()
        elements = keys_of(reader, "ours", "hosts")
    hook = base.get("NFTA_CHAIN_HOOK")
    assert (base.get("NFTA_CHAIN_TABLE"), base.get("NFTA_CHAIN_TYPE")) == ("ours", "filter")
    assert (hook.get("NFTA_HOOK_HOOKNUM"), hook.get("NFTA_HOOK_PRIORITY")) == (2, -110)
    assert (hosts.get("NFTA_SET_NAME"), hosts.get("NFTA_SET_KEY_LEN")) == ("hosts", 4)
    assert elements == {V4, POD}
    load, lookup, verdict = (
        each.get("NFTA_EXPR_DATA") for each in only.get("NFTA_RULE_EXPRESSIONS")
    )
    assert (load.get("NFTA_PAYLOAD_OFFSET"), load.get("NFTA_PAYLOAD_LEN")) == (16, 4)
    assert lookup.get("NFTA_LOOKUP_SREG") == load.get("NFTA_PAYLOAD_DREG")
    assert lookup.get("NFTA_LOOKUP_SET") == "hosts"
    target = verdict.get(("NFTA_IMMEDIATE_DATA", "NFTA_DATA_VERDICT"))
    assert (target.get("NFTA_VERDICT_CODE"), target.get("NFTA_VERDICT_CHAIN")) == (
        "NFT_JUMP",
        "next",
    )


def test_an_ipset(linux):
    linux.ipsets.create(ipset.SetSpec("a", ipset.SetType.IP_PORT_NET, Family.IPV4))
    linux.ipsets.add("a", [ipset.Entry(V4, Transport.UDP, 53, Cidr.parse("192.0.2.0/24"))])
    with IPSet() as reader:
        [listing] = reader.list("a")
    [entry] = listing.get("IPSET_ATTR_ADT").get_attrs("IPSET_ATTR_DATA")
    ips = [
        entry.get((f"IPSET_ATTR_{name}", "IPSET_ATTR_IPADDR_IPV4")) for name in ("IP_FROM", "IP2")
    ]
    numbers = [entry.get(f"IPSET_ATTR_{name}") for name in ("PROTO", "PORT_FROM", "CIDR2")]
    assert listing.get("IPSET_ATTR_TYPENAME") == "hash:ip,port,net"
    assert (ips, numbers) == (["10.96.0.1", "192.0.2.0"], [socket.IPPROTO_UDP, 53, 24])


@pytest.mark.full_kernel
def test_a_virtual_server(linux):
    web = ipvs.VirtualServer(ipvs.Listener(V4, Transport.TCP, 80), "lc", persistence_seconds=600)
    servers = [web, ipvs.RealServer(web.listener, POD, 8080, weight=7)]
    with_loopback(linux).ipvs.apply([ipvs.Change(ipvs.Verb.ADD, each) for each in servers])
    with IPVS() as reader:
        [virtual] = reader.service("dump")
        [real] = reader.dest("dump", IPVSService(addr="10.96.0.1", port=80, protocol=6))
    virtual, real = virtual.get("IPVS_CMD_ATTR_SERVICE"), real.get("IPVS_CMD_ATTR_DEST")
    names = ("ADDR", "PORT", "SCHED_NAME", "TIMEOUT")
    assert [virtual.get(f"IPVS_SVC_ATTR_{name}") for name in names] == ["10.96.0.1", 80, "lc", 600]
    names = ("ADDR", "PORT", "WEIGHT")
    assert [real.get(f"IPVS_DEST_ATTR_{name}") for name in names] == ["10.244.0.1", 8080, 7]
