"""One node's state, as its dump gives it."""

from msgspec import Struct, field

from fakes.kernel import FakeKernel
from proxy.net import Address, Family
from simulator.network.fabric import Fabric, HeldAddress, Route


class Dump(Struct, kw_only=True):
    files: list[str]
    # The node that the user said it is of.
    node: str = ""
    # The addresses that the user said the node has.
    given_addresses: list[Address] = []
    # What `collect` found, which is usually the node's name too.
    host_name: str = ""
    # It holds the rules, sets and virtual servers. A simulation takes it over, and adds interfaces.
    kernel: FakeKernel = field(default_factory=FakeKernel)
    # nft lists its tables, and those of iptables-nft, in the order in which they were made.
    table_ranks: dict[tuple[Family, str], int] = {}
    # Where each of IPVS's virtual and real servers stands, as "FILE:LINE".
    server_origins: dict[object, str] = {}
    # Without those of the link alone, such as fe80::1.
    addresses: list[HeldAddress] = []
    # Those of the main table.
    routes: list[Route] = []
    fabric: Fabric = field(default_factory=Fabric)
    # By name, with dots between the parts and a slash for a dot in an interface's name.
    sysctls: dict[str, int] = {}
    # Whether `collect` found that the module isn't loaded. Its sysctls are then given as 0.
    lacks_bridge_netfilter: bool = False
    # What was left out or had to be guessed, in sentences for the user.
    assumptions: list[str] = []
    # The same, for what could change any verdict, and so is repeated in each.
    gaps: list[str] = []
