"""Lists ipsets. They see no packet of their own accord: iptables rules look into them."""

from collections.abc import Iterator

from fakes.kernel import FakeKernel
from proxy.kernel.ipset.api import SetSpec, SetType
from proxy.net import Family
from simulator.walk.engines import Handler, Listing


def handlers(kernel: FakeKernel, family: Family) -> list[Handler]:
    return []


def listings(kernel: FakeKernel) -> Iterator[Listing]:
    lines = []
    for name in kernel.ipsets.names():
        spec = kernel.ipsets.describe(name)
        lines.append(f"create {name} {spec.type} {_options(spec)}")
        lines += [f"add {name} {entry}" for entry in kernel.ipsets.entries(name)]
    if lines:
        yield Listing("ipset restore", "\n".join(lines) + "\n")


def _options(spec: SetSpec) -> str:
    if spec.type == SetType.PORT:
        return "range 0-65535"
    return f"family {'inet6' if spec.family is Family.IPV6 else 'inet'} maxelem {spec.max_entries}"
