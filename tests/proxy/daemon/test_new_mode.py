"""A new folder in proxy/backends/ is all that the daemon needs of a new mode."""

import sys

import pytest

from proxy import backends
from proxy.config.errors import ConfigError
from tests.support.loop_rig import LoopRig
from tests.support.planning import endpoints, service

FOURTH = """
from msgspec.structs import replace

from proxy.backends import nftables

created = []


def _create(kernel, family, settings):
    created.append(family)
    return nftables.MODE.create(kernel, family, settings)


MODE = replace(nftables.MODE, create=_create)
"""


def test_a_mode_is_found_by_its_folder(tmp_path, monkeypatch):
    with pytest.raises(ConfigError, match="'fourth' is not one of"):
        LoopRig("--proxy-mode=fourth")
    (tmp_path / "fourth").mkdir()
    (tmp_path / "fourth/__init__.py").write_text(FOURTH)
    monkeypatch.setattr(backends, "__path__", [*backends.__path__, str(tmp_path)])
    rig = LoopRig("--proxy-mode=fourth", "--iptables-min-sync-period=3s")
    assert sys.modules.pop("proxy.backends.fourth").created == ["IPv4", "IPv6"]
    rig.deliver(service("web", "10.96.0.10"))
    rig.deliver(endpoints("web", "10.244.2.1"))
    rig.run_for(10)
    assert [(time, result.error) for time, result in rig.syncs if result.changed] == [
        (0, None),
        (3, None),
    ]
