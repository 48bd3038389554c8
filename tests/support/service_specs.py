"""Service specs whose fate in a real API server is known."""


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
