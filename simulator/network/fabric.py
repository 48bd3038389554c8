"""What a real node shows beyond its addresses and main routes: links, policies and sockets."""

from msgspec import Struct

from proxy.net import Address, Cidr, Family, Transport

MAIN_TABLE = "main"
BRIDGE, VXLAN, IPIP = "bridge", "vxlan", "ipip"


class HeldAddress(Struct, frozen=True, gc=False):
    interface: str
    address: Address
    prefix_length: int


class Route(Struct, frozen=True, gc=False):
    destination: Cidr
    # Empty for a route that refuses packets, such as a blackhole.
    interface: str
    has_gateway: bool = False
    source: Address | None = None
    metric: int = 0
    # None also for a gateway of the other family.
    gateway: Address | None = None
    # It sends the search on to the next policy.
    is_throw: bool = False


class Link(Struct):
    """An interface. Without `ip -details`, only its name, state and master are known."""

    name: str
    # As `ip link` names it, such as "veth". Empty for hardware, and None if the dump doesn't say.
    kind: str | None = None
    is_up: bool = True
    # Its Ethernet address.
    hardware: str = ""
    # The bridge that it is a port of.
    master: str = ""
    # Whether that bridge may send a frame back out of this port.
    has_hairpin: bool | None = None
    is_promiscuous: bool = False
    # A bridge's own options, each of which stands in for a `bridge-nf-call` sysctl.
    filtered_families: set[Family] = set()
    # Those of a tunnel. IPIP has no network identifier and no port.
    identifier: int | None = None
    port: int | None = None
    local: Address | None = None
    remote: Address | None = None


class Policy(Struct, frozen=True, kw_only=True):
    """One line of `ip rule`."""

    family: Family
    priority: int
    # The line and its place.
    text: str
    origin: str
    is_negated: bool = False
    source: Cidr | None = None
    destination: Cidr | None = None
    mark: int = 0
    mask: int = 0
    in_interface: str = ""
    protocol: int = 0
    source_ports: range = range(0x10000)
    destination_ports: range = range(0x10000)
    # A selector that isn't modelled.
    unmodelled: str = ""
    # With neither a table nor a priority to go to, it refuses the packet.
    table: str = ""
    goes_to: int | None = None
    # A route with a prefix of this length or less is ignored.
    suppressed_length: int = -1


class Fabric(Struct, kw_only=True):
    # Whether all that follows was collected, so that what it lacks isn't on the node.
    is_complete: bool = False
    links: dict[str, Link] = {}
    # The addresses at the far end of each bridge port, by address. `interface` is the port.
    peers: dict[Address, HeldAddress] = {}
    # The Ethernet address of each next hop, by interface.
    neighbours: dict[tuple[str, Address], str] = {}
    # Where a VXLAN interface sends the frames for each Ethernet address.
    tunnel_ends: dict[tuple[str, str], Address] = {}
    policies: list[Policy] = []
    # The routes of each table but the main one.
    tables: dict[str, list[Route]] = {}
    # The listening sockets of each protocol that was listed. None is every address.
    sockets: dict[Transport, set[tuple[Address | None, int]]] = {}
