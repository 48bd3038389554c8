"""Kinds of policy, other than NetworkPolicy, that may change a connection's fate."""

from enum import Enum, auto


class Scope(Enum):
    # These may allow as well as deny.
    CLUSTER = auto()
    NAMESPACE = auto()
    # These act on a connection that the network has delivered, so they can only deny it.
    WHOLE_MESH = auto()
    MESH_NAMESPACE = auto()


_CALICO = {"NetworkPolicy": Scope.NAMESPACE, "GlobalNetworkPolicy": Scope.CLUSTER}
# By API group and kind.
FOREIGN_POLICIES = {
    "projectcalico.org": _CALICO,
    "crd.projectcalico.org": _CALICO,
    "cilium.io": {
        "CiliumNetworkPolicy": Scope.NAMESPACE,
        "CiliumClusterwideNetworkPolicy": Scope.CLUSTER,
    },
    "policy.networking.k8s.io": dict.fromkeys(
        ("AdminNetworkPolicy", "BaselineAdminNetworkPolicy", "ClusterNetworkPolicy"), Scope.CLUSTER
    ),
    "crd.antrea.io": {"NetworkPolicy": Scope.NAMESPACE, "ClusterNetworkPolicy": Scope.CLUSTER},
    "k8s.ovn.org": {"EgressFirewall": Scope.NAMESPACE},
    "networking.gke.io": {"FQDNNetworkPolicy": Scope.NAMESPACE},
    "networking.k8s.aws": {
        "ApplicationNetworkPolicy": Scope.NAMESPACE,
        "ClusterNetworkPolicy": Scope.CLUSTER,
    },
    "vpcresources.k8s.aws": {"SecurityGroupPolicy": Scope.NAMESPACE},
    "security.istio.io": dict.fromkeys(
        ("AuthorizationPolicy", "PeerAuthentication"), Scope.MESH_NAMESPACE
    ),
    "policy.linkerd.io": dict.fromkeys(
        ("Server", "ServerAuthorization", "AuthorizationPolicy"), Scope.MESH_NAMESPACE
    ),
    "kuma.io": {"MeshTrafficPermission": Scope.WHOLE_MESH},
    "consul.hashicorp.com": {"ServiceIntentions": Scope.WHOLE_MESH},
}
