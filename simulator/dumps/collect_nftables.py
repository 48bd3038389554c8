"""Lists nftables, but for the large tables that iptables-save gives too.

nft takes ten times as long over those, and the readers use only their place among the others.
"""

import re
from collections.abc import Callable, Container
from contextlib import suppress

from proxy.kernel.iptables.api import BUILT_IN_CHAINS
from proxy.kernel.iptables.programs import run_program
from proxy.kernel.nftables.api import TableId
from proxy.net import Family

MOST_CHAINS_LISTED_TWICE = 500

_PATIENCE_SECONDS = 120
_FAMILIES = {"ip": Family.IPV4, "ip6": Family.IPV6}
_TABLE = re.compile(r"^table (\w+) (\S+) \{$(.*?)^\}$", re.MULTILINE | re.DOTALL)
_BASE_CHAIN = re.compile(r"^\tchain (\S+) \{\n\t\ttype ", re.MULTILINE)


def list_nftables(saved: Callable[[Family], str], unwanted: Container[TableId] = ()) -> str:
    """`saved` gives the output of iptables-nft-save, or raises OSError."""
    outlines = _TABLE.findall(_list("chains"))
    are_spared = [
        (_FAMILIES.get(outline[0]), outline[1]) in unwanted or _is_large_and_saved(outline, saved)
        for outline in outlines
    ]
    if any(are_spared):
        # If a table goes meanwhile, the slow way gives one moment's state.
        with suppress(OSError):
            return "".join(
                f"table {family} {name} {{\n}}\n" if is_spared else _list("table", family, name)
                for (family, name, _), is_spared in zip(outlines, are_spared, strict=True)
            )
    return _list("ruleset")


def _list(*what: str) -> str:
    try:
        return run_program("nft", ("list", *what), seconds=_PATIENCE_SECONDS)
    except TimeoutError as error:
        reason = f"{error.strerror}: it starts again whenever a rule changes"
        raise TimeoutError(error.errno, reason) from None


def _is_large_and_saved(outline: tuple[str, ...], saved: Callable[[Family], str]) -> bool:
    family, name, chains = outline
    if family not in _FAMILIES or chains.count("\tchain ") <= MOST_CHAINS_LISTED_TWICE:
        return False
    try:
        is_saved = f"\n*{name}\n" in saved(_FAMILIES[family])
    except OSError:
        return False
    return is_saved and set(_BASE_CHAIN.findall(chains)) <= set(BUILT_IN_CHAINS.get(name, ()))
