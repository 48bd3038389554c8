"""What one costly Service does to a proxy: a load balancer with many ports and source ranges."""

from e2e.bench.loads import POD_CIDRS, Frontend, Workload
from proxy.net import parse_address
from simulator.model.cluster import Document

_PORTS, _RANGES = 20, 1000
_NUMBER = 130_000
_ADDRESS = "198.18.255.1"
FRONTEND = Frontend(parse_address(_ADDRESS), 1000 + _PORTS - 1)


def guarded_balancer(workload: Workload) -> tuple[Document, Document]:
    """The Service and its slice. No two of its ranges touch, and the client is in the last."""
    service = workload.service(_NUMBER)
    (document,) = workload.slices(service, workload.load.endpoints)
    ranges = [f"10.1.{n // 64}.{n % 64 * 4}/31" for n in range(_RANGES - 1)]
    service["spec"] |= {
        "type": "LoadBalancer",
        "allocateLoadBalancerNodePorts": False,
        "ports": [{"name": f"p{n}", "port": 1000 + n} for n in range(_PORTS)],
        "loadBalancerSourceRanges": [*ranges, str(POD_CIDRS[0])],
    }
    service["status"] = {"loadBalancer": {"ingress": [{"ip": _ADDRESS}]}}
    document["ports"] = [document["ports"][0] | {"name": f"p{n}"} for n in range(_PORTS)]
    return service, document
