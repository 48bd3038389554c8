"""Reads `ip address`, `ip link`, `bridge link`, `ip neighbour` and `bridge fdb`."""

import re
from ipaddress import ip_address
from itertools import pairwise

from proxy.net import Address, Family
from simulator.dumps.dump import Dump
from simulator.dumps.lines import Lines
from simulator.model.addresses import address_or_none
from simulator.network.fabric import IPIP, VXLAN, HeldAddress, Link

_HEADING = re.compile(r"\d+: ([^\s:@]+)(?:@\S+)?(?: state \w+ )?: <([^>]*)")
# `ip -details` gives a link's kind a line of its own, which ends with the options of every link.
_KIND = r"(?!link/|\w+_slave )([a-z]\w*) (?:.* )?(?:addrgenmode|numtxqueues) "
_DETAILS = rf"link/|altname |valid_lft |link add |\w+_slave |hairpin o(n|ff) |veth$|{_KIND}"
IFCONFIG = r"\S+ +(flags=\w+<|Link encap:)|inet6? (addr:|\S+ +(netmask|prefixlen) )"
# In full; with -oneline; with -brief; as `rules` prints them; and a pod's, as `collect` does.
_FORMS = (
    r"inet6? |\d+: \S+ +inet6? |\S+ +(UP|DOWN|UNKNOWN|LOWERLAYERDOWN)( |$)|address add |far-end \S"
)
ADDRESS_START = f"(?!{IFCONFIG})({_HEADING.pattern}|{_FORMS}|{_DETAILS})"

_HARDWARE = r"[\da-f]{2}(:[\da-f]{2}){5}"
NEIGHBOUR_START = rf"{_HARDWARE} dev \S|[\da-f.:]+ dev \S+ +(lladdr |(router )?[A-Z]{{5,}}$)"

PREFIXED = re.compile(r"([\da-fA-F.:]+)(?:/(\d{1,3}))?")
_BRIDGE_OPTIONS = {"nf_call_iptables": Family.IPV4, "nf_call_ip6tables": Family.IPV6}
# What Linux uses if no port is given.
_VXLAN_PORT = 8472


class LinkReader:
    def __init__(self, dump: Dump) -> None:
        self._dump = dump
        self._fabric = dump.fabric
        self._link: Link | None = None

    def read_address(self, line: str, lines: Lines) -> None:
        words = line.split()
        if heading := _HEADING.match(line):
            self._open(heading[1], heading[2].split(","), line)
        elif re.match(_DETAILS, line):
            if self._link:
                _describe(self._link, line)
        elif words[0] in ("inet", "inet6", "far-end"):
            if not self._link:
                raise lines.truncated("no line above names this address's interface")
            self._hold(self._link.name, words[1], lines, is_pods=words[0] == "far-end")
        elif words[0] == "address":
            self._hold(words[-1], words[2], lines)
        elif words[0].endswith(":") and len(words) > 3:
            self._hold(words[1], words[3], lines)
        else:
            for word in words[2:]:
                if "/" in word:
                    self._hold(words[0].partition("@")[0], word, lines)

    def read_neighbour(self, line: str, lines: Lines) -> None:
        subject, *words = line.split()
        options = dict(pairwise(words))
        if end := address_or_none(options.get("dst", "")):
            self._fabric.tunnel_ends[words[1], subject] = end
        elif "lladdr" in options and (address := address_or_none(subject)):
            self._fabric.neighbours[words[1], address] = options["lladdr"]

    def _open(self, name: str, flags: list[str], line: str) -> None:
        link = self._link = self._fabric.links.setdefault(name, Link(name))
        link.is_up = "UP" in flags
        link.is_promiscuous |= "PROMISC" in flags
        # With -oneline, a backslash stands for each line break.
        for part in line.split("\\"):
            _describe(link, part.strip())

    def _hold(self, interface: str, text: str, lines: Lines, is_pods: bool = False) -> None:
        try:
            held = HeldAddress(interface, *prefixed(text))
        except ValueError as error:
            raise lines.malformed(str(error)) from None
        if is_pods:
            self._fabric.peers[held.address] = held
        elif len(held.address) == 4 or not ip_address(held.address).is_link_local:
            self._dump.addresses.append(held)


def _describe(link: Link, line: str) -> None:
    options = dict(pairwise(line.split()))
    link.hardware = options.get("link/ether", link.hardware)
    link.master = options.get("master", link.master)
    if "promiscuity" in options:
        link.is_promiscuous |= options["promiscuity"] != "0"
        link.kind = link.kind or ""
    if "hairpin" in options:
        link.has_hairpin = options["hairpin"] == "on"
    if kind := re.match(rf"{_KIND}|veth$", line):
        link.kind = kind[1] or "veth"
        link.filtered_families = {
            family for name, family in _BRIDGE_OPTIONS.items() if options.get(name) == "1"
        }
    if kind and link.kind in (VXLAN, IPIP):
        ends = (address_or_none(options.get(name, "")) for name in ("local", "remote"))
        link.local, link.remote = (each if each and any(each) else None for each in ends)
    if kind and link.kind == VXLAN:
        link.identifier = _number(options.get("id", ""))
        link.port = _number(options.get("dstport", "")) or _VXLAN_PORT


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,8}", text) else None


def prefixed(text: str) -> tuple[Address, int]:
    found = PREFIXED.fullmatch(text)
    if not found:
        raise ValueError(f"{text[:60]!r} is not an IP address")
    address = ip_address(found[1]).packed
    length = int(found[2] or 8 * len(address))
    if length > 8 * len(address):
        raise ValueError(f"{text!r} has too long a prefix")
    return address, length
