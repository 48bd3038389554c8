"""Another program changes our rules."""

import pytest

from e2e.lab.objects import probe
from tests.support.daemon_lab import NODE, POD, WEB, metric, start, web

REPAIRS = "sync_proxy_rules_repairs_total"
# What is run, and how many families it harms.
DAMAGE = {
    "flush ruleset": 2,
    "flush chain ip kube-proxy nat-prerouting": 1,
    "insert rule ip6 kube-proxy filter-forward drop": 1,
}


@pytest.mark.parametrize("command", DAMAGE)
def test_damage_is_noticed_unprompted_and_repaired_and_counted(lab, command):
    """Nothing but the check for drift wakes the loop. `test_loop.py` tests how soon it comes."""
    lab.apply(*web())
    proxy = start(lab, flags=["--iptables-sync-period=1h"])
    lab.settle()
    lab.nodes[NODE].run("nft", "add table ip other; add chain ip other unrelated")
    lab.nodes[NODE].run("nft", command)
    repaired = 'Repaired rules that another program had changed"'
    proxy.wait_until(lambda: proxy.log.count(repaired) >= DAMAGE[command], "the repair")
    outcomes = lab.send_all([WEB, probe(POD, "fd00:10:96::10", 80)])
    assert [outcome.verdict for outcome in outcomes] == ["delivered"] * 2
    assert metric(lab, REPAIRS) == DAMAGE[command]
