"""Short ways to write manifests."""

from simulator.inputs import Sourced, build_cluster

HTTP = {"name": "http", "containerPort": 8080}


def build(*documents, **options):
    return build_cluster([Sourced(each, "test.yaml") for each in documents], **options)


def manifest(kind, name, labels=None, **rest):
    metadata = {"name": name, "labels": labels or {}, **rest.pop("metadata", {})}
    return {"kind": kind, "metadata": metadata, **rest}


def applied(document, **metadata):
    """As it would be in a dump."""
    return document | {"metadata": document["metadata"] | {"uid": "1", **metadata}}


def service(name="web", **spec):
    spec = {"selector": {"app": name}, "ports": [{"port": 80}], **spec}
    return manifest("Service", name, apiVersion="v1", spec=spec)


def workload(name="web", kind="Deployment", pod=None, labels=None, **spec):
    template = {
        "metadata": {"labels": labels or {"app": name}},
        "spec": {"containers": [{"name": "main", "ports": [HTTP]}], **(pod or {})},
    }
    return manifest(kind, name, spec={"template": template, **spec})


def pod(name, node=None, ip=None, ready=True, labels=None, status=None, **spec):
    conditions = [{"type": "Ready", "status": str(ready)}]
    return manifest(
        "Pod",
        name,
        labels or {"app": "web"},
        apiVersion="v1",
        spec={"nodeName": node, "containers": [{"name": "main", "ports": [HTTP]}], **spec},
        status={"podIP": ip, "conditions": conditions, **(status or {})},
    )


def node(name, ip=None, cidr=None, labels=None, **spec):
    addresses = [{"type": "InternalIP", "address": ip}] if ip else []
    spec = {"podCIDR": cidr, **spec}
    return manifest("Node", name, labels, spec=spec, status={"addresses": addresses})


def endpoint(address, node=None, pod=None, **rest):
    target = {"kind": "Pod", "namespace": "default", "name": pod} if pod else None
    return {"addresses": [address], "nodeName": node, "targetRef": target, **rest}


def endpoint_slice(*endpoints, owner="web", family="IPv4", manager=None):
    labels = {
        "kubernetes.io/service-name": owner,
        "endpointslice.kubernetes.io/managed-by": manager or "endpointslice-controller.k8s.io",
    }
    return manifest(
        "EndpointSlice",
        f"{owner}-{family.lower()}",
        labels,
        addressType=family,
        ports=[{"port": 80}],
        endpoints=list(endpoints),
    )


def spec_of(cluster, name="web"):
    return cluster.documents["Service", f"default/{name}"]["spec"]


def targets(cluster, name="web"):
    """Each (address, port) that a Service's slices list."""
    return sorted(
        (each.addresses[0], port.port)
        for found in cluster.slices.values()
        if found.service_key == f"default/{name}"
        for each in found.endpoints or ()
        for port in found.ports or ()
    )
