"""The mutants of `tests/simulator/verify/varied.yaml` that `verify` misses, and why.

A pattern must match only mutants that survive, and just so many of them.
"""

import re
from typing import NamedTuple


class Excuse(NamedTuple):
    why: str
    count: int
    pattern: str


_SHORT_CUT = "it only cuts the search short"
_REDUNDANT = "another rule gives the same result"
_FIREWALL = "it matters under a firewall that drops by default"
_BALANCER = "it is for a node that holds the load balancer's address"
_FAR_HAIRPIN = "it is for an endpoint on another node, which never hairpins here"
_TIDY = "it tidies a packet for other programs"
_NO_ROOM = "it serves a client that finds no room for a pin, which the lab tests"

_STICKY = r"((198\.51\.100\.222|10\.105\.104\.89) \. tcp \. 80|tcp \. 31467)"
# The frontends that have no endpoint anywhere.
_EMPTY = r"(10\.97\.217\.231|10\.99\.143\.101|192\.0\.2\.99|198\.51\.100\.3|\S+(?=,tcp:30080))"

EXCUSES = {
    "nftables": [
        Excuse("Linux runs every nat chain at the hook's own priority", 3, "priority: nat-"),
        Excuse("nothing else is on that hook", 2, "priority: filter-(input|forward)"),
        Excuse("it is for a change made while a packet is in the rules", 8, "the pool changed"),
        Excuse("it is for a pin that leads outside the pool", 1, r"pin-local\S+: delete @"),
        Excuse(_BALANCER, 1, r"check-source-\w+: ip saddr 198\.51\.100\.135/32 return"),
        Excuse(_FAR_HAIRPIN, 1, r"hairpins: 10\.244\.2\."),
        Excuse(_NO_ROOM, 2, "no room for a pin"),
        Excuse(_NO_ROOM, 3, rf"element: (frontends|node-ports|roster-\S+): {_STICKY}"),
        Excuse(_NO_ROOM, 1, "rule: rosters: .* goto frontend-pod-cluster3-else"),
        Excuse(_NO_ROOM, 3, ": frontend-pod-cluster3-else-cluster3-snat:"),
        Excuse(_NO_ROOM, 26, rf"pools-of-\d: {_STICKY}"),
        Excuse(_SHORT_CUT, 7, "element: (frontends|node-ports): .* : return$"),
        Excuse(_REDUNDANT, 3, r"refused-frontends: 10\..* : goto refuse$"),
    ],
    "iptables": [
        Excuse("it only counts packets", 8, "localhost_nps_accepted"),
        Excuse("it is for forged packets to 127.0.0.0/8", 3, "KUBE-FIREWALL"),
        Excuse("it is for packets that conntrack finds invalid", 1, "--ctstate INVALID"),
        Excuse(_TIDY, 1, "KUBE-POSTROUTING: -j MARK"),
        Excuse(_FIREWALL, 4, "health check (node port|service ports)"),
        Excuse(_FIREWALL, 3, "kubernetes forwarding"),
        Excuse(_FIREWALL, 32, "KUBE-SVC-ADMITTED"),
        Excuse(_BALANCER, 3, r"KUBE-FW-\w+: -s 198\.51\.100\.135/"),
        Excuse(_FAR_HAIRPIN, 2, r"-j KUBE-SEP-HAIRPIN$|HAIRPIN: -s 10\.244\.2\."),
        Excuse(_SHORT_CUT, 12, r"nat KUBE-(SERVICES|NODEPORTS|EXT-\w+|FW-\w+): .*-j ACCEPT$"),
        Excuse(_REDUNDANT, 3, "filter .* --ctstate DNAT -j RETURN$"),
        Excuse(_REDUNDANT, 9, r"PROXY-FIREWALL: -s \S+ -d 198\.51\.100\.135/.* RETURN$"),
        Excuse(_REDUNDANT, 1, "FORWARD: .* -j KUBE-EXTERNAL-SERVICES"),
    ],
    "ipvs": [
        Excuse(_TIDY, 1, "KUBE-POSTROUTING: -j MARK"),
        Excuse(_FIREWALL, 6, "KUBE-HEALTH-CHECKS|health check rules"),
        Excuse(_FIREWALL, 3, "kubernetes forwarding"),
        Excuse(_FAR_HAIRPIN, 1, r"HAIRPIN: 10\.244\.2\."),
        Excuse(_SHORT_CUT, 4, r"nat KUBE-SERVICES: .* KUBE-MASQ-\S+ dst,dst -j ACCEPT$"),
        Excuse(_SHORT_CUT, 1, "PROXY-FIREWALL: .* RELATED,ESTABLISHED -j RETURN$"),
        Excuse(_REDUNDANT, 1, "from a Service's address"),
        Excuse(_REDUNDANT, 5, r"KUBE-MASQ-NODE: 10\.244\.1\.1,"),
        Excuse(_REDUNDANT, 8, f"KUBE-MASQ-NONE: {_EMPTY},"),
        Excuse(_REDUNDANT, 1, r"virtual server 10\.101\.220\.34:80/"),
        Excuse(_REDUNDANT, 2, r"virtual server (10\.244\.1\.1|192\.0\.2\.99):30080/"),
    ],
}


def excuse(mode, mutant):
    return next((each for each in EXCUSES[mode] if re.search(each.pattern, str(mutant))), None)
