"""What the findings about policy work from."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import PurePath

from msgspec import Struct

from proxy.net import Transport
from proxy.plan.capabilities import Extra
from simulator.check.finding import Finding, Severity
from simulator.check.scope import Scope
from simulator.inputs.wording import some_of
from simulator.model.cluster import Identity
from simulator.model.pods import Basis, Pod
from simulator.model.sourced import FieldPath
from simulator.policy.model import Policy, Rule
from simulator.policy.plugin import Plugin, port_names
from simulator.policy.reading import KIND
from simulator.policy.rulebook import Bits, Profile
from simulator.reach.chart import clients_of, workload_of
from simulator.reach.surveyor import Surveyor
from simulator.reach.targets import Target, service_targets, sockets_of


class Server(Struct, frozen=True):
    """An endpoint, which stands for those of its Service that policy can't tell from it."""

    pod: Pod
    port: int
    profile: Profile
    # Every rule, of any policy, that takes its port.
    on_port: Bits

    @property
    def openings(self) -> Bits:
        """The rules that let someone in."""
        return self.profile.ingress.rules & self.on_port

    @property
    def isolators(self) -> str:
        return f"{KIND} {some_of([each.key for each in self.profile.ingress.policies])}"


class Guards:
    def __init__(self, scope: Scope, plugin: Plugin) -> None:
        self.scope = scope
        self.plugin = plugin
        self.surveyor = Surveyor(scope.cluster, scope.settings, plugin)
        self.targets = service_targets(scope.cluster, self.surveyor.catalog)
        self.policies = {each.key: each for each in plugin.policies}

    @cached_property
    def samples(self) -> list[Pod]:
        """One pod of each workload for each way in which policy sees its pods."""
        return [
            pod
            for client in clients_of(self.scope.cluster)
            for pod in {self.profile(each): each for each in reversed(client.pods)}.values()
        ]

    @cached_property
    def served(self) -> set[tuple[Identity, Transport, int]]:
        """The ports that a workload declares, or that a Service sends to."""
        return {
            (workload_of(pod), Transport[port.protocol], port.number)
            for pod in self.samples
            for port in pod.ports
            if port.protocol in Transport.__members__
        } | {
            (workload_of(server.pod), target.protocol, server.port)
            for target in self.targets
            for server in self.servers(target)
        }

    def profile(self, pod: Pod) -> Profile:
        return self.plugin.profile(self.plugin.parties.of(pod, pod.addresses[0]))

    def servers(self, target: Target) -> list[Server]:
        """Policy doesn't hold for hostNetwork pods, and can't be told for guessed ones."""
        found: dict[tuple[Profile, int, Bits], Server] = {}
        for address, port in sockets_of(target):
            party = self.plugin.parties.at(address)
            if party.pod and party.pod.basis is not Basis.ENDPOINT:
                names = port_names(party.pod, target.protocol, port)
                on_port = self.plugin.rulebook.on_port(target.protocol, port, names)
                key = self.plugin.profile(party), port, on_port
                found.setdefault(key, Server(party.pod, port, key[0], on_port))
        return list(found.values())

    def index_of(self, target: Target) -> int | None:
        """Among its Service's ports. One of a port range has none."""
        ports = [(each.port, each.protocol) for each in self.scope.specs[target.key].ports]
        port = target.port, target.protocol.name
        return ports.index(port) if port in ports else None

    def rules(self, bits: Bits) -> list[Rule]:
        return list(self.plugin.rulebook.rules(bits))

    def certainty(self, policies: Iterable[Policy], pod: Pod, client: str = "") -> Severity:
        """An error, unless something may allow what these drop, or they may not meet the pod."""
        involved = _involved(policies, pod)
        is_overridden = self.plugin.foreign.caveats(client, pod.namespace, is_allowed=False)
        if is_overridden or self._may_be_apart(involved):
            return Severity.WARNING
        return self.scope.certainty(*involved)

    def qualified(self, message: str, target: Target, client: str = "") -> str:
        """With what else may decide the matter."""
        doubts = self.plugin.foreign.caveats(client, target.namespace, is_allowed=False)
        servers = self.servers(target)
        if any(self._may_be_apart(_involved(s.profile.ingress.policies, s.pod)) for s in servers):
            doubts = (*doubts, "the files are in different folders, and may never meet")
        return "; but ".join([message, *doubts])

    def about_service(
        self, code: str, severity: Severity, target: Target, message: str, remedy: str
    ) -> Finding:
        at: FieldPath = "metadata", "annotations", str(Extra.PORT_RANGES)
        if (index := self.index_of(target)) is not None:
            at = "spec", "ports", index
        about = "Service", target.key
        message = self.qualified(message, target)
        # Policies only add up, so any that is installed beside these may open the port.
        if severity is Severity.ERROR and (other := self.scope.suppliers.installer):
            severity = Severity.WARNING
            message += f"; but {other.kind} {other.key} may bring a policy that allows it"
        return self.scope.finding(
            code, severity, about, message, remedy, at=at, port=target.port_label
        )

    def _may_be_apart(self, involved: list[Identity]) -> bool:
        """Loose files in different folders share a namespace only by our assumption."""
        cluster = self.scope.cluster
        sources = [cluster.sources[each] for each in involved if each in cluster.sources]
        folders = {PurePath(each.origin).parent for each in sources}
        is_assumed = not all(each.get("metadata", "namespace") for each in sources)
        return len(folders) > 1 and is_assumed and not cluster.rendered_by


def _involved(policies: Iterable[Policy], pod: Pod) -> list[Identity]:
    return [workload_of(pod), *((KIND, each.key) for each in policies)]
