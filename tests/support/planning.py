"""Short ways to write API objects and plan them."""

import msgspec

from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import SERVICE_NAME_LABEL, Changes, EndpointSlice, Service, ServiceCidr
from proxy.net import Cidr, Family, parse_address
from proxy.plan.capabilities import Capabilities, Extra
from proxy.plan.planner import Planner
from proxy.settings import Settings

NODE_IPS = (parse_address("192.0.2.1"), parse_address("2001:db8::1"))
HERE = NodeFacts("here", NODE_IPS, "zone-a", (Cidr.parse("10.244.1.0/24"),), NODE_IPS)
CLUSTER_CIDRS = (Cidr.parse("10.244.0.0/16"), Cidr.parse("fd00:10:244::/56"))


def service(
    name, *cluster_ips, ports=None, ingress=(), created=None, labels=None, extras=None, **spec
):
    """`extras` are our annotations, by the end of their names."""
    spec = {"clusterIPs": cluster_ips, "ports": ports or [{"port": 80}], **spec}
    if ingress:
        spec["type"] = "LoadBalancer"
    metadata = {
        "namespace": "ns",
        "name": name,
        "creationTimestamp": created,
        "labels": labels or {},
        "annotations": {f"kube-proxy-py/{name}": text for name, text in (extras or {}).items()},
    }
    entries = [{"ip": each} if isinstance(each, str) else each for each in ingress]
    status = {"loadBalancer": {"ingress": entries}}
    return msgspec.convert({"metadata": metadata, "spec": spec, "status": status}, Service)


def endpoint(address, node="there", zones=(), nodes=(), pod=None, **conditions):
    entry = {"addresses": [address], "nodeName": node, "conditions": conditions}
    if pod:
        entry["targetRef"] = {"kind": "Pod", "name": pod}
    if zones or nodes:
        entry["hints"] = {
            "forZones": [{"name": name} for name in zones],
            "forNodes": [{"name": name} for name in nodes],
        }
    return entry


def endpoints(owner, *entries, name=None, family="IPv4", ports=None):
    document = {
        "metadata": {
            "namespace": "ns",
            "name": name or f"{owner}-{family}",
            "labels": {SERVICE_NAME_LABEL: owner},
        },
        "addressType": family,
        "ports": ports or [{"name": "", "port": 8080}],
        "endpoints": [endpoint(each) if isinstance(each, str) else each for each in entries],
    }
    return msgspec.convert(document, EndpointSlice)


def service_cidr(*cidrs):
    return msgspec.convert({"metadata": {"name": "all"}, "spec": {"cidrs": cidrs}}, ServiceCidr)


def changes(*objects, deleted=()):
    result = Changes()
    by_kind = {
        Service: result.services,
        EndpointSlice: result.slices,
        ServiceCidr: result.service_cidrs,
    }
    for each in objects:
        by_kind[type(each)][each.key] = each
    for each in deleted:
        by_kind[type(each)][each.key] = None
    return result


def planner(*objects, capabilities=None, node=HERE, **settings):
    settings = Settings(**{"cluster_cidrs": CLUSTER_CIDRS, **settings})
    result = Planner(Family, settings, capabilities or Capabilities(extras=frozenset(Extra)), node)
    result.update(changes(*objects))
    return result


def guarded_balancer(ports, ranges):
    """No two of its source ranges touch."""
    cidrs = [f"198.{18 + n // 16384}.{n // 64 % 256}.{n % 64 * 4}/31" for n in range(ranges)]
    numbered = [{"name": f"p{n}", "port": 1000 + n} for n in range(ports)]
    return service(
        "lb", "10.96.9.9", ports=numbered, ingress=["203.0.113.9"], loadBalancerSourceRanges=cidrs
    )


def every_extra():
    """Objects that use each annotation, alone and with each thing that alters its rules."""
    ranges = {"port-ranges": "1000-2000/UDP,5000-65535/UDP,3000-3100", "close-connections": "true"}
    split, hashed = {"split": "canary-*=5,*=95"}, {"balance": "source-hash"}
    local = {"externalTrafficPolicy": "Local"}
    guarded = {"loadBalancerSourceRanges": ["192.0.2.0/25", "2001:db8::/61"]}
    specs = {
        "split": {"extras": split},
        "hashed": {"extras": hashed},
        "ranged": {"extras": ranges, **guarded},
        "vacant": {"extras": ranges},
        "fallback": {"extras": {"local-fallback": "true"}, **local},
        "all": {"extras": ranges | split | hashed, **local},
        "sticky-split": {"extras": ranges | split, "sessionAffinity": "ClientIP", **local},
        "sticky-hashed": {"extras": hashed, "sessionAffinity": "ClientIP"},
    }
    objects = []
    for n, (name, spec) in enumerate(specs.items(), start=21):
        ports, ingress = (
            [{"port": 80, "nodePort": 30000 + n}],
            [f"203.0.113.{n}", f"2001:db8:1b::{n}"],
        )
        objects.append(
            service(name, f"10.96.0.{n}", f"fd00:10:96::{n}", ports=ports, ingress=ingress, **spec)
        )
        for family, prefix in (("IPv4", "10.244.2."), ("IPv6", "fd00:10:244:2::")):
            near = "there" if name == "fallback" else "here"
            pods = {"canary-1": near, "web-1": near, "web-2": "there"} if name != "vacant" else {}
            entries = [
                endpoint(f"{prefix}{m}", pods[pod], pod=pod) for m, pod in enumerate(pods, 1)
            ]
            objects.append(endpoints(name, *entries, family=family))
    return objects


def every_feature():
    """Objects that use each kind of rule and element, in both families."""
    ports = [
        {"name": protocol.lower(), "protocol": protocol, "port": 80}
        for protocol in ("TCP", "UDP", "SCTP")
    ]
    targets = [port | {"port": 8080} for port in ports]
    objects = [service_cidr("10.96.0.0/12", "fd00:10:96::/112")]
    many_ranges = [f"198.18.{n}.0/{24 + n % 2}" for n in range(9)] + ["255.255.255.0/24"]
    many_ranges += [f"2001:db8:{n}::/48" for n in range(9)] + ["::/96"]
    specs = {
        "plain": {},
        "empty": {},
        "local": {"externalTrafficPolicy": "Local", "internalTrafficPolicy": "Local"},
        "remote": {"externalTrafficPolicy": "Local", "internalTrafficPolicy": "Local"},
        "sticky": {"sessionAffinity": "ClientIP", "externalTrafficPolicy": "Local"},
        "guarded": {"loadBalancerSourceRanges": ["192.0.2.0/25", "198.18.0.7/32", "2001:db8::/61"]},
        "listed": {"loadBalancerSourceRanges": many_ranges},
    }
    for n, (name, spec) in enumerate(specs.items(), start=1):
        own_ports = [port | {"nodePort": 30000 + n} for port in ports]
        ingress = [f"203.0.113.{n}", f"2001:db8:1b::{n}"]
        objects.append(
            service(
                name, f"10.96.0.{n}", f"fd00:10:96::{n}", ports=own_ports, ingress=ingress, **spec
            )
        )
        for family, prefix in (("IPv4", "10.244.1."), ("IPv6", "fd00:10:244:1::")):
            near = endpoint(f"{prefix}{n}1", node="there" if name == "remote" else "here")
            entries = [] if name == "empty" else [near, f"{prefix}{n}2"]
            objects.append(endpoints(name, *entries, family=family, ports=targets))
    return objects
