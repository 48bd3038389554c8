import pytest

from proxy.net import Transport, format_address
from simulator import InputError
from simulator.scenarios.loader import load_scenario
from simulator.scenarios.simulated import simulate
from tests.support.scenarios import scenario, scenario_text, send, web


def refusal(*steps, **fields):
    with pytest.raises(InputError) as caught:
        scenario(*steps, **fields)
    return str(caught.value)


@pytest.mark.parametrize("version", [2, 0])
def test_another_version_is_refused_before_its_fields_are_judged(version):
    message = refusal(scenarioVersion=version, newField=1)

    assert message == (
        f"story.yaml: scenarioVersion is {version!r}, and this release reads only version 1"
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"scenarioVersion": "1"}, "scenarioVersion must be a whole number, not '1'"),
        ({"scenarioVersion": True}, "scenarioVersion must be a whole number, not True"),
        ({"familes": []}, "unknown field 'familes'; did you mean 'families'?"),
        ({"modes": ["nftable"]}, "modes[0]: unknown value 'nftable'; did you mean 'nftables'?"),
        ({"families": ["ipv6"]}, "families[0]: unknown value 'ipv6'; did you mean 'IPv6'?"),
        ({"steps": []}, "steps: expected a list of length >= 1"),
        ({"pods": {"a": "node1"}}, "pods.a: there is no node 'node1'; did you mean 'node-1'?"),
        ({"endpoints": {"wbe": []}}, "endpoints.wbe: there is no Service 'default/wbe'; did"),
        ({"endpoints": {"web": ["web1"]}}, "endpoints.web: entry 1: no pod, node or address is"),
        ({"addresses": {"db": "1.2.3"}}, "addresses.db: '1.2.3' is not an IP address"),
        ({"addresses": {"client": "1.2.3.4"}}, "addresses.client: a pod or node has that name"),
        ({"flags": ["--masquerade-al"]}, "flags: "),
        ({"flags": ["--proxy-mode=ipvs"]}, "the proxy mode is chosen by whoever runs"),
        ({"flags": ["--masquerade-all"], "config": {}}, "give `flags` or `config`, not both"),
        ({"config": {"clusterCIDR": "nonsense"}}, "config: "),
        ({"files": ["absent.yaml"]}, "files: "),
    ],
)
def test_a_mistake_in_the_header_names_the_file_and_field(fields, message):
    assert refusal(**fields).startswith(f"story.yaml: {message}")


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("send", "expected a mapping, got text"),
        ({"sned": {}}, "unknown field 'sned'; did you mean 'send'?"),
        ({}, "a step does one thing"),
        ({"wait": 1, "restart": True}, "a step does one thing"),
        ({"wait": -1}, "wait: expected a number > 0"),
        ({"wait": 1, "expect": "dropped"}, "expect, expectIn, upstreamDiffers and families belong"),
        ({"send": {"from": "client", "to": "svc/web:80"}}, "expect: a send needs it"),
        (send("droped"), "expect: unknown value 'droped'; did you mean 'dropped'?"),
        (send({"endpoint": []}), "expect: unknown field 'endpoint'; did you mean 'endpoints'?"),
        (send({"endpoints": ["web-9"]}), "expect: no pod, node or address is 'web-9'"),
        (send({"endpoints": ["nothing-*"]}), "expect: no pod, node or address is 'nothing-*'"),
        (send({"sameAs": "first"}), "expect: sameAs: no earlier step remembers 'first'"),
        (send("dropped", source="clint"), "send.from: no pod, node or address is 'clint'; did"),
        (send("dropped", source="localhost"), "send.from: "),
        (send("dropped", to="web-1"), "send.to: 'web-1' needs a port"),
        ({"wait": "30s"}, "wait: expected a number, got text"),
        (send("dropped", to="svc/web:htp"), "send.to: Service default/web has no port htp; it has"),
        (send("dropped", to="svc/web:70000"), "send.to: '70000' is not a port"),
        (send("dropped", to="external/web:80"), "send.to: Service default/web has no externalIP"),
        (send("dropped", to="[::2]:80"), "send: `from` and `to` share no address"),
        (send("dropped", via="node-9"), "send.via: there is no node 'node-9'"),
        (send("dropped", flow="a", protocol="SCTP"), "send.flow: a flow is UDP or TCP"),
        (send({"shares": {"web-1": 50}}, remember="a"), "shares: only a plain send"),
        (send("dropped") | {"counted": {"web": "forwarded"}}, "counted: write web:PORT"),
        (send("dropped", ["client", "web-1"], remember="a"), "send: `flow` and `remember` need"),
        (send("dropped", remember="a", pause=1), "send: `pause` makes many connections"),
        ({"delete": ["Service/wbe"]}, "delete: there is no 'Service/wbe'; did you mean"),
    ],
)
def test_a_mistake_in_a_step_names_the_file_step_and_field(step, message):
    assert refusal(send("delivered"), step).startswith(f"story.yaml: step 2: {message}")


def test_a_mistake_in_an_applied_object_names_its_step_and_line():
    message = refusal({"name": "oops", "apply": [web(ports=[{"port": 0}])]})

    assert message.startswith("story.yaml: step 1 (oops): story.yaml:")
    assert "Service default/web: spec.ports[0].port" in message


def test_a_file_of_manifests_is_not_taken_for_a_scenario(tmp_path):
    path = tmp_path / "web.yaml"
    path.write_text("kind: Service")

    with pytest.raises(InputError, match="a scenario file must have `scenarioVersion: 1`"):
        load_scenario(path)


def test_a_send_is_tried_from_each_source_to_each_address_in_each_family():
    step = send("delivered", ["client", "outside"], ["svc/web:80", "lb/web:http"])

    assert len(list(scenario(step, families=["IPv4", "IPv6"]).probes())) == 8


def test_an_ipv6_scenario_needs_no_ipv4():
    [result] = simulate(scenario(families=["IPv6"]), "nftables")

    assert (len(result.probe.address), result.faults) == (16, ())


def test_the_protocol_is_the_ports_unless_it_is_given():
    dns = web(ports=[{"port": 53, "protocol": "UDP"}])
    steps = send("delivered", to="svc/web:53"), send("rejected", to="svc/web:53", protocol="TCP")

    protocols = [probe.protocol for probe in scenario(*steps, objects=[dns]).probes()]

    assert protocols == [Transport.UDP, Transport.TCP]


def test_addresses_stay_put_when_objects_change_and_after_they_go():
    sends = send("delivered", to=["svc/web:80", "lb/web:80", "nodeport/web:80"])
    change = {"apply": [web("another"), web(sessionAffinity="ClientIP")]}

    probes = list(scenario(sends, change, sends, {"delete": ["Service/web"]}, sends).probes())

    assert probes[:3] == probes[3:6] == probes[6:]


def test_files_are_found_beside_the_scenario_and_patterns_name_their_pods(tmp_path):
    (tmp_path / "app.yaml").write_text("""
apiVersion: v1
kind: Service
metadata: {name: cart, namespace: shop}
spec: {selector: {app: cart}, clusterIP: 10.96.0.7, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cart, namespace: shop}
spec: {replicas: 3, template: {metadata: {labels: {app: cart}}}}
""")
    path = tmp_path / "story.yaml"
    step = send({"endpoints": ["shop/cart-*"]}, to="svc/shop/cart:80")
    path.write_text(scenario_text(step, files=["app.yaml"]))

    [result] = simulate(load_scenario(path), "nftables")

    assert format_address(result.probe.address) == "10.96.0.7"
    assert (len(result.outcomes), result.faults) == (3, ())


def test_a_config_shapes_the_rules_through_each_modes_own_section():
    step = send({"masqueraded": False}) | {"expectIn": {"nftables": {"masqueraded": True}}}
    story = scenario(step, config={"nftables": {"masqueradeAll": True}})

    assert [simulate(story, mode)[0].faults for mode in story.modes] == [(), (), ()]
