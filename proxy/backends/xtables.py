"""The chains and jumps that iptables and IPVS modes share, and their removal.

Names and comments are upstream's: network plugins rely on them, and either proxy recognises the
other's jumps only by their exact text.
"""

import errno
from collections.abc import Sequence

from proxy.backends import chain_frontends
from proxy.backends.chain_keeper import MARK_MASQ, ChainKeeper, Hookup, Layout
from proxy.kernel.api import Kernel
from proxy.kernel.iptables.api import FILTER, NAT, Iptables, Rules
from proxy.kernel.iptables.rules import (
    Comment,
    Jump,
    Mark,
    Masquerade,
    Match,
    Rule,
    SetMark,
    State,
    Verdict,
    in_state,
)
from proxy.net import Family
from proxy.plan.model import Place

SERVICES = "KUBE-SERVICES"
POSTROUTING = "KUBE-POSTROUTING"
FORWARD = "KUBE-FORWARD"
PROXY_FIREWALL = "KUBE-PROXY-FIREWALL"

_MODES = ("iptables", "ipvs")
_UNAVAILABLE = (errno.ENOENT, errno.EOPNOTSUPP)


def hookup(table: str, built_in: str, chain: str, comment: str, only_new: bool = False) -> Hookup:
    matches: list[Match] = [in_state(State.NEW)] if only_new else []
    if comment:
        matches.append(Comment(comment))
    return Hookup(table, built_in, Rule(tuple(matches), Jump(chain)))


NAT_JUMPS = (
    hookup(NAT, "PREROUTING", SERVICES, "kubernetes service portals"),
    hookup(NAT, "OUTPUT", SERVICES, "kubernetes service portals"),
    hookup(NAT, "POSTROUTING", POSTROUTING, "kubernetes postrouting rules"),
)
FORWARD_JUMP = hookup(FILTER, "FORWARD", FORWARD, "kubernetes forwarding rules")


def masquerade_chains(mark: int, first: Rules = ()) -> dict[str, Rules]:
    """`first` runs in postrouting before the mark is looked at."""
    comment = Comment("kubernetes service traffic requiring SNAT")
    return {
        MARK_MASQ: (Rule((), SetMark(mark, mark)),),
        POSTROUTING: (
            *first,
            Rule((Mark(mark, mark, negated=True),), Verdict.RETURN),
            # A packet that a tunnel wraps passes here again, and must not be masqueraded twice.
            Rule((), SetMark(mark, 0)),
            Rule((comment,), Masquerade(random_fully=True)),
        ),
    }


def forward_rules(mark: int) -> Rules:
    """They let Service traffic through a FORWARD chain whose policy is DROP."""
    known = in_state(State.RELATED, State.ESTABLISHED)
    return (
        Rule((Comment("kubernetes forwarding rules"), Mark(mark, mark)), Verdict.ACCEPT),
        Rule((Comment("kubernetes forwarding conntrack rule"), known), Verdict.ACCEPT),
    )


def remove_chains(kernel: Kernel, family: Family, successor: str | None) -> list[str]:
    """Remove both modes' chains and jumps from both variants, and return warnings."""
    warnings = []
    for iptables in _variants_to_clear(kernel, successor):
        try:
            warnings += _remove_from(iptables, family, successor)
        except PermissionError as error:
            warnings.append(f"can't look for an earlier proxy's {family} rules: {error.strerror}")
        except OSError as error:
            # Rules that iptables can't read are no trouble on a node where no proxy used it.
            is_foreign = error.errno == errno.EPROTO and not _has_rules(iptables, family)
            if error.errno not in _UNAVAILABLE and not is_foreign:
                raise
    return warnings


def udp_frontends(kernel: Kernel, family: Family, successor: str | None) -> set[Place]:
    """Those that `remove_chains` would stop serving."""
    found: set[Place] = set()
    for iptables in _variants_to_clear(kernel, successor):
        if ChainKeeper(iptables, family).has_predecessor():
            found |= chain_frontends.udp_frontends(iptables.read(family, NAT))
    return found


def _variants_to_clear(kernel: Kernel, successor: str | None) -> Sequence[Iptables]:
    # Such a successor's own reconciling has cleared the variant that it uses.
    return kernel.iptables.other_variants() if successor in _MODES else kernel.iptables.variants()


def _remove_from(iptables: Iptables, family: Family, successor: str | None) -> list[str]:
    layout, warnings = Layout({}), []
    if successor and _needs_forward_chain(iptables, family):
        rules = iptables.read_chain(family, FILTER, FORWARD) or ()
        mark_rules = tuple(rule for rule in rules if rule.next_chain is None)
        layout = Layout({FILTER: {FORWARD: mark_rules}}, (FORWARD_JUMP,))
        warnings.append(
            f"kept the {family} iptables chain {FORWARD}: the policy of FORWARD is DROP, which "
            f"{successor} mode can't overrule; accept Service traffic there, then delete the chain"
        )
    keeper = ChainKeeper(iptables, family)
    keeper.reconcile(layout)
    return warnings + [
        f"emptied the {family} iptables chain {chain}, but another program's rule still leads to it"
        for chain in keeper.pinned
    ]


def _has_rules(iptables: Iptables, family: Family) -> bool:
    return any(iptables.read_chain(family, *each) for each in ((NAT, SERVICES), (FILTER, FORWARD)))


def _needs_forward_chain(iptables: Iptables, family: Family) -> bool:
    table = iptables.read(family, FILTER)
    return FORWARD in table.chains and table.policies["FORWARD"] is Verdict.DROP
