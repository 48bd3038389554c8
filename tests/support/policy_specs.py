"""NetworkPolicy specs that the API server takes or refuses. The lab holds it to both lists."""

from simulator.policy.plugin import Plugin
from tests.support.manifests import build
from tests.support.policies import app, block


def rules_of(document):
    [policy] = Plugin(build(document)).policies
    return {way: [rule.summary for rule in rules] for way, rules in policy.rules.items()}


def _from(*peers):
    return {"ingress": [{"from": list(peers)}]}


def _on(**port):
    return {"egress": [{"ports": [port]}]}


def _where(**expression):
    return {"podSelector": {"matchExpressions": [expression]}}


# Each with its rules, as they then stand in each direction that it isolates.
ACCEPTED_POLICIES = [
    ({}, {"ingress": []}),
    ({"podSelector": None, "policyTypes": []}, {"ingress": []}),
    ({"egress": []}, {"ingress": []}),
    ({"egress": [{}]}, {"ingress": [], "egress": ["any port to anywhere"]}),
    ({"policyTypes": ["Egress", "Egress"], "ingress": [{}]}, {"egress": []}),
    ({"ingress": [None]}, {"ingress": ["any port from anywhere"]}),
    ({"ingress": [{"from": [], "ports": [None]}]}, {"ingress": ["any TCP port from anywhere"]}),
    (
        _from(app("a") | {"namespaceSelector": None}, app("a") | {"namespaceSelector": {}}),
        {
            "ingress": [
                "any port from pods with app=a in namespace default or "
                "pods with app=a in any namespace"
            ]
        },
    ),
    (_from(app(None)), {"ingress": ["any port from pods with app= in namespace default"]}),
    (
        _from(block("10.1.2.3/8", "10.1.0.0/16")),
        {"ingress": ["any port from ipBlock 10.0.0.0/8 except 10.1.0.0/16"]},
    ),
    (
        _on(protocol="SCTP", port=5, endPort=5) | {"policyTypes": ["Egress"]},
        {"egress": ["5/SCTP to anywhere"]},
    ),
    (_where(key="a.b/c_d", operator="In", values=["", "X"]), {"ingress": []}),
]

# Each with the end of the field's name, and the start of our reason.
REFUSED_POLICIES = [
    ({"policyTypes": ["ingress"]}, "policyTypes[0]: 'ingress' is not Ingress or Egress"),
    ({"policyTypes": [None]}, "policyTypes[0]: must be Ingress or Egress"),
    ({"policyTypes": ["Ingress", "Egress", "Egress"]}, "policyTypes: may list at most two"),
    ({"policyTypes": "Ingress"}, "policyTypes: must be a list"),
    ({"podSelector": {"app": "web"}}, "podSelector.app: unknown field; use matchLabels"),
    ({"podSelector": {"controller": "web"}}, "podSelector.controller: unknown field"),
    ({"podSelector": {"matchLabels": {"a b": "c"}}}, "'a b' is not a valid key"),
    ({"podSelector": {"matchLabels": {"A.b/c": "c"}}}, "'A.b' is not a valid name"),
    ({"podSelector": {"matchLabels": {"app": "*"}}}, "'*' is not a label's value"),
    ({"podSelector": {"matchLabels": {"app": True}}}, "app: must be text, not True"),
    ({"podSelector": {"matchLabels": {"a": None, "b": 1}}}, "b: must be text, not 1"),
    (_where(key="a", operator="In"), "values: In needs at least one value"),
    (_where(key="a", operator="Exists", values=["b"]), "values: Exists takes no values"),
    (_where(key="a", operator="in", values=["b"]), "operator: 'in' is not In, NotIn"),
    (_where(key="a"), "operator: is required"),
    (_where(operator="Exists"), "'' is not a valid key"),
    ({"ingress": [{"to": [app("a")]}]}, "ingress[0].to: unknown field; use from, ports"),
    ({"ingress": [{"form": [app("a")]}]}, "form: unknown field; did you mean 'from'?"),
    ({"ingress": {"from": []}}, "ingress: must be a list"),
    (_from({}), "from[0]: needs a podSelector"),
    (_from({"podSelector": None}), "from[0]: needs a podSelector"),
    (_from(app("a") | block("10.0.0.0/8")), "from[0]: an ipBlock can't share an entry"),
    (_from({"ipBlock": {}}), "cidr: is required"),
    (_from(block("10.0.0.1")), "cidr: '10.0.0.1' is not a CIDR"),
    (_from(block("10.0.0.0/8", "10.0.0.0/8")), "except[0]: must be a smaller range"),
    (_from(block("10.0.0.0/8", "11.0.0.0/16")), "except[0]: must be a smaller range"),
    (_from(block("::/0", "10.0.0.0/8")), "except[0]: must be a smaller range"),
    (_on(port=0), "port: must be from 1 to 65535"),
    (_on(port="80"), "port: '80' is not a port's name: remove the quotes"),
    (_on(port=""), "port: '' is not a port's name"),
    (_on(port=80, protocol="tcp"), "protocol: 'tcp' is not TCP, UDP or SCTP"),
    (_on(port=80, protocol=""), "protocol: can't be empty"),
    (_on(port=80, endPort=79), "endPort: can't be less than the port"),
    (_on(port=80, endPort=65536), "endPort: must be from 1 to 65535"),
    (_on(port="http", endPort=90), "endPort: needs a port that is a number"),
    (_on(endPort=90), "endPort: needs a port that is a number"),
    (_on(port=0) | {"policyTypes": ["Ingress"]}, "port: must be from 1 to 65535"),
]
