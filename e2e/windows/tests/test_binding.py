"""Windows' Python calling the stand-in DLL."""

import json
import re

from e2e.windows.bed import PYTHON

LEAKS = """
import contextlib, ctypes, json
from proxy.kernel.hns.api import *
from proxy.kernel.windows import WindowsKernel

hns, dll = WindowsKernel().hns, ctypes.WinDLL("computenetwork.dll")

def growth():
    before = dll.HeapBlocks()
    for _ in range(50):
        hns.version()
        made = hns.create_endpoint(Endpoint(hns.network("cbr0").id, (b"abcd",), b"123456", True))
        wanted = Balancer(frozenset([made]), (), (PortMapping(6, 1, 1),))
        balancer = hns.create_balancer(wanted)
        hns.modify_balancer(balancer, wanted)
        with contextlib.suppress(HnsError):
            hns.create_balancer(wanted)
        hns.delete_balancer(balancer)
        hns.balancer(balancer)
        hns.delete_endpoint(made)
    return dll.HeapBlocks() - before

growth()
careful = growth()
hns._calls._free = lambda pointer: None
print(json.dumps([careful, growth(), dll.OpenHandles()]))
"""


def test_the_contract_holds_through_the_dll(wine, relay):
    status, output = wine.run(PYTHON, "-m", "pytest", "-m", "hns", "tests/contracts/test_hns.py")

    assert (status, bool(re.search(r"\b\d\d passed", output))) == (0, True), output
    assert relay.hns.calls["modify_balancer"] == 1


def test_every_string_is_freed_and_every_handle_closed(wine, relay):
    status, output = wine.run(PYTHON, "-c", LEAKS)

    assert status == 0, output
    careful, careless, handles = json.loads(output)
    assert (careful < 20, careless > 300, handles) == (True, True, 0), output
