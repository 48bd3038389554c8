"""Short ways to write iptables rules, and kernels of each variant."""

import pytest

from fakes.kernel import FakeKernel
from proxy.kernel.iptables.api import FILTER, MANGLE, NAT, SetChain, SetPolicy
from proxy.kernel.iptables.linux import LinuxIptables
from proxy.kernel.iptables.parser import parse_rule, parse_save
from proxy.kernel.iptables.programs import Variant
from proxy.net import Family

VARIANTS = ["fake", *(pytest.param(each.value, marks=pytest.mark.root) for each in Variant)]


def kernel_of_variant(request):
    """For a fixture whose parameters are VARIANTS."""
    if request.param == "fake":
        return FakeKernel()
    kernel = request.getfixturevalue("linux")
    kernel.iptables = LinuxIptables(Variant(request.param))
    return kernel


def rule(text):
    return parse_rule(f"-A CHAIN {text}")[1]


def chain(name, *texts):
    return SetChain(name, tuple(map(rule, texts)))


def load(iptables, text, family=Family.IPV4):
    """Write the chains of a dump, leaving others as they are."""
    for name, table in parse_save(text).tables.items():
        chains = [SetChain(*each) for each in table.chains.items()]
        policies = [SetPolicy(*each) for each in table.policies.items() if name != NAT]
        iptables.commit(family, name, chains + policies)


def contents(iptables, family=Family.IPV4):
    """Every chain but the empty built-in ones, by table and name."""
    tables = {name: iptables.read(family, name) for name in (NAT, FILTER, MANGLE)}
    return {
        (name, each): rules
        for name, table in tables.items()
        for each, rules in table.chains.items()
        if rules or each not in table.policies
    }
