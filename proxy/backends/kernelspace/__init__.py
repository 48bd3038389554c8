"""Windows' mode. Each frontend is one load balancer of the Host Networking Service (HNS)."""

from proxy.backends.api import Backend, Mode
from proxy.backends.kernelspace.backend import KernelspaceBackend
from proxy.backends.kernelspace.support import CAPABILITIES, capabilities_on, check_support
from proxy.kernel.api import Kernel
from proxy.net import Family
from proxy.plan.model import NodePlan, Plan
from proxy.settings import Settings


def _create(kernel: Kernel, family: Family, settings: Settings) -> Backend:
    return KernelspaceBackend(kernel.hns, family, settings.winkernel)


def _clean_up(kernel: Kernel, family: Family, settings: Settings, heir: str | None) -> list[str]:
    if heir is None:
        backend = KernelspaceBackend(kernel.hns, family, settings.winkernel, is_leaving=True)
        backend.reconcile(Plan(NodePlan(family=family, masquerade_mark=0)))
    return []


MODE = Mode(
    capabilities=CAPABILITIES,
    capabilities_on=capabilities_on,
    platform="windows",
    check_support=check_support,
    create=_create,
    sysctls=lambda kernel, plan, settings: {},
    clean_up=_clean_up,
)
