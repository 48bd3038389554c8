"""Names the rule or route that is to blame for the way that a connection goes."""

import re
from itertools import dropwhile

from proxy.net import Transport, format_address
from simulator.check.finding import Severity
from simulator.doctor.faults import Cause
from simulator.doctor.ownership import is_foreign, is_network_policy, is_proxy_rule, quote
from simulator.doctor.walker import Client, Socket, Walker, Way
from simulator.model import outcome
from simulator.model.outcome import Site, Verdict

_UNTRACKS = re.compile(r"\bnotrack\b", re.IGNORECASE)
_ENDS_NAT = re.compile(r"\b(accept|return|queue)\b", re.IGNORECASE)
# iptables clears the bits of the mask. nft keeps those, and without a mask replaces them all.
_CLEARS = re.compile(r"--set-xmark \w+/(0x\w+)")
_KEEPS = re.compile(r"meta mark set (?:meta mark & (0x\w+)|0x)")

_NETWORK_POLICY = Cause(
    "network-policy",
    "a network plugin's policy rules refuse some of the connections that were walked",
    "That is usually meant. If it isn't, look at the NetworkPolicies of these Services' pods.",
)


def obstacles(
    walker: Walker, client: Client, protocol: Transport, to: Socket, with_reply: bool = True
) -> list[tuple[Cause, Severity]]:
    """For a connection that needs no translation: what ends it, if anything does."""
    way = next(walker.ways(client, protocol, to, with_reply))
    return [obstacle(way)] if way.ending else []


def obstacle(way: Way) -> tuple[Cause, Severity]:
    """What ended a connection that should have got through."""
    assert way.ending
    site, (verdict, kind, reason) = way.ended_by, way.ending
    if verdict is Verdict.UNKNOWN:
        what = f"doctor can't tell what {quote(site) if site else reason} does"
        remedy = "Connections that meet it were not judged from there on. --probe tries real ones."
        return Cause("rule-not-modelled", what, remedy), Severity.NOTE
    if site:
        if is_network_policy(site):
            return _NETWORK_POLICY, Severity.NOTE
        return _firewall(site, verdict), Severity.ERROR
    if kind is outcome.Cause.STRAY_REPLY and (site := untracker(way)):
        return foreign_nat(site, "keeps replies from being translated back"), Severity.ERROR
    return _no_route(way), Severity.ERROR


def untracker(way: Way) -> Site | None:
    sites = way.rules_met("prerouting", "output")
    return next((site for site in sites if _UNTRACKS.search(site.rule)), None)


def bypass(way: Way) -> Site | None:
    """Another program's rule that kept the request from the proxy's NAT."""
    return untracker(way) or _last_word_in_nat(way.rules_met("prerouting", "output"))


def masquerade_spoiler(way: Way, mark: int) -> Site | None:
    """Another program's rule that ended NAT early, or cleared the mark that the proxy had set."""
    sites = way.rules_met("prerouting", "output", "forward", "postrouting")
    later = filter(is_foreign, dropwhile(lambda site: not is_proxy_rule(site), sites))
    clearers = (site for site in later if _clears(site, mark))
    return _last_word_in_nat(way.rules_met("postrouting")) or next(clearers, None)


def foreign_nat(site: Site, effect: str) -> Cause:
    remedy = "Remove the rule, or narrow it so that it leaves Services' traffic to the proxy."
    return Cause("foreign-nat", f"another program's rule {quote(site)} {effect}", remedy)


def _clears(site: Site, mark: int) -> bool:
    if found := _CLEARS.search(site.rule):
        return bool(int(found[1], 16) & mark)
    found = _KEEPS.search(site.rule)
    return found is not None and not int(found[1] or "0", 16) & mark


def _last_word_in_nat(sites: list[Site]) -> Site | None:
    """A verdict that ended iptables' nat table, before the proxy's chains had been entered."""
    in_nat = [site for site in sites if site.table.startswith("nat")]
    if in_nat and all(map(is_foreign, in_nat)) and _ENDS_NAT.search(in_nat[-1].rule):
        is_built_in = in_nat[-1].chain in ("PREROUTING", "OUTPUT", "POSTROUTING")
        return in_nat[-1] if is_built_in or "RETURN" not in in_nat[-1].rule else None
    return None


def _firewall(site: Site, verdict: Verdict) -> Cause:
    verb = "rejects" if verdict is Verdict.REJECTED else "drops"
    if site.rule.startswith("policy "):
        what = f"the policy of chain {site.chain} in table {site.table} {verb} Service traffic"
        remedy = f"Accept this traffic in {site.chain}, or change the policy."
    else:
        what = f"the rule {quote(site)} {verb} Service traffic"
        remedy = "Remove the rule, or accept this traffic before it."
    return Cause("firewall-drop", what, f"{remedy} Accepting it in another table is not enough.")


def _no_route(way: Way) -> Cause:
    assert way.ending
    if way.ending.cause is not outcome.Cause.NO_ROUTE:
        what = way.ending.reason
        for address in {*way.sent[::2], *way.seen[::2]}:
            what = re.sub(rf"\b{re.escape(format_address(address))}\b", "an address", what)
        return Cause("no-route", what, "Check the node's routes and rp_filter settings.")
    if culprit := _refusing_route(way):
        what = f"{culprit} refuses Service traffic"
        return Cause("no-route", what, "Remove it, or add a narrower route that leads on.")
    if way.endpoint is None:
        remedy = (
            "Add a default route, or one to the Services' range: a socket needs one before NAT."
        )
        return Cause("no-route", "the node has no route to Services' own addresses", remedy)
    whom = "back to their clients" if way.is_reply_lost else "to some endpoints"
    remedy = "Restore the route, which is usually the network plugin's to make."
    return Cause("no-route", f"the node has no usable route {whom}", remedy)


def _refusing_route(way: Way) -> str:
    last = next(filter(None, (hop.site for hop in reversed(way.branch.hops))), None)
    policy = f"the `ip rule` `{last.rule}`" if last and last.table == "routing" else ""
    if way.route and not way.route.interface:
        route = f"a blackhole, unreachable or prohibit route to {way.route.destination}"
        return f"{route}, which {policy} leads to," if policy else route
    return policy
