"""What would change on this node if our proxy took over, in the same mode and settings."""

from collections.abc import Iterator

from proxy.plan.model import FrontendKind, Source, Target
from simulator.check.finding import Severity
from simulator.doctor.faults import Cause, Fault
from simulator.doctor.look import Look
from simulator.doctor.ownership import calls_from_others, is_foreign, is_proxy_rule, quote
from simulator.doctor.visits import Visit
from simulator.doctor.walker import Way
from simulator.model.outcome import Action, Verdict

CODE = "takeover-change"

_REFUSALS = {Target.DROP: Verdict.DROPPED, Target.REJECT: Verdict.REJECTED}
_DELIVERED, _UNTRANSLATED = "delivered", "left untranslated"
# Ours has these chains too. Its others, and its ipsets, have other names or other contents.
_KEPT_CHAINS = ("KUBE-MARK-MASQ", "KUBE-POSTROUTING", "KUBE-SERVICES", "KUBE-FORWARD")
_REMEDY = "See whether any client relies on the present behaviour."


def changes_to(look: Look, visit: Visit) -> Iterator[Fault]:
    """Our rules do as the plan says, so whatever the present ones do otherwise would change."""
    if not visit.is_steady:
        return
    for way in visit.ways:
        if change := _change(look, visit, way):
            cause = Cause(CODE, f"under kube-proxy-py, connections that {change}", _REMEDY)
            yield Fault(cause, Severity.NOTE, visit.want.service.key, visit.spot, visit.example())
            return


def unheeded_annotations(look: Look) -> Iterator[Fault]:
    cause = Cause(
        CODE, "under kube-proxy-py, annotations that are now ignored would apply", _REMEDY
    )
    for spot, (*_, want) in look.wanted.versions.items():
        if want and (extras := look.wanted.extras_of(want.service.key)):
            yield Fault(cause, Severity.NOTE, want.service.key, spot, ", ".join(extras))


def broken_references(look: Look) -> Iterator[Fault]:
    for site, name in calls_from_others(look.dump.kernel):
        if name not in _KEPT_CHAINS:
            what = (
                "another program's rules use chains or ipsets that kube-proxy-py does not keep up"
            )
            cause = Cause(CODE, what, "Change those rules first.")
            yield Fault(cause, Severity.WARNING, example=f"{name} in {quote(site)}")


def _change(look: Look, visit: Visit, way: Way) -> str:
    now, then = _fate(way), _REFUSALS.get(visit.route.target, _DELIVERED)
    if not now:
        return ""
    if now != then:
        return f"are now {now} would be {then}"
    if now != _DELIVERED:
        return ""
    if way.endpoint not in visit.allowed:
        return "now reach an endpoint outside their pool would not"
    return _masquerading(look, visit, way)


def _fate(way: Way) -> str:
    """Empty where it is not the proxy that decides."""
    if way.endpoint and (site := way.rule_for(Action.DNAT)) and not is_proxy_rule(site):
        return ""
    if way.ending and not way.is_reply_lost:
        is_proxys = way.ended_by and is_proxy_rule(way.ended_by)
        return way.ending.verdict if is_proxys and way.ending.verdict in _REFUSALS.values() else ""
    return _DELIVERED if way.endpoint else _UNTRANSLATED


def _masquerading(look: Look, visit: Visit, way: Way) -> str:
    site = way.rule_for(Action.SNAT)
    is_own_call = way.sent.source == way.seen.destination
    # In IPVS mode the node sends from the ClusterIP itself, which no reply could find.
    is_internal = visit.want.frontend.kind is FrontendKind.CLUSTER_IP
    is_forced = is_internal and visit.client.source is Source.NODE and look.settings.mode == "ipvs"
    if look.are_settings_guessed or not way.exit or is_own_call or is_forced:
        return ""
    # Masquerading leaves no trace where the node already sends from the address that it gives.
    if way.sent.source == look.walker.host.masquerade_address(way.exit, way.seen.destination):
        return ""
    if bool(site) == visit.route.masquerade or (site and is_foreign(site)):
        return ""
    return "are now masqueraded would not be" if site else "are not masqueraded now would be"
