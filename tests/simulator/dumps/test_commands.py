"""`trace --dump` and `verify --dump`, on the rules that upstream wrote for `OBJECTS`."""

import io
import json
import re

import pytest

from e2e.lab.objects import endpoint, endpoint_slice, service, small_cluster
from simulator.cli import main
from tests.support.dumps import FIXTURES, OBJECTS, fixture, line_of, plain_dumps, section

MODES = ["nftables", "iptables", "ipvs"]
DUMPS = plain_dumps()
WEB = ["--from=10.244.1.11", "--to=10.96.0.20:80"]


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
        (["trace", "--from=10.244.1.11", "--to=svc/web:80"], "a dump has no svc/web:80"),
        (["trace", *WEB, "--dump", "dump"], "several nodes' dumps need the Nodes too"),
        (["trace", *WEB, "--dump", "gone", "-f", "dump"], "gone: no such file"),
    ],
)
def test_what_a_dump_cannot_answer_is_refused(run, arguments, message):
    assert message in run(*arguments, dump=DUMPS["nft"], status=2).err
