"""A trace as JSON. Scripts rely on these fields."""

from typing import Any

from proxy.net import format_address, format_host_port
from simulator.model.outcome import Hop
from simulator.views.story import Ending, Story, objects_behind


def as_data(story: Story) -> dict[str, Any]:
    lookup = story.probe.lookup
    return {
        "outcomes": [_outcome(ending) for ending in story.endings],
        "lookup": lookup
        and {
            "name": lookup.name,
            "steps": list(lookup.steps),
            "addresses": [] if lookup.outside_name else list(map(format_address, lookup.addresses)),
        },
        "findings": [finding.as_data() for finding in story.findings],
        "notes": story.notes,
    }


def _outcome(ending: Ending) -> dict[str, Any]:
    outcome = ending.outcome
    return {
        "verdict": outcome.verdict.value,
        "probability": outcome.probability,
        "destination": outcome.destination,
        "source": outcome.source,
        "masqueraded": outcome.masqueraded,
        "reason": ending.reason or None,
        "allowedBy": list(outcome.allowed_by),
        "caveats": list(outcome.caveats),
        "hops": list(map(_hop, outcome.hops, objects_behind(outcome.hops))),
    }


def _hop(hop: Hop, behind: str) -> dict[str, Any]:
    site = hop.site
    return {
        "node": hop.node or None,
        "hook": hop.hook or None,
        "table": site and site.table,
        "chain": site and site.chain,
        "rule": site and site.rule,
        "origin": (site and site.origin) or None,
        "object": behind or None,
        "action": hop.action.value,
        "reply": hop.is_reply,
        "tunnel": hop.tunnel or None,
        "from": format_host_port(*hop.header[:2]),
        "to": format_host_port(*hop.header[2:]),
    }
