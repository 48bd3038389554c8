"""How a proxy starts on its node. The daemon and the simulator's nodes both come through here."""

import logging
from collections.abc import Collection

from msgspec.structs import replace

from proxy.backends import load_mode
from proxy.backends.api import Mode, UnsupportedError
from proxy.cluster.node_facts import NodeFacts
from proxy.conntrack.sysctls import apply_sysctls
from proxy.daemon.families import primary_family
from proxy.daemon.supervisor import FatalError
from proxy.kernel.api import Kernel
from proxy.kernel.hns.api import HnsError
from proxy.kernel.links.api import IPVS_DEVICE
from proxy.net import Family, Transport
from proxy.plan.model import (
    Endpoint,
    Frontend,
    FrontendKind,
    NodePlan,
    Plan,
    PortPlan,
    Route,
    Routes,
    ServicePlan,
    Target,
)
from proxy.plan.planner import Planner
from proxy.platform.api import Host
from proxy.settings import Settings

log = logging.getLogger(__name__)


class Footing:
    """The kernel, the mode, the families that it can serve here, and an empty plan for each."""

    def __init__(self, host: Host, settings: Settings, node: NodeFacts) -> None:
        """Changes nothing. Raises FatalError if the node's primary family can't be served."""
        self._settings = settings
        self.kernel = host.open_kernel()
        self.mode = load_mode(settings.mode)
        self.node = with_host_addresses(node, self.kernel)
        self.families = supported_families(
            self.kernel, self.mode, settings, primary_family(node), host.families()
        )
        capabilities = self.mode.capabilities_for(self.kernel)
        self.planner = Planner(self.families, settings, capabilities, self.node)

    def set_sysctls(self) -> None:
        for plan in self.planner.plans.values():
            if wanted := self.mode.sysctls(self.kernel, plan, self._settings):
                apply_sysctls(self.kernel.sysctls, wanted)

    def rehearse(self) -> bool:
        """Whether the kernel would take the base rules, and those of a plain Service."""
        try:
            for plan in self.planner.plans.values():
                if self.mode.rehearse:
                    self.mode.rehearse(self.kernel, _sample(plan.node))
        except OSError as error:
            log.error("The kernel would refuse this instance's rules", extra={"err": error})
            return False
        return True


def _sample(node: NodePlan) -> Plan:
    cluster_ip, *pods = (bytes([10 + n]) * node.family.address_size for n in range(3))
    pool = tuple(Endpoint(address, 443, is_local=False) for address in pods)
    route = Route(Target.CLUSTER, masquerade=True)
    frontend = Frontend(FrontendKind.CLUSTER_IP, cluster_ip, 443, Routes(route, route, route))
    port = PortPlan("", Transport.TCP, (frontend,), pool, hairpins=pool)
    return Plan(node, {"trial/trial": ServicePlan("trial/trial", cluster_ip, (port,))})


def with_host_addresses(node: NodeFacts, kernel: Kernel) -> NodeFacts:
    found = kernel.links.addresses(without=IPVS_DEVICE)
    return replace(node, host_addresses=tuple(each.address for each in found))


def supported_families(
    kernel: Kernel, mode: Mode, settings: Settings, primary: Family, offered: Collection[Family]
) -> list[Family]:
    """Those of the host's families that the mode can serve, the primary first."""
    supported = []
    for family in sorted(Family, key=lambda each: each is not primary):
        try:
            if family not in offered:
                raise UnsupportedError(f"this kernel has no {family}")
            mode.check_support(kernel, family, settings)
        except (UnsupportedError, OSError) as error:
            # An HNS that is down for a moment says nothing of which families it has.
            if isinstance(error, HnsError):
                raise FatalError(f"can't tell whether HNS serves {family}: {error}") from error
            if family is primary:
                raise FatalError(
                    f"{settings.mode} mode can't serve {family}, the node's primary family: {error}"
                ) from error
            log.info("Leaving out an IP family", extra={"ipFamily": family, "reason": error})
        else:
            supported.append(family)
    return supported
