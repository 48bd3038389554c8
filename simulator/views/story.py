"""A trace in Kubernetes names: what every view tells, each in its own way."""

from collections.abc import Iterator
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from proxy.net import Transport, format_address, format_host_port
from proxy.plan.model import FrontendKind
from simulator.check.finding import Finding
from simulator.model.outcome import Action, Header, Hop, Outcome, Probe, Sender, Verdict
from simulator.policy.lookup import QUERY
from simulator.running.simulation import Simulation
from simulator.views.caveats import receiver
from simulator.views.explain import explain, explained
from simulator.views.extras import annotation_notes
from simulator.views.findings import findings_on_path
from simulator.views.windows import windows_notes

_DEEDS = {
    Action.DNAT: "DNAT",
    Action.SNAT: "masquerade",
    Action.RESTORE: "un-NAT",
    Action.BRIDGE: "bridged past the rules",
}


class Party(Struct, frozen=True):
    kind: str
    name: str
    # Empty outside the cluster.
    node: str = ""

    def __str__(self) -> str:
        where = f" on {self.node}" if self.kind == "pod" else ""
        return f"{self.kind} {self.name}{where}"


class Visit(Struct, frozen=True):
    """A packet's passage through one node."""

    node: str
    deeds: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.node} ({', '.join(self.deeds)})" if self.deeds else self.node


class Ending(Struct, frozen=True):
    outcome: Outcome
    request: list[Visit]
    # Whoever received the request, even if the reply was then lost.
    server: Party | None
    reply: list[Visit]
    reason: str

    @property
    def share(self) -> str:
        return f"{100 * self.outcome.probability:.3g}%"

    @property
    def summary(self) -> str:
        outcome = self.outcome
        if outcome.verdict is not Verdict.DELIVERED:
            return self.reason
        seen = "the masqueraded source" if outcome.masqueraded else "the client's own address"
        return f"{outcome.destination} sees {seen}, {outcome.source}"


class Story(Struct, frozen=True):
    probe: Probe
    client: Party
    header: Header
    # The kind of frontend and its Service, if the destination is one.
    frontend: str
    mode: str
    endings: list[Ending]
    findings: list[Finding]
    # Sentences about the whole trace.
    notes: list[str] = []

    @property
    def target(self) -> str:
        probe, lookup = self.probe, self.probe.lookup
        address = format_host_port(probe.address, probe.port)
        if lookup and (lookup.outside_name or len(probe.addresses) > 1):
            address = f"{lookup.name}:{probe.port}"
        return f"{address}/{probe.protocol.name}"

    @property
    def naming(self) -> tuple[str, ...]:
        """How the destination's name was resolved."""
        return self.probe.lookup.steps if self.probe.lookup else ()

    def worth_showing(self, limit: int) -> list[Ending]:
        """If some must be left out, failures are the last to go."""
        if len(self.endings) <= limit:
            return self.endings
        return sorted(self.endings, key=lambda each: not each.reason)[:limit]


def tell(simulation: Simulation, probe: Probe) -> Story:
    """Trace a probe, and put names to what happens."""
    outcomes = [explained(simulation, probe, each) for each in simulation.trace(probe)]
    owner = simulation.owners.of(probe)
    sent = outcomes[0].hops[0]
    client = _party(simulation, sent, probe.sender.pod)
    return Story(
        probe,
        client or Party("client", format_address(sent.header.source)),
        sent.header,
        f"{FrontendKind[owner.kind.name]} of Service {owner.label}"
        if owner
        else _named_by_rules(outcomes[0]),
        simulation.mode_on(next((hop.node for hop in outcomes[0].hops if hop.node), "")),
        [_ending(simulation, probe, outcome) for outcome in outcomes],
        findings_on_path(simulation, probe),
        [
            *_dns_trouble(simulation, probe, outcomes[0]),
            *windows_notes(simulation, outcomes),
            *annotation_notes(simulation, probe, owner, outcomes),
        ],
    )


def objects_behind(hops: tuple[Hop, ...]) -> list[str]:
    """For each hop, the object that it is there for, as "Kind name".

    Shared chains name no Service, so they take that of the rule that led to them.
    """
    names = []
    for _, stretch in groupby(hops, lambda hop: (hop.node, hop.hook)):
        service = ""
        for hop in stretch:
            if hop.site and hop.site.subject:
                service = f"Service {hop.site.subject}"
            names.append(service or _holder(hop))
    return names


def describe(hop: Hop) -> str:
    if hop.site:
        return hop.site.rule
    phrases = {
        Action.SEND: "sends",
        Action.RECEIVE: "receives",
        Action.ENTER: f"in by {hop.place}:",
        Action.LEAVE: f"out by {hop.place}:",
        Action.END: "goes no further:",
    }
    return f"{phrases.get(hop.action) or _DEEDS[hop.action] + ':'} {hop.header}"


def place_of(hop: Hop) -> str:
    if hop.tunnel:
        return f"{hop.node} (the outer packet of {hop.tunnel})"
    return hop.node or (f"pod {hop.place}" if hop.place else "outside")


def _dns_trouble(simulation: Simulation, probe: Probe, likeliest: Outcome) -> Iterator[str]:
    """If the input has the cluster's DNS Service, the query itself is traced too."""
    pod, lookup = simulation.cluster.pods.get(probe.sender.pod or ""), probe.lookup
    if lookup and likeliest.reason.startswith(QUERY):
        yield _by_address(simulation, replace(probe, lookup=replace(lookup, took_query=False)))
        return
    if not (pod and lookup and lookup.nameservers):
        return
    query = Probe(Sender(pod=pod.key), lookup.nameservers[0], 53, Transport.UDP)
    if len(query.address) in map(len, pod.addresses) and simulation.owners.of(query):
        for outcome in simulation.trace(query):
            if reason := explain(simulation, query, outcome):
                yield f"the DNS query for {lookup.name} can be {outcome.verdict}: {reason}"
                return


def _by_address(simulation: Simulation, probe: Probe) -> str:
    """What mending DNS would leave."""
    outcomes = simulation.trace(probe)
    failure = next((each for each in outcomes if each.verdict is not Verdict.DELIVERED), None)
    if failure is None:
        return "with an answer from DNS, the connection would be delivered"
    how, reason = "could" if outcomes[1:] else "would", explain(simulation, probe, failure)
    return f"with an answer from DNS, the connection {how} be {failure.verdict}: {reason}"


def _named_by_rules(outcome: Outcome) -> str:
    """A dump's comments and chains may name a Service that the input lacks."""
    subjects = (hop.site.subject for hop in outcome.hops if hop.site and hop.site.origin)
    return next((f"Service {subject}, by its rules" for subject in subjects if subject), "")


def _holder(hop: Hop) -> str:
    if hop.site:
        return ""
    return f"Node {hop.node}" if hop.node else (hop.place and f"Pod {hop.place}")


def _ending(simulation: Simulation, probe: Probe, outcome: Outcome) -> Ending:
    legs = [list(leg) for _, leg in groupby(outcome.hops, lambda hop: hop.is_reply)]
    server = None
    if len(legs) > 1:
        arrival = legs[0][-1]
        pod = receiver(simulation, probe.protocol, arrival)
        address = format_address(arrival.header.destination)
        server = _party(simulation, arrival, pod.key if pod else None) or Party(
            "outside host", address
        )
    reply = _visits(legs[1]) if server else []
    return Ending(outcome, _visits(legs[0]), server, reply, outcome.reason)


def _party(simulation: Simulation, hop: Hop, pod: str | None) -> Party | None:
    if pod := hop.place or pod:
        own = hop.header.source if hop.action is Action.SEND else hop.header.destination
        known = simulation.cluster.pods.get(pod)
        node = hop.node or (known.node if known else simulation.network.node_of_pod(own))
        return Party("pod", pod, node or "")
    return Party("node", hop.node, hop.node) if hop.node else None


def _deed(hop: Hop) -> str:
    return f"through {hop.tunnel}" if hop.tunnel else _DEEDS.get(hop.action, "")


def _visits(hops: list[Hop]) -> list[Visit]:
    return [
        Visit(node, tuple(filter(None, dict.fromkeys(map(_deed, there)))))
        for node, there in groupby(hops, lambda hop: hop.node)
        if node
    ]
