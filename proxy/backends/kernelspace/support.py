"""What HNS can't do at all, and what only its later versions can."""

from msgspec.structs import replace

from proxy.backends.api import UnsupportedError
from proxy.backends.kernelspace.site import PLUGIN_ENDPOINT
from proxy.kernel.api import Kernel
from proxy.net import Family
from proxy.plan.capabilities import Capabilities, Feature
from proxy.settings import Settings

CAPABILITIES = Capabilities(
    pools_by_source=False,
    balances_only=True,
    hairpins_for_all=False,
    refuses=frozenset(
        {
            Feature.SOURCE_RANGES,
            Feature.AFFINITY_TIMEOUT,
            Feature.MIXED_PORTS,
            Feature.HOST_ENDPOINTS,
        }
    ),
)


def capabilities_on(kernel: Kernel) -> Capabilities:
    version, refused = kernel.hns.version(), set(CAPABILITIES.refuses)
    if not version.has_affinity:
        refused.add(Feature.AFFINITY)
    if not version.has_dsr:
        refused.add(Feature.DIRECT_RETURN)
    return replace(CAPABILITIES, refuses=frozenset(refused))


def check_support(kernel: Kernel, family: Family, settings: Settings) -> None:
    hns, chosen = kernel.hns, settings.winkernel
    version = hns.version()
    if not version.has_load_balancers:
        raise UnsupportedError(f"HNS {version} is older than 9.2, that of Windows Server 2019")
    if chosen.enable_dsr and not version.has_dsr:
        raise UnsupportedError(f"HNS {version} has no DSR, which --enable-dsr asks for")
    if family is Family.IPV6 and not version.has_ipv6:
        raise UnsupportedError(f"HNS {version} has no IPv6 load balancers; 11.10 has")
    network = hns.network(chosen.network_name)
    if network is None or not network.is_overlay:
        return
    if family is Family.IPV6:
        raise UnsupportedError(f"{network.name} is an overlay network, which carries only IPv4")
    endpoints = map(hns.endpoint, hns.endpoint_ids(network.id))
    if not chosen.source_vip and not any(e and e.name == PLUGIN_ENDPOINT for e in endpoints):
        raise UnsupportedError(f"{network.name} is an overlay network, so it needs --source-vip")
