"""`python -m tests.support.many_services N` prints manifests for timing the simulator.

Each Service has five pods. Of every twenty, two are NodePorts, two are load balancers (one with
the Local policy and source ranges), two have session affinity and two are UDP.
"""

import json
import sys

_VARIETY = {
    0: {"type": "NodePort"},
    1: {"type": "NodePort"},
    2: {"type": "LoadBalancer"},
    3: {
        "type": "LoadBalancer",
        "externalTrafficPolicy": "Local",
        "loadBalancerSourceRanges": ["203.0.113.0/28"],
    },
    4: {"sessionAffinity": "ClientIP"},
    5: {"sessionAffinity": "ClientIP"},
    6: {"ports": [{"port": 53, "protocol": "UDP"}]},
    7: {"ports": [{"port": 53, "protocol": "UDP"}]},
}


def manifests(count):
    for number in range(count):
        metadata, labels = {"name": f"app-{number}"}, {"app": f"app-{number}"}
        spec = {"selector": labels, "ports": [{"port": 80}], **_VARIETY.get(number % 20, {})}
        yield {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main"}]}}
        spec = {"replicas": 5, "selector": {"matchLabels": labels}, "template": template}
        yield {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}


if __name__ == "__main__":
    items = list(manifests(int(sys.argv[1])))
    json.dump({"apiVersion": "v1", "kind": "List", "items": items}, sys.stdout)
