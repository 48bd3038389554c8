"""Every field of a NetworkPolicy. None stands for a field that is null or left out.

The API server reads a null in a list as an empty entry, and an empty rule allows everything. So
nulls are kept here, where the other kinds drop them.
"""

from msgspec import field

from simulator.inputs.label_selectors import LabelSelector
from simulator.inputs.schema import Object, Part


class IpBlock(Part):
    cidr: str | None = None
    excepted: list[str | None] | None = field(default=None, name="except")


class Peer(Part):
    pod_selector: LabelSelector | None = None
    namespace_selector: LabelSelector | None = None
    ip_block: IpBlock | None = None


class Port(Part):
    protocol: str | None = None
    port: int | str | None = None
    end_port: int | None = None


class IngressRule(Part):
    peers: list[Peer | None] | None = field(default=None, name="from")
    ports: list[Port | None] | None = None


class EgressRule(Part):
    peers: list[Peer | None] | None = field(default=None, name="to")
    ports: list[Port | None] | None = None


class Spec(Part):
    pod_selector: LabelSelector | None = None
    policy_types: list[str | None] | None = None
    ingress: list[IngressRule | None] | None = None
    egress: list[EgressRule | None] | None = None


class NetworkPolicy(Object):
    spec: Spec | None = None
