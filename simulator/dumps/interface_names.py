"""Guesses, from the rules, what a node calls the interfaces that its dump doesn't show."""

import re
from collections.abc import Iterator

from proxy.kernel.iptables import rules as r
from simulator.dumps.dump import Dump
from simulator.model.outcome import assumption
from simulator.network.wiring import LOOPBACK, Wiring

_FOR_PODS = re.compile(
    r"cali|lxc|cni[\d+]|cbr[\d+]|kube-bridge|weave|antrea-gw|eni|azv|gke|veth|ovn-k8s-mp"
)
_FOR_NEITHER = re.compile(
    r"docker|br-|virbr|podman|cni-|tun|tap|flannel|vxlan|wg|wireguard|cilium_|kube-|nodelocal"
)
_HARDWARE = re.compile(r"eth|en[opsxP+]|em\d|bond|wl|team")
_IN_NFT = re.compile(r'[io]if(?:name)? (?:!= |vmap )?("[^"]*"|\{[^}]*\})')
# A name that no rule has.
_UNNAMED = "unnamed0"
# Each costs another walk.
_MOST_OTHERS = 6


def guess_names(wiring: Wiring, dump: Dump, node: str, usual_pod_side: str) -> None:
    named = [name for name in dict.fromkeys(_named_by_rules(dump)) if name != LOOPBACK]
    for_pods = sorted(filter(_FOR_PODS.match, named), key=lambda name: not name.endswith("+"))
    unclear = [each for each in named if not _FOR_PODS.match(each) and not _FOR_NEITHER.match(each)]
    if not wiring.shows_uplink:
        wiring.uplink = next(filter(_HARDWARE.match, unclear), wiring.uplink)
        claim = f"{node} reaches other hosts by {wiring.uplink}"
        _note(wiring, wiring.uplink, claim, unclear)
    held = (each.interface for each in wiring.addresses)
    wiring.pod_side = next(filter(_FOR_PODS.match, held), "")
    if not wiring.pod_side and not wiring.families:
        wiring.pod_side = (
            usual_pod_side if usual_pod_side in named else (*for_pods, usual_pod_side)[0]
        )
        others = [each for each in unclear if not _HARDWARE.match(each)]
        _note(
            wiring,
            wiring.pod_side,
            f"{node}'s pods are behind {wiring.pod_side}",
            for_pods + others,
        )


def _note(wiring: Wiring, name: str, claim: str, candidates: list[str]) -> None:
    others = [each for each in candidates if not each.startswith(name.removesuffix("+"))]
    others = others[:_MOST_OTHERS] + [_UNNAMED] * (name in candidates)
    wiring.guesses[name] = assumption(claim, "`ip route`"), others


def _named_by_rules(dump: Dump) -> Iterator[str]:
    """A final "+" makes a name a prefix."""
    for table in dump.kernel.iptables.tables.values():
        for rules in table.chains.values():
            matches = (match for rule in rules for match in rule.matches)
            yield from (
                m.name for m in matches if type(m) is r.InInterface or type(m) is r.OutInterface
            )
    for quotes in dump.kernel.nftables.quotes.values():
        for quote in quotes:
            for names in _IN_NFT.findall(quote.text):
                yield from (each.replace("*", "+") for each in re.findall('"([^"]+)"', names))
