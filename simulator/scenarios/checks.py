"""A `send` step as checks: one for each sender, destination and family."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from msgspec.structs import replace

from proxy.net import Family, Transport, format_address, format_host_port
from simulator.inputs.wording import suggestion
from simulator.model.cluster import InputError
from simulator.model.outcome import Probe, Verdict
from simulator.resolve.names import port_number, split_port
from simulator.resolve.resolver import Resolver
from simulator.scenarios.expectation import Expectation
from simulator.scenarios.format import ALL_MODES, Expect, Send, Step, as_list
from simulator.scenarios.places import at
from simulator.scenarios.script import Check

# Below the ranges of NodePorts and of ephemeral ports.
_FIRST_FLOW_PORT = 20001


class CheckMaker:
    """Keeps the names of flows and of remembered connections from one step to the next."""

    def __init__(self, families: Sequence[Family]) -> None:
        self._families = families
        self._flow_ports: dict[str, int] = {}
        self._remembered: set[str] = set()

    def checks(self, title: str, step: Step, send: Send, resolver: Resolver) -> list[Check]:
        families = [family for family in self._families if family in (step.families or Family)]
        checks = [
            check for family in families for check in self._in(family, title, step, send, resolver)
        ]
        if not checks:
            raise InputError(
                f"send: `from` and `to` share no address in the families {', '.join(families)}"
            )
        if send.remember:
            self._remembered.add(send.remember)
        return checks

    def _in(
        self, family: Family, title: str, step: Step, send: Send, resolver: Resolver
    ) -> Iterator[Check]:
        probes = list(_probes(send, family, resolver))
        if len(probes) > 1 and (send.flow or send.remember):
            raise InputError("send: `flow` and `remember` need one sender and one destination")
        if send.pause and (send.flow or send.remember):
            raise InputError("send: `pause` makes many connections, and `flow` or `remember` one")
        is_one = send.flow or send.remember or step.counted is not None
        if send.pause and is_one:
            raise InputError("send: `pause` makes many connections, and `counted` one")
        expects = (step.expect, *step.expect_in.values())
        if (is_one or send.pause) and any(isinstance(e, Expect) and e.shares for e in expects):
            raise InputError("shares: only a plain send finds them")
        differs = step.upstream_differs
        reasons = dict.fromkeys(ALL_MODES, differs) if isinstance(differs, str) else differs
        for label, probe in probes:
            yield Check(
                step=title,
                connection=label,
                probe=self._on_flow(probe, send.flow) if send.flow else probe,
                expectations=self._expectations(step, family, resolver),
                upstream_differs=reasons,
                is_flow=bool(send.flow),
                remember=f"{send.remember}/{family}" if send.remember else None,
                pause=send.pause,
                counted=None if step.counted is None else _series(step.counted, resolver),
            )

    def _on_flow(self, probe: Probe, flow: str) -> Probe:
        if probe.protocol is Transport.SCTP:
            raise InputError("send.flow: a flow is UDP or TCP, and this is SCTP")
        port = self._flow_ports.setdefault(flow, _FIRST_FLOW_PORT + len(self._flow_ports))
        return replace(probe, sender=replace(probe.sender, port=port))

    def _expectations(
        self, step: Step, family: Family, resolver: Resolver
    ) -> dict[str, Expectation]:
        expectations = {}
        for mode in ALL_MODES:
            if mode in (step.modes or ALL_MODES):
                with at(f"expectIn.{mode}" if mode in step.expect_in else "expect"):
                    expect = step.expect_in.get(mode, step.expect)
                    if isinstance(expect, Expect):
                        self._require_remembered(expect)
                    expectations[mode] = expectation_of(expect, family, resolver)
        return expectations

    def _require_remembered(self, expect: Expect) -> None:
        if expect.same_as is None:
            return
        if expect.endpoints:
            raise InputError("give `endpoints` or `sameAs`, not both")
        if expect.same_as not in self._remembered:
            near = suggestion(expect.same_as, self._remembered)
            raise InputError(f"sameAs: no earlier step remembers {expect.same_as!r}{near}")


def expectation_of(
    expect: Verdict | Expect | None, family: Family, resolver: Resolver
) -> Expectation:
    if not isinstance(expect, Expect):
        return Expectation(verdict=expect or Verdict.DELIVERED, names=resolver.hosts.names)
    masqueraded = expect.masqueraded
    source = resolver.hosts.first(expect.source).address(family) if expect.source else None
    if expect.source and not source:
        raise InputError(f"source: {expect.source} has no {family} address")
    return Expectation(
        endpoints=_endpoints(expect.endpoints, family, resolver) if expect.endpoints else None,
        same_as=f"{expect.same_as}/{family}" if expect.same_as else None,
        masqueraded=(
            _endpoints(masqueraded, family, resolver)
            if isinstance(masqueraded, list)
            else masqueraded
        ),
        source=format_address(source) if source else None,
        shares={
            _endpoints([name], family, resolver): percent / 100
            for name, percent in expect.shares.items()
        },
        names=resolver.hosts.names,
    )


def _series(counted: Mapping[str, str], resolver: Resolver) -> frozenset[tuple[str, ...]]:
    series = set()
    for label, outcome in counted.items():
        name, port = split_port(label)
        with at("counted"):
            if not port:
                raise InputError(f"write {name}:PORT, with the port's name if it has one")
            series.add((*resolver.service(name).key.split("/"), port, str(outcome)))
    return frozenset(series)


def _probes(send: Send, family: Family, resolver: Resolver) -> Iterator[tuple[str, Probe]]:
    for source, to in product(as_list(send.from_), as_list(send.to)):
        with at("send.from"):
            host = resolver.senders(source)[0]
        with at("send.via"):
            via = resolver.node(send.via) if send.via else None
        with at("send.to"):
            probes = resolver.probes(host, to, family, via, send.protocol)
        for probe in probes:
            address = format_host_port(probe.address, probe.port)
            yield f"{source} -> {to} ({address}){f' via {via}' if via else ''}", probe


def _endpoints(entries: Sequence[str], family: Family, resolver: Resolver) -> frozenset[str]:
    return frozenset(
        format_host_port(address, port_number(port)) if port else format_address(address)
        for name, port in map(split_port, entries)
        for host in resolver.hosts.named(name)
        if (address := host.address(family))
    )
