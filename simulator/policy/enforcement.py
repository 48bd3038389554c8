"""Applies policy to one branch of a walk, judging the packet as its hops show it at each point.

The walk knows netfilter and nothing of policy. A filter changes no packet, so the branch that
policy drops is the same branch, cut short.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from msgspec.structs import replace

from simulator.model.outcome import Action, Cause, Header, Hop, Outcome, Probe, Site, Verdict
from simulator.model.pods import Pod
from simulator.policy.model import Direction
from simulator.policy.parties import Party
from simulator.policy.plugin import Judgement, Passage, Plugin
from simulator.policy.reading import KIND
from simulator.policy.reasons import Sent, why_allowed, why_dropped

# What a hop has in place of a netfilter hook, since plugins differ in which they use.
HOOK = "policy"


def enforce(plugin: Plugin, outcome: Outcome, probe: Probe, sender: Pod | None) -> Outcome:
    request = list(takewhile(lambda hop: not hop.is_reply, outcome.hops))
    points = list(_passages(plugin, request, probe, sender))
    judgement = plugin.judge([passage for _, passage in points])
    hops: list[Hop] = []
    allowed_by, start = [], 0
    for (index, _), ruling in zip(points, judgement.rulings, strict=False):
        hops += request[start:index]
        start = index
        here = Hop(Action.END, hops[-1].header, False, hops[-1].node, HOOK)
        if not ruling.is_allowed:
            return Outcome(
                verdict=Verdict.DROPPED,
                probability=outcome.probability,
                cause=Cause.POLICY,
                reason=_reason(plugin, judgement, request[0].header),
                caveats=judgement.caveats,
                hops=(*hops, here),
            )
        if reason := why_allowed(plugin, ruling):
            allowed_by.append(reason)
        if rule := plugin.allowing_rule(ruling):
            site = Site(KIND, rule.policy, f"{rule.direction}[{rule.index}] allows {rule.summary}")
            hops.append(replace(here, action=Action.MATCH, site=site))
    return replace(
        outcome,
        allowed_by=tuple(allowed_by),
        caveats=(*outcome.caveats, *judgement.caveats),
        hops=(*hops, *outcome.hops[start:]),
    )


def _reason(plugin: Plugin, judgement: Judgement, first: Header) -> str:
    sent = Sent(first.source, first.destination, first.destination_port)
    refusals = filter(None, (judgement.refusal, judgement.second_refusal))
    return ". Besides, ".join(why_dropped(plugin, each, sent) for each in refusals)


def _passages(
    plugin: Plugin, request: Sequence[Hop], probe: Probe, sender: Pod | None
) -> Iterator[tuple[int, Passage]]:
    """Each with the index of the hop that it comes before."""

    own = sender.addresses if sender else ()

    def passage(direction: Direction, header: Header, **rest: bool) -> Passage:
        # In IPVS mode a hostNetwork pod starts from the Service's address, and then gets its own.
        is_unchanged = header.source in (request[0].header.source, *own)
        return Passage(
            direction=direction,
            source=plugin.parties.of(sender, header.source)
            if sender and is_unchanged
            else plugin.parties.at(header.source),
            destination=_server(plugin, header, probe),
            protocol=probe.protocol,
            port=header.destination_port,
            **rest,
        )

    if not (exits := list(_exits(request))):
        return
    if sender:
        yield exits[0], passage(Direction.EGRESS, request[exits[0] - 1].header)
    if arrival := next((hop for hop in request[exits[-1] :] if hop.action is Action.RECEIVE), None):
        header = request[exits[-1] - 1].header
        has_entered = any(hop.action is Action.ENTER for hop in request)
        yield (
            exits[-1],
            passage(
                Direction.INGRESS,
                header,
                is_from_this_node=not has_entered and not request[0].place,
                is_masqueraded_next=header.source != arrival.header.source,
            ),
        )


def _server(plugin: Plugin, header: Header, probe: Probe) -> Party:
    if probe.lookup and (name := probe.lookup.outside_name):
        return Party(header.destination, is_address_made_up=True, description=name)
    return plugin.parties.listening(header.destination, probe.protocol, header.destination_port)


def _exits(request: Sequence[Hop]) -> Iterator[int]:
    """On each node, the first hop after the packet's routing and before its masquerading."""
    is_on_node = False
    for index, hop in enumerate(request):
        if hop.action in (Action.SEND, Action.ENTER):
            is_on_node = bool(hop.node)
        elif is_on_node and (
            hop.hook == "postrouting" or hop.action in (Action.SNAT, Action.LEAVE, Action.RECEIVE)
        ):
            is_on_node = False
            yield index
