"""The collections that a service proxy reads, with kube-proxy's selectors, and how it watches."""

from collections.abc import Mapping
from typing import Generic, TypeVar

from msgspec import Struct

from proxy.cluster.objects import (
    HEADLESS_LABEL,
    PROXY_NAME_LABEL,
    ApiObject,
    EndpointSlice,
    Node,
    Service,
    ServiceCidr,
)

T = TypeVar("T", bound=ApiObject)

# HTTP/1.1 has no ping, so the server's ending of a watch is the sign of life. It comes before a
# balancer cuts an idle connection, which kubeadm's HAProxy does after 35 s.
WATCH_SECONDS = (25, 30)
# So a watch that is silent for this long has lost its connection.
SILENCE_SECONDS = 40


class Resource(Struct, Generic[T], frozen=True):
    kind: str
    path: str
    type: type[T]
    selectors: Mapping[str, str] = {}
    # They only save traffic, and are dropped if the server refuses them.
    optional_selectors: Mapping[str, str] = {}
    # Older clusters don't serve it, or don't let a proxy read it.
    is_optional: bool = False


SERVICES = Resource(
    "Service",
    "/api/v1/services",
    Service,
    {"labelSelector": f"!{PROXY_NAME_LABEL}"},
    # Kubernetes 1.30 doesn't know this field.
    optional_selectors={"fieldSelector": "spec.clusterIP!=None"},
)
SLICES = Resource(
    "EndpointSlice",
    "/apis/discovery.k8s.io/v1/endpointslices",
    EndpointSlice,
    {"labelSelector": f"!{HEADLESS_LABEL}"},
)
SERVICE_CIDRS = Resource(
    "ServiceCIDR", "/apis/networking.k8s.io/v1/servicecidrs", ServiceCidr, is_optional=True
)


def node_named(name: str) -> Resource[Node]:
    return Resource("Node", "/api/v1/nodes", Node, {"fieldSelector": f"metadata.name={name}"})
