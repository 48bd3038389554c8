"""`trace --dump` and `verify --dump`, on the rules that upstream wrote for `OBJECTS`."""

import io
import json
import re
from pathlib import Path

import pytest

from e2e.lab.objects import endpoint, endpoint_slice, service, small_cluster
from simulator.cli import main
from tests.support.dumps import FIXTURES, OBJECTS, fixture, line_of, plain_dumps, section

MODES = ["nftables", "iptables", "ipvs"]
DUMPS = plain_dumps()
WEB = ["--from=10.244.1.11", "--to=10.96.0.20:80"]
IPV4_RULES = section("upstream-iptables.txt", "iptables")
UPLINK = "eth0 UP 192.168.0.1/24\ndefault via 192.168.0.254 dev eth0\n"
CALICO = f"""{UPLINK}tunl0@NONE UNKNOWN 10.244.1.0/32
blackhole 10.244.1.0/26 proto bird
10.244.1.11 dev caliaaa scope link
10.244.1.12 dev calibbb scope link
10.244.2.0/26 via 192.168.0.2 dev tunl0 proto bird onlink
"""
CILIUM = f"""{UPLINK}cilium_host@cilium_net UP 10.244.1.200/32
10.244.1.0/24 via 10.244.1.200 dev cilium_host proto kernel src 10.244.1.200
10.244.2.0/24 via 10.244.1.200 dev cilium_host proto kernel src 10.244.1.200 mtu 1450
"""
TWO_NICS = """eth0 UP 10.0.2.15/24
eth1 UP 192.168.0.1/24
cni0 UP 10.244.1.1/24
default via 10.0.2.2 dev eth0
10.244.1.0/24 dev cni0 proto kernel scope link src 10.244.1.1
10.244.2.0/24 via 192.168.0.2 dev eth1
192.168.0.0/24 dev eth1 proto kernel scope link src 192.168.0.1
"""


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """`dump` and `objects` are saved under those names, and given with their options."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, dump=None, objects=None, status=0):
        if dump is not None:
            (tmp_path / "dump").write_text(dump)
            arguments += ("--dump", "dump")
        if objects is not None:
            items = [*small_cluster().documents.values(), *objects]
            (tmp_path / "objects").write_text(json.dumps({"kind": "List", "items": items}))
            arguments += ("-f", "objects")
        assert main([*map(str, arguments)]) == status, capsys.readouterr()
        return capsys.readouterr()

    return run


def collected(mode):
    return fixture(f"upstream-{mode}.txt")


def outcomes(done):
    fields = ("verdict", "probability", "destination", "source")
    listed = json.loads(done.out)["outcomes"]
    return sorted(tuple(each.get(field) for field in fields) for each in listed)


def problems(done):
    [suite] = json.loads(done.out)["suites"]
    return {(each["subject"], each["problem"]) for each in suite["failures"]}


@pytest.mark.parametrize("dump", [*DUMPS.values(), *map(collected, MODES)], ids=[*DUMPS, *MODES])
def test_a_dump_alone_is_enough_to_trace(run, dump):
    assert outcomes(run("trace", *WEB, "-o", "json", dump=dump)) == [
        ("delivered", 0.5, "10.244.1.12:8080", "10.244.1.11"),
        ("delivered", 0.5, "10.244.2.11:8080", "10.244.1.11"),
    ]
    done = run("trace", "--from=203.0.113.9", "--to=192.168.0.1:30081", "-o", "json", dump=dump)
    assert outcomes(done) == [("delivered", 1, "10.244.1.12:8080", "203.0.113.9")]
    assert "--cluster-cidr=10.244.0.0/16,fd00:10:244::/48" in done.err
    done = run("trace", "--from=203.0.113.9", "--to=192.168.0.1:30080", "-o", "json", dump=dump)
    assert [each[0] for each in outcomes(done)] == ["delivered"] * 2


def test_it_may_come_from_standard_input(run, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(DUMPS["iptables"].encode())))
    line = line_of(DUMPS["iptables"], "-A KUBE-SERVICES -d 10.96.0.20/32")
    assert f"default/web <stdin>:{line}\n" in run("trace", *WEB, "-v", "--dump", "-").out


def test_with_objects_it_speaks_in_their_names(run):
    ends = "--from=node/node-1", "--to=svc/default/idle:80"
    done = run("trace", *ends, dump=collected("nftables"), objects=OBJECTS)
    assert "rejected: Service default/idle has no endpoints" in done.out


@pytest.mark.parametrize("mode", MODES)
def test_a_sound_node_verifies(run, mode):
    done = run("verify", dump=collected(mode), objects=OBJECTS)
    assert re.search(rf"ok +cluster \({mode}\): \d\d checks", done.out)


def test_upstreams_ipvs_filter_drops_only_the_nodes_call_to_a_guarded_port(run):
    for port, verdict in (80, "dropped"), (81, "rejected"):
        ends = "--from=node/node-1", f"--to=198.51.100.1:{port}"
        done = run("trace", *ends, "-o", "json", dump=collected("ipvs"))
        assert [each[0] for each in outcomes(done)] == [verdict]


def test_a_config_that_sets_no_mode_takes_that_of_the_rules(run, tmp_path):
    (tmp_path / "config").write_text(
        "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n"
        "mode: ''\nclusterCIDR: 10.244.0.0/16\n"
    )
    done = run("verify", "--config=config", dump=collected("iptables"), objects=OBJECTS)
    assert "cluster (iptables)" in done.out


@pytest.mark.parametrize("mode", MODES)
def test_a_stale_endpoint_is_traced_to_its_line(run, mode):
    fewer = endpoint_slice("web", [endpoint("10.244.1.12", "node-1")])
    dump, objects = collected(mode), [OBJECTS[0], fewer, *OBJECTS[2:]]
    found = problems(run("verify", "-o", "json", dump=dump, objects=objects, status=1))
    assert {subject for subject, _ in found} == {"default/web:80"}
    for _, problem in found:
        line = re.search(r"10.244.2.11:8080 is not an endpoint to use here: dump:(\d+)", problem)
        assert "10.244.2.11:8080" in dump.split("\n")[int(line[1]) - 1]


@pytest.mark.parametrize("mode", MODES)
def test_a_missing_service_and_a_missing_endpoint_are_named(run, mode):
    new = service("new", "10.96.0.30"), endpoint_slice("new", [endpoint("10.244.2.11", "node-2")])
    more = endpoint_slice("web", [*OBJECTS[1]["endpoints"], endpoint("10.244.2.12", "node-2")])
    objects = [OBJECTS[0], more, *OBJECTS[2:], *new]
    done = run("verify", dump=collected(mode), objects=objects, status=1)
    assert "nothing on node-1 translates 10.96.0.30:80" in done.out
    assert "no rule leads to 10.244.2.12:8080" in done.out


@pytest.mark.parametrize("mode", MODES)
def test_a_foreign_rule_that_drops_first_is_quoted(run, mode, tmp_path):
    rule = "-d 10.96.0.20/32 -j DROP"
    (tmp_path / "raw").write_text(f"*raw\n-A PREROUTING {rule}\nCOMMIT\n")
    files = FIXTURES / f"upstream-{mode}.txt", "raw"
    done = run("verify", "--dump", *files, objects=OBJECTS, status=1)
    assert f"a rule drops it: raw:2, chain PREROUTING: {rule}" in done.out


@pytest.mark.parametrize(
    ("programs", "advice"),
    [
        ("iptables|ipvsadm", "add ipset save"),
        ("iptables|ipset", "add ipvsadm-save -n"),
        ("ipset|ipvsadm", "add iptables-save"),
    ],
)
def test_a_part_that_was_left_out_is_asked_for(run, programs, advice):
    assert advice in run("trace", *WEB, dump=section("upstream-ipvs.txt", programs)).err


def only_table(name, text=IPV4_RULES):
    return re.search(rf"^\*{name}\n.*?^COMMIT\n", text, re.DOTALL | re.MULTILINE)[0]


@pytest.mark.parametrize("mode", ["iptables", "ipvs"])
@pytest.mark.parametrize(("given", "missing"), [("nat", "filter"), ("filter", "nat")])
def test_one_table_alone_calls_for_the_other(run, mode, given, missing):
    notes = run("trace", *WEB, dump=only_table(given, DUMPS[mode])).err
    assert f"in IPv4, since dump has no {missing} table (use iptables-save without -t)" in notes
    assert f"--proxy-mode={mode}" in notes
    assert "no proxy's rules" not in notes
    assert "no --cluster-cidr" not in notes


def test_each_family_needs_both_tables(run):
    ipv6 = only_table("nat", section("upstream-iptables.txt", "ip6tables"))
    notes = run("trace", *WEB, dump=f"{IPV4_RULES}$ ip6tables-save -t nat\n{ipv6}").err
    assert re.findall(r"use (\S+) without -t", notes) == ["ip6tables-save"]


@pytest.mark.parametrize("mode", MODES)
def test_nothing_is_asked_of_a_whole_dump(run, mode):
    notes = run("trace", *WEB, dump=collected(mode)).err
    assert not re.search("without -t|kube-ipvs0|legacy|Bridged", notes)


def test_a_missing_filter_table_does_not_turn_route_localnet_off(run):
    ends = "--from=node/this-node", "--to=127.0.0.1:30080"
    done = run("trace", *ends, "-o", "json", dump=only_table("nat"))
    assert [each[0] for each in outcomes(done)] == ["delivered"] * 2
    assert "route_localnet" in done.err


def test_ip_address_without_the_ipvs_device_is_noted(run):
    notes = run("trace", *WEB, dump=DUMPS["ipvs"] + UPLINK).err
    assert "shows none on kube-ipvs0 (give all of `ip address`)" in notes


@pytest.mark.parametrize("network", [CALICO, CILIUM], ids=["Calico", "Cilium"])
@pytest.mark.parametrize("form", ["nft", "iptables"])
def test_a_node_need_not_hold_the_first_address_of_its_pod_range(run, form, network):
    run("verify", dump=DUMPS[form] + network, objects=OBJECTS)


def test_a_pod_may_hold_that_address(run):
    dump = (IPV4_RULES + CALICO).replace("10.244.1.12", "10.244.1.1")
    objects = json.dumps([*small_cluster().documents.values(), *OBJECTS])
    moved = json.loads(objects.replace("10.244.1.12", "10.244.1.1"))
    Path("moved").write_text(json.dumps({"kind": "List", "items": moved}))
    run("verify", "-f", "moved", dump=dump)


def test_a_node_that_holds_that_address_is_checked_on_it(run):
    rule = "*raw\n-A PREROUTING -d 10.244.1.1/32 -p tcp -m tcp --dport 30080 -j DROP\nCOMMIT\n"
    dump = f"{IPV4_RULES}{rule}{UPLINK}cni0 UP 10.244.1.1/24\n10.244.1.0/24 dev cni0\n"
    done = run("verify", dump=dump, objects=OBJECTS, status=1)
    assert "NodePort on a secondary address 10.244.1.1:30080" in done.out


def test_of_the_ranges_that_cilium_routes_by_the_node_only_its_own_is_near(run):
    shown = run("trace", *WEB, dump=IPV4_RULES + CILIUM).out
    assert "from pod 10.244.1.11 on this-node" in shown
    assert "delivered to pod 10.244.1.12 on this-node" in shown
    assert "delivered to pod 10.244.2.11 on another-node" in shown


def test_a_neighbour_on_a_second_nic_is_no_pod(run):
    dump = IPV4_RULES.replace("198.19.255.2", "192.168.0.2") + TWO_NICS
    shown = run("trace", "--from=192.168.0.50", "--to=192.168.0.1:30081", dump=dump).out
    assert "from client 192.168.0.50, outside the cluster" in shown
    assert "100%  delivered to pod 10.244.1.12 on this-node" in shown
    shown = run("trace", "--from=10.244.1.11", "--to=10.111.255.254:20000", dump=dump).out
    assert "delivered to outside host 192.168.0.2" in shown


def test_an_address_taken_for_the_nodes_own_is_the_one_it_masquerades_as(run):
    done = run("trace", "--from=203.0.113.9", "--to=10.0.0.5:30080", "-o", "json", dump=IPV4_RULES)
    assert ("delivered", 0.5, "10.244.2.11:8080", "10.0.0.5") in outcomes(done)
    assert "192.0.2.11" not in done.out + done.err


def test_a_dump_that_could_be_any_nodes_must_be_named(run):
    done = run("verify", dump=DUMPS["iptables"], objects=OBJECTS, status=2)
    assert "use --dump NODE=FILE (node-1, node-2)" in done.err
    run("verify", "--dump=node-1=dump", "-f", "objects")
    # Under the Local policy, node-1's rules are wrong for node-2.
    assert "default/shop" in run("verify", "--dump=node-2=dump", "-f", "objects", status=1).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["verify"], "give those with -f"),
        (["trace", "--from=10.244.1.11", "--to=pod/web:80"], "a dump has no pod/web:80"),
        (["trace", *WEB, "--dump", "dump"], "several nodes' dumps need the Nodes too"),
        (["trace", *WEB, "--dump", "gone", "-f", "dump"], "gone: no such file"),
    ],
)
def test_what_a_dump_cannot_answer_is_refused(run, arguments, message):
    assert message in run(*arguments, dump=DUMPS["nft"], status=2).err


@pytest.mark.parametrize("form", ["nft", "json", "iptables"])
def test_a_dumps_services_are_listed(run, form):
    listed = json.loads(run("services", "-o", "json", dump=DUMPS[form]).out)
    by_name = {each.pop("service"): each for each in listed}
    assert by_name["default/idle"] == {"frontends": ["10.96.0.22:80/TCP"], "endpoints": []}
    assert by_name["default/web"]["endpoints"] == ["10.244.1.12:8080", "10.244.2.11:8080"]
    shop = {"10.96.0.21:80/TCP", "198.51.100.1:80/TCP", "*:30081/TCP"}
    assert set(by_name["default/shop"]["frontends"]) == shop


def test_ipvs_names_no_service(run):
    shown = run("services", dump=DUMPS["ipvs"]).out
    assert "(unnamed)  10.96.0.20:80/TCP → 10.244.1.12:8080, 10.244.2.11:8080" in shown
    refusal = run("trace", "--from=10.244.1.11", "--to=svc/web", dump=DUMPS["ipvs"], status=2)
    assert "its rules name no Service" in refusal.err


@pytest.mark.parametrize("mode", ["nftables", "iptables"])
@pytest.mark.parametrize("program", ["ours", "upstream"])
@pytest.mark.parametrize(
    ("name", "place"), [("svc/default/shop", "10.96.0.21:80"), ("nodeport/web:80", ":30080")]
)
def test_the_rules_names_can_be_traced(run, mode, program, name, place):
    ours = ("rules", "--node=node-1", f"--proxy-mode={mode}")
    dump = run(*ours, objects=OBJECTS).out if program == "ours" else collected(mode)
    assert f"{place}/TCP" in run("trace", "--from=10.244.1.11", f"--to={name}", dump=dump).out


def test_a_name_stands_for_the_cluster_ip_and_not_for_an_external_address(run):
    objects = [service("web", "10.96.0.20", ingress=["198.51.100.1"]), OBJECTS[1]]
    dump = run("rules", "--node=node-1", "--proxy-mode=nftables", objects=objects).out
    shown = run("trace", "--from=10.244.1.11", "--to=svc/web", dump=dump).out
    assert "10.96.0.20:80/TCP, Service default/web, by its rules" in shown


@pytest.mark.parametrize(
    "rule",
    ['{ 10.244.1.11 comment "scanner" } drop', 'vmap { 10.244.1.11 comment "scanner" : drop }'],
)
def test_another_programs_comment_names_no_service(run, rule):
    chain = f"chain early {{\ntype filter hook prerouting priority -200;\nip saddr {rule}\n}}"
    shown = run("trace", *WEB, dump=f"{DUMPS['nft']}table ip other {{\n{chain}\n}}\n").out
    assert "dropped" in shown
    assert "Service scanner" not in shown


def with_rule(table, chain, rule):
    """In the legacy tables, beside the proxy's."""
    hook = {"nat": "POSTROUTING", "filter": "FORWARD"}[table]
    rules = f"*{table}\n:{chain} - [0:0]\n-A {hook} -j {chain}\n-A {chain} {rule}\nCOMMIT\n"
    return f"{IPV4_RULES}$ iptables-legacy-save\n{rules}{UPLINK}cni0 UP 10.244.1.1/24\n" + (
        "10.244.1.0/24 dev cni0\n10.244.2.0/24 via 192.168.0.2 dev eth0\n"
    )


@pytest.mark.parametrize(
    ("table", "chain", "rule", "status"),
    [
        ("nat", "CNI-abc", "-s 10.244.1.0/24 ! -d 10.244.1.0/24 -j MASQUERADE", 0),
        ("nat", "MINE", "-s 10.244.1.0/24 ! -d 10.244.1.0/24 -j MASQUERADE", 1),
        # It hides the client from a Service whose policy is Local.
        ("nat", "FLANNEL-POSTRTG", "! -s 10.244.0.0/16 -j MASQUERADE", 1),
        ("filter", "KUBE-POD-FW-ABC", "-d 10.244.1.12 -j REJECT", 0),
        ("filter", "MINE", "-d 10.244.1.12 -j REJECT", 1),
    ],
)
def test_verify_allows_for_a_network_plugins_ordinary_work(run, table, chain, rule, status):
    run("verify", dump=with_rule(table, chain, rule), objects=OBJECTS, status=status)


def test_verify_says_what_its_passes_rest_on(run):
    shown = run("verify", "-q", dump=collected("iptables"), objects=OBJECTS).out
    assert "what passed assumes that the firewall and routes of node-2 let it through" in shown


def test_verify_does_not_hold_upstreams_rules_to_annotations(run):
    notes = {"kube-proxy-py/balance": "source-hash", "kube-proxy-py/port-ranges": "9000-9100"}
    web = OBJECTS[0] | {"metadata": OBJECTS[0]["metadata"] | {"annotations": notes}}

    shown = run("verify", dump=collected("nftables"), objects=[web, *OBJECTS[1:]])

    assert "which ignore the kube-proxy-py annotations" in shown.err
