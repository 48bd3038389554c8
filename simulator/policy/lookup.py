"""What policy does to the DNS query that comes before a connection to a name."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from simulator.model.outcome import Action, Cause, Header, Hop, Outcome, Probe, Sender, Verdict
from simulator.model.pods import Pod
from simulator.policy.dns import DNS_PORT, Query, assumed_query, protocol_of_queries
from simulator.policy.enforcement import HOOK
from simulator.policy.plugin import Plugin

# How the reason starts when it is the query that fails.
QUERY = "the DNS query"
_SOURCE_PORT = 40000


class Asking(Struct, frozen=True):
    # Set if the query is dropped. It is then the only ending, since no connection follows.
    failure: Outcome | None = None
    caveats: tuple[str, ...] = ()

    def then(self, outcome: Outcome) -> Outcome:
        """The connection that follows, with the doubts about its query."""
        if outcome.cause is Cause.POLICY:
            return outcome
        new = (f"for {QUERY}, {each}" for each in self.caveats if each not in outcome.caveats)
        return replace(outcome, caveats=(*outcome.caveats, *new))


def ask(plugin: Plugin, probe: Probe, pod: Pod, trace: Callable[[Probe], list[Outcome]]) -> Asking:
    lookup = probe.lookup
    if not lookup or not lookup.took_query or pod.host_network:
        return Asking()
    outcomes = [
        outcome
        for server in lookup.nameservers
        if len(server) in map(len, pod.addresses)
        for outcome in trace(Probe(Sender(pod.key), server, DNS_PORT, protocol_of_queries(pod)))
        # The input may have the DNS Service without its pods.
        if outcome.verdict is not Verdict.REJECTED
    ]
    if not outcomes:
        query = assumed_query(plugin, pod)
        if query.is_guess or not query.refusal:
            return Asking(caveats=query.caveats[-1:] if query.is_guess else query.caveats)
        outcomes = [_dropped(pod, query)]
    best = min(outcomes, key=lambda each: (each.cause is Cause.POLICY, len(each.caveats)))
    if best.cause is not Cause.POLICY:
        return Asking(caveats=best.caveats)
    reason = f"{QUERY} for {lookup.name} gets no answer: {best.reason}"
    return Asking(replace(best, probability=1.0, reason=reason))


def _dropped(pod: Pod, query: Query) -> Outcome:
    assert query.refusal
    passage = query.refusal.passage
    header = Header(passage.source.address, _SOURCE_PORT, passage.destination.address, DNS_PORT)
    return Outcome(
        verdict=Verdict.DROPPED,
        probability=1.0,
        cause=Cause.POLICY,
        reason=query.reason,
        caveats=query.caveats,
        hops=(
            Hop(Action.SEND, header, False, place=pod.key),
            Hop(Action.END, header, False, pod.node, HOOK),
        ),
    )
