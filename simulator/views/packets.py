"""Scapy packets in and out. Scapy is slow to load, so import this only where packets are wanted."""

import logging
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from scapy.error import Scapy_Exception
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether
from scapy.layers.sctp import SCTP, SCTPChunkInit, SCTPChunkInitAck
from scapy.utils import PcapNgWriter, PcapReader, PcapWriter

from proxy.net import Transport, format_address, is_loopback, is_unicast, parse_address
from simulator.model.cluster import InputError
from simulator.model.outcome import Action, Header
from simulator.views.story import Story, describe, place_of

ScapyPacket: TypeAlias = Any

MAX_CONNECTIONS = 1000
LAYERS = {Transport.TCP: TCP, Transport.UDP: UDP, Transport.SCTP: SCTP}
_CAPTURED = (Action.SEND, Action.ENTER, Action.LEAVE, Action.RECEIVE)
# Stated, or scapy would ask the real network for them.
_MACS = {"src": "02:00:00:00:00:01", "dst": "02:00:00:00:00:02"}

# What it warns of in a damaged capture is reported as an InputError.
logging.getLogger("scapy").setLevel(logging.ERROR)


def build(protocol: Transport, header: Header, is_reply: bool = False) -> ScapyPacket:
    """The packet that opens a connection, or the answer to it."""
    source, destination = format_address(header.source), format_address(header.destination)
    network = (IP if len(header.source) == 4 else IPv6)(src=source, dst=destination)
    transport = LAYERS[protocol](sport=header.source_port, dport=header.destination_port)
    if protocol is Transport.TCP:
        transport.flags, transport.ack = ("SA", 1) if is_reply else ("S", 0)
    elif protocol is Transport.SCTP:
        chunk = SCTPChunkInitAck if is_reply else SCTPChunkInit
        transport.tag = int(is_reply)
        transport /= chunk(init_tag=1, a_rwnd=65535, n_out_streams=1, n_in_streams=1, init_tsn=1)
    return network / transport


def network_layer(packet: ScapyPacket) -> ScapyPacket | None:
    return next((layer for layer in packet.iterpayloads() if type(layer) in (IP, IPv6)), None)


def opening(packet: ScapyPacket) -> tuple[Transport, Header] | None:
    """The connection that a packet opens, if it can open one. Of a tunnel, the outer one."""
    network = network_layer(packet)
    for layer in network.iterpayloads() if network else ():
        protocol = next((each for each, kind in LAYERS.items() if type(layer) is kind), None)
        if network and protocol and _opens(layer):
            source, destination = parse_address(network.src), parse_address(network.dst)
            return protocol, Header(source, layer.sport, destination, layer.dport)
    return None


def read_capture(path: Path) -> list[tuple[Transport, Header]]:
    """Each connection that starts in a pcap or pcapng file, once."""
    connections: dict[tuple[Transport, Header], None] = {}
    for protocol, header in filter(None, map(opening, _packets_in(path))):
        ends = header.source, header.destination
        is_between_hosts = all(is_unicast(end) and not is_loopback(end) for end in ends)
        if is_between_hosts and (protocol, header.reversed()) not in connections:
            connections[protocol, header] = None
        if len(connections) > MAX_CONNECTIONS:
            raise InputError(f"{path}: more than {MAX_CONNECTIONS} connections; filter it first")
    if not connections:
        raise InputError(f"{path}: it has no TCP SYN, SCTP INIT or UDP datagram between two hosts")
    return list(connections)


def frames(story: Story) -> Iterator[ScapyPacket]:
    """The packet at each interface that it crosses, for one ending after another."""
    for ending in story.endings:
        has_replied = False
        for hop in ending.outcome.hops:
            has_replied |= hop.is_reply
            if hop.action in _CAPTURED and not hop.tunnel:
                frame = Ether(**_MACS) / build(story.probe.protocol, hop.header, hop.is_reply)
                if has_replied and not hop.is_reply and TCP in frame:
                    frame[TCP].flags, frame[TCP].seq, frame[TCP].ack = "A", 1, 1
                about = f"{ending.share} {ending.outcome.verdict}: {place_of(hop)} {describe(hop)}"
                frame.comment = about.encode()
                yield frame


def write_capture(path: Path, stories: Iterable[Story]) -> None:
    """As pcapng, which keeps each packet's comment, if the name ends so; or else as pcap."""
    try:
        with (PcapNgWriter if path.suffix == ".pcapng" else PcapWriter)(str(path)) as writer:
            for index, frame in enumerate(frame for story in stories for frame in frames(story)):
                frame.time = index / 1000
                writer.write(frame)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _opens(layer: ScapyPacket) -> bool:
    if isinstance(layer, TCP):
        return bool(layer.flags.S and not layer.flags.A)
    return isinstance(layer, UDP) or SCTPChunkInit in layer


def _packets_in(path: Path) -> Iterator[ScapyPacket]:
    try:
        with PcapReader(str(path)) as reader:
            yield from reader
    except (Scapy_Exception, struct.error, EOFError):
        raise InputError(f"{path}: it is not a pcap or pcapng file, or it is damaged") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
