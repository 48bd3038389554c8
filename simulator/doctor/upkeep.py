"""Whether a proxy keeps the rules up. If it doesn't, that is the one cause of all that differs."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from proxy.backends.xtables import SERVICES
from proxy.kernel.iptables.api import NAT
from simulator.check.finding import Severity
from simulator.doctor.comparison import DIFFERENCES
from simulator.doctor.faults import Cause, Fault, describe
from simulator.doctor.running_proxy import RunningProxy
from simulator.dumps import clues
from simulator.dumps.dump import Dump

_PROXY_CODES = ("proxy-down", "proxy-unhealthy")
# Their eBPF programs can serve Services with no proxy and no rule.
_EBPF_INTERFACES = ("cilium_host", "bpfin.cali")
_LONG_SILENCE_SECONDS = 60


def faults_of_proxy(proxy: RunningProxy, dump: Dump) -> Iterator[Fault]:
    if proxy.silence:
        what = f"the proxy is not running, or is stuck: {proxy.silence}"
        remedy = (
            "Start or restart it, and read its log. If it serves health or metrics elsewhere, "
            "give --proxy-health or --proxy-metrics."
        )
        yield Fault(Cause("proxy-down", what, remedy))
    elif proxy.unhealthy_at:
        what = f"the proxy's syncs fail or hang, as it says itself at {proxy.unhealthy_at}"
        yield Fault(Cause("proxy-unhealthy", what, "Its log tells why."))
    elif proxy.barred_at and not proxy.has_answered:
        what = f"it is unknown whether the proxy is alive, since {proxy.barred_at} can't be reached"
        remedy = "Let the node's firewall accept its own connections to that port."
        yield Fault(Cause("node-not-read", what, remedy), Severity.WARNING)
    if what := _rival_rules(proxy, dump):
        remedy = (
            "Run the proxy once with --cleanup, and restart it. Old rules may take connections."
        )
        yield Fault(Cause("leftover-mode", what, remedy), Severity.WARNING)


def _rival_rules(proxy: RunningProxy, dump: Dump) -> str:
    modes, in_use = clues.proxy_modes(dump), proxy.flags.get("proxy-mode")
    if in_use and (others := [each for each in modes if each != in_use]):
        return f"the proxy runs in {in_use} mode, but rules of {' and '.join(others)} mode remain"
    if modes[1:]:
        return f"the node has rules of {' and '.join(modes)} mode"
    tables = dump.kernel.iptables.tables.items()
    served = [
        family for (family, name), t in tables if name.startswith(NAT) and SERVICES in t.chains
    ]
    is_twice = len(served) > len(set(served))
    return "both iptables-legacy and iptables-nft hold a proxy's rules" if is_twice else ""


def ebpf_stand_in(proxy: RunningProxy, dump: Dump) -> str:
    """The interface that suggests that this node is meant to have no proxy."""
    if proxy.metrics or clues.proxy_modes(dump):
        return ""
    return next((name for name in _EBPF_INTERFACES if name in dump.fabric.links), "")


def with_one_cause(
    faults: Sequence[Fault], proxy: RunningProxy, may_be_catching_up: bool
) -> list[Fault]:
    """Give all the differences from the API one cause: a dead proxy, if there is one."""
    differences = [each for each in faults if each.cause in DIFFERENCES]
    if not differences:
        return list(faults)
    groups = {kind: [each for each in differences if each.cause == kind] for kind in DIFFERENCES}
    summary = "; ".join(describe(kind, group) for kind, group in groups.items() if group)
    suspects = _PROXY_CODES if may_be_catching_up else (*_PROXY_CODES, "leftover-mode")
    culprit = next((each for each in faults if each.cause.code in suspects), None)
    if culprit:
        cause = culprit.cause._replace(what=f"{culprit.cause.what}; meanwhile {summary}")
        differences.append(culprit)
    else:
        gravest = min(differences, key=lambda e: (e.severity.rank, DIFFERENCES.index(e.cause)))
        cause = Cause(gravest.cause.code, summary, _remedy(proxy))
    if may_be_catching_up and not culprit:
        remedy = "Look again with a longer --settle. If it is only slow, this passes."
        cause = Cause(cause.code, f"{summary}; but the proxy may still be catching up", remedy)
        differences = [replace(each, severity=Severity.WARNING) for each in differences]
    others = [each for each in faults if each.cause not in DIFFERENCES and each is not culprit]
    return others + [replace(each, cause=cause, example="") for each in differences]


def _remedy(proxy: RunningProxy) -> str:
    if (silence := proxy.metric("api_contact_age_seconds") or 0) > _LONG_SILENCE_SECONDS:
        return (
            f"The proxy has not heard from the API server for {silence:.0f} s. Its log tells why."
        )
    return (
        "Restart the proxy, which rewrites its rules. If this returns, see in its log whether it "
        "reaches the API server, and look for another program that alters its rules."
    )
