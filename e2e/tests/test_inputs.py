"""What the simulator makes of manifests, against what Kubernetes makes of them."""

import json

import pytest

from e2e.lab.api import ApiError
from e2e.lab.control_plane import BUILT_IN
from e2e.lab.process import Process
from simulator.cli import main
from simulator.inputs import EXAMPLE_CLUSTER, build_cluster, live, load_cluster
from tests.support.manifests import HTTP, build, manifest, node, pod, service, spec_of
from tests.support.service_specs import ACCEPTED_SPECS, REFUSED_SPECS

SERVICES = "/api/v1/namespaces/default/services"


def without_choices(spec):
    """The spec with each allocated value reduced to what doesn't depend on the allocator."""
    node_ports = [port.get("nodePort") for port in spec.get("ports", [])]
    return spec | {
        "clusterIP": spec.get("clusterIP") == "None",
        "clusterIPs": [":" in each for each in spec.get("clusterIPs", [])],
        "healthCheckNodePort": "healthCheckNodePort" in spec,
        "ports": [
            port | {"nodePort": number and node_ports.index(number)}
            for port, number in zip(spec.get("ports", []), node_ports, strict=True)
        ],
    }


def apply(api, cluster):
    for (kind, key), document in cluster.documents.items():
        if kind != "Pod" and (kind, key) not in BUILT_IN:
            api.apply(document)


def apply_pod(api, document):
    containers = {
        name: [each | {"image": "none"} for each in document["spec"].get(name, [])]
        for name in ("containers", "initContainers")
    }
    api.apply(document | {"spec": document["spec"] | containers})


def test_defaults_are_the_api_servers(control_plane):
    for spec in ACCEPTED_SPECS:
        real = control_plane.api.request("POST", SERVICES, service(**spec))["spec"]
        control_plane.api.delete("Service", "default/web")
        assert without_choices(spec_of(build(service(**spec)))) == without_choices(real), spec


def test_the_api_server_refuses_what_the_simulator_refuses(control_plane):
    for spec, _ in REFUSED_SPECS:
        with pytest.raises(ApiError, match=r"is invalid|already allocated"):
            control_plane.api.request("POST", SERVICES, service(**spec))


def test_a_cluster_comes_back_from_the_api_server_as_it_went(control_plane, tmp_path, monkeypatch):
    monkeypatch.setattr(live, "PAGE_SIZE", 2)
    cluster, api = load_cluster([EXAMPLE_CLUSTER]), control_plane.api
    apply(api, cluster)
    backend = cluster.documents["Pod", "shop/cart-0"]
    backend["spec"]["containers"][0]["env"] = [{"name": "KEY", "value": "hunter2"}]
    api.apply(manifest("Namespace", "shop", apiVersion="v1"))
    apply_pod(api, backend)
    path = tmp_path / "cluster.json"
    try:
        login = ["--kubeconfig", str(control_plane.admin_kubeconfig), "--context", "lab"]
        assert main(["snapshot", str(path), *login]) == 0
    finally:
        api.request("DELETE", "/api/v1/namespaces/shop/pods/cart-0?gracePeriodSeconds=0")
    assert "containerPort" in path.read_text()
    assert "hunter2" not in path.read_text()

    # A proxy's own credentials can't list Pods.
    for back in (
        load_cluster([path]),
        build_cluster(live.read_live(str(control_plane.kubeconfig))),
    ):
        for key, sent in cluster.services.items():
            assert (back.services[key].spec, back.services[key].status) == (sent.spec, sent.status)
        for key, sent in cluster.slices.items():
            assert (back.slices[key].endpoints, back.slices[key].ports) == (
                sent.endpoints,
                sent.ports,
            )
        assert {key: each.node for key, each in back.pods.items()} == {
            key: each.node for key, each in cluster.pods.items()
        }
        assert back.pod_cidrs == cluster.pod_cidrs


def listed(slices):
    """What slices say, however it is divided among them."""
    return sorted(
        json.dumps(
            [
                each["metadata"]["labels"]["kubernetes.io/service-name"],
                "service.kubernetes.io/headless" in each["metadata"]["labels"],
                each["addressType"],
                sorted(each.get("ports") or [], key=lambda port: port["name"]),
                endpoint | {"targetRef": endpoint.get("targetRef", {}).get("name")},
            ],
            sort_keys=True,
        )
        for each in slices
        for endpoint in each.get("endpoints") or [{}]
    )


def controller_cases():
    selector = {"app": "web"}
    ports = [{"name": "a", "port": 80, "targetPort": "http"}, {"name": "b", "port": 81}]
    sidecar = {"name": "s", "restartPolicy": "Always", "ports": [HTTP | {"containerPort": 15000}]}
    leaving = pod("leaving", "a")
    leaving["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    subset = {
        "addresses": [{"ip": "203.0.113.5"}, {"ip": "2001:db8:3::5"}],
        "notReadyAddresses": [{"ip": "203.0.113.6"}],
        "ports": [{"port": 5432}],
    }
    return [
        node("a", labels={"topology.kubernetes.io/zone": "west"}),
        node("b"),
        leaving,
        pod("ready", "a"),
        pod("zoneless", "b"),
        pod("unready", "a", ready=False),
        pod("portless", "b", containers=[{"name": "main"}]),
        pod("sidecar", "a", containers=[{"name": "main"}], initContainers=[sidecar]),
        service("named", selector=selector, ports=ports, ipFamilyPolicy="RequireDualStack"),
        service("only-named", selector=selector, ports=ports[:1]),
        service("eager", selector=selector, publishNotReadyAddresses=True),
        service("zone", selector=selector, trafficDistribution="PreferClose"),
        service("node", selector=selector, trafficDistribution="PreferSameNode"),
        service("headless", selector=selector, clusterIP="None"),
        service("lonely"),
        service("legacy", selector={}),
        manifest("Endpoints", "legacy", apiVersion="v1", subsets=[subset]),
    ]


def test_slices_are_the_controllers(control_plane):
    documents, api = controller_cases(), control_plane.api
    cluster = build(*documents)
    expected = listed(cluster.documents["EndpointSlice", key] for key in cluster.slices)
    for (kind, _), document in cluster.documents.items():
        if kind in ("Node", "Service"):
            api.apply(document)
        elif kind == "Pod":
            document["metadata"].pop("deletionTimestamp", None)
            apply_pod(api, document)
    api.delete("Pod", "default/leaving")
    api.request("POST", "/api/v1/namespaces/default/endpoints", documents[-1])
    command = [
        "kube-controller-manager",
        f"--kubeconfig={control_plane.admin_kubeconfig}",
        "--controllers=endpointslice-controller,endpointslice-mirroring-controller",
        "--leader-elect=false",
        "--secure-port=0",
    ]
    manager = Process("kube-controller-manager", control_plane.host, command)
    try:
        manager.wait_until(
            lambda: len(listed(api.list("EndpointSlice"))) >= len(expected), "slices"
        )
        assert listed(api.list("EndpointSlice")) == expected
    finally:
        manager.kill()
        api.request("DELETE", "/api/v1/namespaces/default/pods?gracePeriodSeconds=0")
