import subprocess
import sys

import pytest
import yaml

import simulator
from simulator import InputError, SimulatedCluster, Verdict, assert_scenario
from simulator.inputs import EXAMPLE_CLUSTER
from tests.support.manifests import service, workload
from tests.support.scenarios import scenario_text, send

CLIENT, CART = "shop/storefront-0", "svc/shop/cart:7070"


@pytest.fixture(scope="module")
def shop():
    return SimulatedCluster(EXAMPLE_CLUSTER)


def test_importing_the_package_loads_nothing_else():
    code = "import simulator, sys; print(*(n for n in sys.modules if n.startswith('simulator')))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "simulator\n"


@pytest.mark.parametrize("name", ["fakes.py", "proxy.py", "proxy/__init__.py"])
def test_a_file_that_hides_one_of_our_packages_is_named(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).touch()
    command = [sys.executable, "-c", "from simulator import SimulatedCluster"]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert f"ImportError: {tmp_path / name} hides kube-proxy-py's own" in done.stderr


def test_the_public_names_are_these():
    names = [getattr(simulator, name).__name__ for name in simulator.__all__]

    assert names == ["InputError", "Outcome", "SimulatedCluster", "Verdict", "assert_scenario"]


def test_trace_gives_every_outcome(shop):
    outcomes = shop.trace(CLIENT, CART)

    assert {outcome.verdict for outcome in outcomes} == {Verdict.DELIVERED}
    assert sum(outcome.probability for outcome in outcomes) == pytest.approx(1)


def test_true_assertions_pass(shop):
    shop.assert_reaches(CLIENT, CART, "shop/cart-*", masqueraded=False)
    shop.assert_blocked("203.0.113.50", "lb/shop/admin:443")
    shop.assert_verified()


def test_false_assertions_say_why(shop):
    with pytest.raises(AssertionError, match=r"reached shop/cart-1 .*expected shop/cart-0"):
        shop.assert_reaches(CLIENT, CART, ["shop/cart-0"])
    with pytest.raises(AssertionError, match="externalTrafficPolicy is Local"):
        shop.assert_reaches("outside", "lb/shop/storefront:80", via="worker-1")
    with pytest.raises(AssertionError, match="delivered to"):
        shop.assert_blocked(CLIENT, CART)
    mistakes = SimulatedCluster(EXAMPLE_CLUSTER.parents[2] / "examples/mistakes.yaml")
    with pytest.raises(AssertionError, match="target-port"):
        mistakes.assert_verified(fail_on_warnings=True)


def test_blocked_means_at_every_node_and_from_every_pod_named(shop):
    local = "lb/shop/storefront:80"
    shop.assert_blocked("outside", local, via="worker-1")

    with pytest.raises(AssertionError, match="via worker-2: delivered"):
        shop.assert_blocked("outside", local)
    [here] = [outcome.destination for outcome in shop.trace(CLIENT, "svc/kube-system/dns:dns")]
    with pytest.raises(AssertionError, match=r"^shop/storefront-1 -> "):
        shop.assert_reaches("shop/storefront-*", "svc/kube-system/dns:dns", here)


def test_an_outcome_is_explained_and_short_to_print(shop):
    [outcome] = shop.trace("outside", "lb/shop/storefront", via="worker-1")

    assert repr(outcome).startswith("<100% dropped: externalTrafficPolicy is Local and worker-1")


def test_a_family_can_be_chosen(shop):
    assert shop.trace(CLIENT, CART, family="IPv6")[0].destination.startswith("[fd00:")


def test_objects_and_names_without_a_namespace_take_the_one_given(tmp_path):
    (tmp_path / "chart.yaml").write_text(yaml.safe_dump_all([service(), workload()]))

    cluster = SimulatedCluster(tmp_path, namespace="prod")

    cluster.assert_reaches("web-0", "svc/web", "prod/web-*")


def test_a_cluster_with_nothing_in_it_is_not_verified(tmp_path):
    (tmp_path / "app.yaml").write_text(yaml.safe_dump(workload()))
    (tmp_path / "story.yaml").write_text(scenario_text())

    with pytest.raises(InputError, match="holds no Service"):
        SimulatedCluster(tmp_path).assert_verified()
    with pytest.raises(InputError, match=r"story\.yaml:1: this is a scenario"):
        SimulatedCluster(tmp_path / "story.yaml")


def test_flags_and_mode_shape_the_rules():
    cluster = SimulatedCluster(EXAMPLE_CLUSTER, mode="iptables", flags=["--masquerade-all"])

    cluster.assert_reaches(CLIENT, CART, masqueraded=True)
    assert cluster.trace(CLIENT, "svc/shop/cart:1")[0].verdict == "unreachable"


def test_a_mistake_is_an_input_error_and_never_a_passing_assertion(shop):
    with pytest.raises(InputError, match="did you mean 'shop/cart'"):
        shop.assert_blocked(CLIENT, "svc/shop/crat:7070")
    with pytest.raises(InputError, match="`endpoints` is empty"):
        shop.assert_reaches(CLIENT, CART, [])
    with pytest.raises(InputError, match="no protocol 'ICMP'"):
        shop.assert_blocked(CLIENT, CART, protocol="icmp")
    with pytest.raises(InputError, match="nftable"):
        SimulatedCluster(EXAMPLE_CLUSTER, mode="nftable")


def test_a_scenario_is_asserted_in_every_mode_or_in_one(tmp_path):
    path = tmp_path / "story.yaml"
    path.write_text(scenario_text(send("delivered") | {"expectIn": {"ipvs": "dropped"}}))

    assert_scenario(path, mode="nftables")
    with pytest.raises(AssertionError, match=r"FAIL  story \(ipvs\)"):
        assert_scenario(path)
