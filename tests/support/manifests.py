"""Short ways to write manifests, and Services whose fate in a real API server is known."""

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


def _ports(*changes):
    return [{"name": f"p{index}", "port": 80, **each} for index, each in enumerate(changes)]


def _affinity(seconds):
    config = {"clientIP": {"timeoutSeconds": seconds}}
    return {"sessionAffinity": "ClientIP", "sessionAffinityConfig": config}


_BALANCER = {"type": "LoadBalancer"}
_LOCAL = _BALANCER | {"externalTrafficPolicy": "Local"}

# The lab checks both tables against kube-apiserver.
ACCEPTED_SPECS = [
    {},
    {"type": "NodePort"},
    {"type": "NodePort", "ports": _ports({}, {"protocol": "UDP"}, {"port": 81})},
    {"type": "NodePort", "ports": _ports({"protocol": "UDP"}, {"nodePort": 30001})},
    _BALANCER,
    _LOCAL,
    _LOCAL | {"healthCheckNodePort": 30002},
    _BALANCER | {"allocateLoadBalancerNodePorts": False},
    _BALANCER | {"loadBalancerSourceRanges": [" 10.0.0.0/8 "]},
    {"type": "ExternalName", "externalName": "db.example.", "ports": []},
    {"clusterIP": "None"},
    {"clusterIP": "None", "selector": {}, "ports": []},
    {"clusterIP": "None", "ipFamilyPolicy": "PreferDualStack"},
    {"clusterIP": "10.96.0.20", "ipFamilyPolicy": "PreferDualStack"},
    {"clusterIP": "10.96.0.21", "ipFamilies": ["IPv4"], "ipFamilyPolicy": "PreferDualStack"},
    {"clusterIP": "fd00:10:96::20"},
    {"ipFamilies": ["IPv6"]},
    {"ipFamilies": ["IPv6"], "ipFamilyPolicy": "RequireDualStack"},
    {"externalIPs": ["203.0.113.9"]},
    {"externalIPs": ["2001:db8::9"], "externalTrafficPolicy": "Local"},
    {"sessionAffinity": "ClientIP"},
    _affinity(60),
    _affinity(60) | {"sessionAffinity": "None"},
    {"ports": _ports({"targetPort": "http", "protocol": "SCTP"})},
    {"trafficDistribution": "PreferSameNode", "internalTrafficPolicy": "Local"},
]
# Each with the field at fault.
REFUSED_SPECS = [
    ({"type": "Nodeport"}, "type"),
    ({"ports": []}, "ports"),
    ({"ports": [{"port": 65536}]}, "ports[0].port"),
    ({"ports": [{"targetPort": 80}]}, "ports[0].port"),
    ({"ports": [{"port": 80}, {"name": "b", "port": 81}]}, "ports[0].name"),
    ({"ports": _ports({"name": "HTTP"})}, "ports[0].name"),
    ({"ports": _ports({}, {})}, "ports[1]"),
    ({"ports": _ports({}, {"name": "p0", "port": 81})}, "ports[1]"),
    ({"ports": _ports({"protocol": "tcp"})}, "ports[0].protocol"),
    ({"ports": _ports({"targetPort": "8080"})}, "ports[0].targetPort"),
    ({"ports": _ports({"targetPort": "a-name-that-is-too-long"})}, "ports[0].targetPort"),
    ({"ports": _ports({"nodePort": 30003})}, "ports[0].nodePort"),
    ({"externalTrafficPolicy": "Local"}, "externalTrafficPolicy"),
    ({"internalTrafficPolicy": "local"}, "internalTrafficPolicy"),
    ({"loadBalancerSourceRanges": ["10.0.0.0/8"]}, "loadBalancerSourceRanges"),
    (_BALANCER | {"loadBalancerSourceRanges": ["10.0.0.1"]}, "loadBalancerSourceRanges[0]"),
    (_BALANCER | {"healthCheckNodePort": 30004}, "healthCheckNodePort"),
    (
        _LOCAL | {"healthCheckNodePort": 30005, "ports": _ports({"nodePort": 30005})},
        "healthCheckNodePort",
    ),
    ({"allocateLoadBalancerNodePorts": False}, "allocateLoadBalancerNodePorts"),
    ({"type": "NodePort", "clusterIP": "None"}, "clusterIP"),
    ({"clusterIP": "10.96.0"}, "clusterIP"),
    ({"clusterIP": "10.96.0.30", "clusterIPs": ["10.96.0.31"]}, "clusterIPs"),
    ({"clusterIP": "10.96.0.32", "ipFamilies": ["IPv6"]}, "ipFamilies[0]"),
    ({"ipFamilies": ["IPv4", "IPv6"], "ipFamilyPolicy": "SingleStack"}, "ipFamilyPolicy"),
    ({"externalIPs": ["127.0.0.1"]}, "externalIPs[0]"),
    ({"externalIPs": ["db.example"]}, "externalIPs[0]"),
    ({"type": "ExternalName"}, "externalName"),
    (_affinity(0), "sessionAffinityConfig.clientIP.timeoutSeconds"),
    (_affinity(86401), "sessionAffinityConfig.clientIP.timeoutSeconds"),
    ({"trafficDistribution": "PreferZone"}, "trafficDistribution"),
]
