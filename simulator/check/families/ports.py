"""Each port of a Service, held against each workload that the Service selects."""

from collections.abc import Iterator, Sequence

from proxy.cluster.objects import Key
from simulator.check.families import strangers
from simulator.check.finding import Finding, Severity
from simulator.check.likeness import is_slip
from simulator.check.listening import is_for_monitoring, probed_ports
from simulator.check.pod_sets import PodSet, ports_text
from simulator.check.scope import Scope, port_text
from simulator.inputs.wording import nearest, some_of
from simulator.model.pods import ContainerPort


def findings(scope: Scope) -> Iterator[Finding]:
    for key in scope.services:
        if scope.selected.get(key):
            for index in range(len(scope.specs[key].ports)):
                yield from _Port(scope, key, index).findings()


def unjudged(scope: Scope) -> Iterator[str]:
    """The ports of whose pods nothing tells where they listen."""
    for key, selected in scope.selected.items():
        if selected and not any(s.sample.ports or probed_ports(s.sample) for s in selected):
            numbered = (e for e in scope.specs[key].ports if isinstance(e.target_port, int))
            yield from (f"{key}:{each.port}" for each in numbered)


class _Port:
    def __init__(self, scope: Scope, key: Key, index: int) -> None:
        self._scope = scope
        self._service = "Service", key
        self._spec = scope.specs[key]
        self._port = self._spec.ports[index]
        self._field = "spec", "ports", index
        self._target = self._port.target_port or self._port.port
        self._selected = scope.selected[key]

    def findings(self) -> Iterator[Finding]:
        servers = [each for each in self._selected if self._serves(each)]
        others = [each for each in self._selected if each not in servers]
        if servers:
            yield from self._remapped(servers[0])
            yield from self._taken_on_trust(servers)
        # Where none serves the port, the pods that declare most are those that were meant.
        meant = servers or [max(others, key=lambda each: len(each.sample.ports))]
        for pods in others:
            if isinstance(self._target, str):
                yield from self._missing_name(pods, servers, is_meant=pods in meant)
            elif pods in meant:
                yield from self._undeclared(pods, self._target)
            elif not pods.is_scaled_to_zero and (servers or meant[0].sample.ports == ()):
                yield from strangers.on_port(
                    self._scope, self._service[1], self._port, pods, meant[0]
                )

    def _serves(self, pods: PodSet) -> bool:
        if pods.port_for(self._target, self._port.protocol):
            return True
        if isinstance(self._target, str) or pods.is_batch:
            return False
        if self._in_other_protocol(pods):
            return self._port.protocol == "TCP" and self._target in probed_ports(pods.sample)
        return bool(self._scope.listening.sign(pods.sample, self._target))

    def _in_other_protocol(self, pods: PodSet) -> ContainerPort | None:
        return next((p for p in pods.sample.ports if self._target in (p.name, p.number)), None)

    def _undeclared(self, pods: PodSet, target: int) -> Iterator[Finding]:
        if twin := self._in_other_protocol(pods):
            yield self._wrong_protocol(pods, twin)
            return
        declared = pods.sample.ports
        probed = [ContainerPort(number) for number in sorted(probed_ports(pods.sample))]
        if not declared and not probed:
            return
        meant, message = self._meant(pods, declared or probed), self._miss(pods, declared or probed)
        remedy = f"If it does listen on {target}, declare it as a containerPort."
        is_likely = self._hits_nothing(pods) or any(
            self._is_akin(each) and not self._is_used(pods, each, only_here=True)
            for each in declared
        )
        severity = Severity.WARNING if is_likely and not self._spec.is_headless else Severity.NOTE
        if meant:
            remedy = f"Set targetPort to {meant.number}. {remedy}"
            doubt = self._scope.listening.doubt(pods.sample, target)
            message += f"; it may listen there all the same, since {doubt}" if doubt else ""
            severity = self._severity(pods, is_shown=bool(declared) and not doubt)
        yield self._finding("target-port", severity, message, remedy)

    def _taken_on_trust(self, servers: list[PodSet]) -> Iterator[Finding]:
        """A number among a pod's settings may be anything, such as a timeout or a peer's port."""
        pods, target = servers[0], self._target
        if not isinstance(target, int) or target in probed_ports(pods.sample):
            return
        is_declared = any(each.port_for(target, self._port.protocol) for each in servers)
        if not is_declared and (meant := self._meant(pods, pods.sample.ports)):
            sign = self._scope.listening.sign(pods.sample, target)
            message = f"{self._miss(pods, pods.sample.ports)}; it may listen there, since {sign}"
            remedy = f"Declare {target} as a containerPort, or set targetPort to {meant.number}."
            yield self._finding("target-port", Severity.NOTE, message, remedy)

    def _meant(self, pods: PodSet, offered: Sequence[ContainerPort]) -> ContainerPort | None:
        """The port that the Service should probably send to."""
        spare = [each for each in offered if not self._is_used(pods, each)]
        likely = filter(self._may_mean, spare if self._hits_nothing(pods) else ())
        return next(filter(self._is_akin, spare), None) or next(likely, None)

    def _miss(self, pods: PodSet, offered: Sequence[ContainerPort]) -> str:
        sent = f"sends to port {self._target}/{self._port.protocol}"
        if not self._scope.written(self._service, *self._field, "targetPort"):
            sent += ", since targetPort is left out"
        verb = "declares" if pods.sample.ports else "is probed on"
        listed = some_of(ports_text(offered), 5)
        return f"port {self._port.port} {sent}, but {pods} {verb} only {listed}"

    def _hits_nothing(self, pods: PodSet) -> bool:
        return not any(self._is_used(pods, each, only_here=True) for each in pods.sample.ports)

    def _is_used(self, pods: PodSet, declared: ContainerPort, only_here: bool = False) -> bool:
        """Whether a Service sends to it."""
        keys = [self._service[1]] if only_here else self._scope.selectors_of[pods.identity]
        ports = (port for key in keys for port in self._scope.specs[key].ports)
        return any(
            port.protocol == declared.protocol
            and port.target_port in (declared.name, declared.number)
            for port in ports
        )

    def _may_mean(self, declared: ContainerPort) -> bool:
        """Many a pod declares only the port that is scraped, and serves on others."""
        names = f"{self._service[1].partition('/')[2]} {self._port.name}"
        return is_for_monitoring(names) or not is_for_monitoring(declared.name)

    def _is_akin(self, declared: ContainerPort) -> bool:
        port = self._port
        is_namesake = bool(port.name) and declared.name == port.name
        return declared.protocol == port.protocol and (is_namesake or declared.number == port.port)

    def _wrong_protocol(self, pods: PodSet, declared: ContainerPort) -> Finding:
        port, source = self._port, pods.sample.source
        is_implied = not self._scope.written(self._service, *self._field, "protocol")
        are_implied = not (source and source.get(*declared.field, "protocol"))
        message = (
            f"port {port.port} is {port.protocol}{' by default' * is_implied}, but the port "
            f"{self._target!r} of {pods} is {declared.protocol}{' by default' * are_implied}"
        )
        if isinstance(self._target, str):
            message += ", so it has no endpoints there"
            is_shown = True
        else:
            # A container's protocol is often left out, and a server may well speak both.
            is_shown = not are_implied and not self._is_used(pods, declared)
        remedy = f"Give both the same protocol, or declare the {port.protocol} port as well."
        severity = self._severity(pods, is_shown)
        if not is_shown and self._is_used(pods, declared, only_here=True):
            severity = Severity.NOTE
        return self._finding("port-protocol", severity, message, remedy, "protocol")

    def _missing_name(
        self, pods: PodSet, servers: list[PodSet], is_meant: bool
    ) -> Iterator[Finding]:
        target, declared = str(self._target), pods.sample.ports
        if is_meant and (twin := self._in_other_protocol(pods)):
            yield self._wrong_protocol(pods, twin)
            return
        names = [each.name for each in declared if each.name and each.name != target]
        near = nearest(target, names, cutoff=0.6)
        remedy = (
            f"Set targetPort to {near!r}." if near else f"Name the container's port {target!r}."
        )
        offered = f"only {some_of(ports_text(declared), 5)}" if declared else "no ports"
        if is_meant:
            message = f"no selected pod has a {self._port.protocol} port named {target!r}"
            message += f"; did you mean {near!r}?" if near else ""
            message += f"{'' if near else ';'} {pods} declares {offered}"
            # With other ports that work and none to spare, it is a feature that is switched off.
            is_idle = bool(declared) and all(self._is_used(pods, each) for each in declared)
            is_shown = not is_idle or any(is_slip(target, name) for name in names)
            yield self._finding("named-port", self._severity(pods, is_shown), message, remedy)
        elif servers and self._is_sibling(pods, servers[0]) and not pods.is_scaled_to_zero:
            message = (
                f"{pods} gets no connections on port {self._port.port}, since it "
                f"has no {self._port.protocol} port named {target!r}; it declares {offered}"
            )
            yield self._finding("named-port", Severity.WARNING, message, remedy)

    def _is_sibling(self, pods: PodSet, server: PodSet) -> bool:
        """Whether they declare the same number under another name."""
        served = server.port_for(self._target, self._port.protocol)
        return served is not None and pods.port_for(served.number, served.protocol) is not None

    def _remapped(self, pods: PodSet) -> Iterator[Finding]:
        declared = pods.port_for(self._target, self._port.protocol)
        number, port = declared.number if declared else self._target, self._port.port
        if not self._spec.is_headless or number == port:
            return
        if pods.port_for(port, self._port.protocol):
            return
        message = (
            f"a headless Service maps no ports: its name resolves to the pods, so clients must "
            f"call {number}, and not {port}"
        )
        remedy = f"Set port to {number}, or remove `clusterIP: None`."
        is_looked_up = self._service[1] in self._scope.read_through_endpoints
        severity = Severity.NOTE if is_looked_up else Severity.WARNING
        yield self._finding("headless-port", severity, message, remedy, "port")

    def _severity(self, pods: PodSet, is_shown: bool) -> Severity:
        return (
            self._scope.certainty_of_port(self._service[1], pods) if is_shown else Severity.WARNING
        )

    def _finding(
        self, code: str, severity: Severity, message: str, remedy: str, field: str = "targetPort"
    ) -> Finding:
        at, port = (*self._field, field), port_text(self._port)
        return self._scope.finding(code, severity, self._service, message, remedy, at=at, port=port)
