"""The collections that a service proxy reads, with kube-proxy's selectors."""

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
