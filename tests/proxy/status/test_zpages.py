import json

import pytest

from proxy.status.http import Request
from proxy.status.zpages import flagz
from tests.support.configs import config_flag, options

STRUCTURED = "application/json;v=v1beta1;g=config.k8s.io;as=Flagz"


def test_both_pages_are_on_unless_their_gates_are_off(make_node):
    node, gated = make_node(), make_node("--feature-gates=ComponentFlagz=false,AllBeta=false")
    assert "\nproxy-mode=nftables\n" in node.get(node.metrics_port, "/flagz").text
    assert "Paths: /configz /flagz /healthz" in node.get(node.metrics_port, "/statusz").text
    assert {gated.get(gated.metrics_port, path).status for path in ("/flagz", "/statusz")} == {404}


def test_flagz_gives_the_values_in_effect_and_no_password(tmp_path):
    file = config_flag(tmp_path, "mode: nftables\nnftables: {syncPeriod: 9s}")
    chosen = options(file, "--proxy-mode=ipvs", "--master=https://me:secret@api.example")
    page = json.loads(flagz(chosen, Request("GET", "/flagz", accept=STRUCTURED)).body)
    assert (page["kind"], page["apiVersion"]) == ("Flagz", "config.k8s.io/v1beta1")
    shown = [page["flags"][name] for name in ("proxy-mode", "iptables-sync-period", "master")]
    assert shown == ["nftables", "9s", "https://api.example"]


@pytest.mark.parametrize(
    ("accept", "code"),
    [
        ("application/json", 406),
        ("text/html, */*;q=0.8", 200),
        (STRUCTURED.replace("Flagz", "X"), 406),
    ],
)
def test_json_must_be_asked_for_by_name(accept, code):
    assert flagz(options(), Request("GET", "/flagz", accept=accept)).code == code
