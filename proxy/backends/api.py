"""What the daemon and the simulator ask of a proxy mode."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Set
from typing import Protocol, TypeAlias, runtime_checkable

from msgspec import Struct

from proxy.cluster.objects import Key
from proxy.kernel.api import Kernel
from proxy.net import Address, Family, Transport
from proxy.plan.capabilities import Capabilities
from proxy.plan.model import Outcome, Place, Plan
from proxy.plan.problems import Problem
from proxy.settings import Settings

# The same fault must give the same members each time, whatever else has changed meanwhile.
Differences: TypeAlias = Set[Hashable]
# Connections, by a frontend's address, protocol and port, and what became of them.
Counts: TypeAlias = dict[tuple[Address | None, Transport, int, Outcome], int]
Survey: TypeAlias = Callable[[Kernel], Differences]


def two_sided(missing: Iterable[Hashable], stale: Iterable[Hashable]) -> set[Hashable]:
    """Keeps the sides apart, or a thing that came and went would seem to be one lasting fault."""
    return {("missing", each) for each in missing} | {("stale", each) for each in stale}


class UnsupportedError(Exception):
    """This host can't run a mode in some family. The message says why, in one line."""


class Backend(Protocol):
    """Keeps one family's rules equal to a plan.

    Its methods raise OSError when the kernel refuses. After that, or at first, a backend doesn't
    know what the kernel holds, and the next call must be `reconcile`.
    """

    def reconcile(self, plan: Plan) -> bool:
        """Read the kernel and make it match, keeping flows and affinity. True if it differed."""

    def take_udp_frontends(self) -> Collection[Place]:
        """Those that `reconcile` has found in the kernel's rules since this was last called."""

    def apply(self, plan: Plan, changed: Collection[Key]) -> None:
        """Program the named Services, and `plan.node` if it is new, at a cost that fits them."""

    def survey(self, plan: Plan) -> Survey:
        """Quickly prepare a search for what `reconcile` would mend, which alters no rule.

        Another thread runs it while this backend goes on, so they may share nothing that changes.
        """

    def has_drifted(self) -> bool:
        """Whether another program may have altered our rules. Cheap: it is asked twice a second."""

    def tidy(self) -> list[Problem]:
        """Do what waits on time rather than on the plan. It is called every sync period.

        Returns what the kernel shows to be going wrong for some Service at present.
        """

    def statistics(self) -> Mapping[tuple[str, ...], int]:
        """This mode's own figures, by upstream's metric name (after `kubeproxy_`) and labels."""


@runtime_checkable
class Piecemeal(Protocol):
    """A backend whose sync can succeed with parts left out."""

    def left_out(self) -> list[Problem]:
        """Those parts. It is asked after each sync, and doesn't call the kernel."""

    def unreached(self) -> Set[tuple[Key, Address]]:
        """Likewise, the endpoints that a cloud's load balancer should reach here, and can't."""


class Mode(Struct, frozen=True, kw_only=True):
    """Each folder beside this file offers one, as `MODE`."""

    capabilities: Capabilities
    # For a mode whose capabilities depend on the host's version.
    capabilities_on: Callable[[Kernel], Capabilities] | None = None
    # The name of the `Platform` whose daemon can run it.
    platform: str = "linux"
    # Raises UnsupportedError, and writes nothing that stays.
    check_support: Callable[[Kernel, Family, Settings], None]
    create: Callable[[Kernel, Family, Settings], Backend]
    # The sysctls that the mode needs, by dotted name.
    sysctls: Callable[[Kernel, Plan, Settings], Mapping[str, int]]
    # Removes what this mode, ours or upstream's, left, and returns warnings for the operator.
    # Quiet on a host that lacks the mode. The last argument names the mode that has taken over,
    # whose own state must stay; it is None for `--cleanup`.
    clean_up: Callable[[Kernel, Family, Settings, str | None], list[str]]
    # Has the kernel judge a plan's rules, without their meeting a packet or staying. It raises
    # OSError as a sync would. None if the kernel takes or refuses each Service by itself.
    rehearse: Callable[[Kernel, Plan], None] | None = None
    # What the rules have counted, if the plan `counts_connections`.
    read_counts: Callable[[Kernel, Family], Counts] = lambda kernel, family: {}
    # The UDP frontends of the rules that `clean_up` would remove, given the same heir.
    udp_frontends: Callable[[Kernel, Family, str | None], Collection[Place]] = lambda *_: ()

    def capabilities_for(self, kernel: Kernel) -> Capabilities:
        return self.capabilities_on(kernel) if self.capabilities_on else self.capabilities
