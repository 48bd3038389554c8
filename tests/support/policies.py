"""NetworkPolicies: short ways to write them, and seeded random ones with clusters to match."""

from random import Random

from msgspec.structs import replace

from proxy.config.rule_flags import settings_from_flags
from simulator.model.cluster import Other
from simulator.model.pods import ContainerPort
from simulator.model.sourced import Sourced
from tests.support.manifests import build, manifest, service, workload
from tests.support.random_cluster import RandomCluster

NAME_LABEL = "kubernetes.io/metadata.name"
PROTOCOLS = ("TCP", "UDP", "SCTP")
PORTS = (80, 8080, 8081, 8090, 8091)
_PORT_NAMES = ("http", "admin")
POD_LABELS = {"app": ["a", "b", "c"], "tier": ["front", "back"]}
_NAMESPACES = ["default", "red", "blue"]
_NAMESPACE_LABELS = {"team": ["x", "y"]}
_BLOCKS = {
    "0.0.0.0/0": ["10.244.1.0/24", "192.168.0.0/24", "203.0.113.0/25"],
    "10.244.0.0/16": ["10.244.2.0/24"],
    "10.96.0.0/12": [],
    "192.168.0.0/24": ["192.168.0.1/32"],
    "192.0.2.0/24": ["192.0.2.0/28"],
    "203.0.113.0/24": ["203.0.113.2/31", "203.0.113.128/25"],
    "::/0": ["fd00:10:244:1::/64", "2001:db8:3::/64"],
    "fd00:192:168::/64": [],
    "2001:db8:3::/64": ["2001:db8:3::1/128"],
}


def policy(name="guard", of=None, namespace="default", **spec):
    """`of` is the value of the selected pods' `app` label."""
    spec = {"podSelector": {"matchLabels": {"app": of}} if of else {}, **spec}
    metadata = {"namespace": namespace}
    return manifest(
        "NetworkPolicy", name, apiVersion="networking.k8s.io/v1", metadata=metadata, spec=spec
    )


def namespace(name, **labels):
    return manifest("Namespace", name, labels, apiVersion="v1")


def within(name, document):
    return document | {"metadata": document["metadata"] | {"namespace": name}}


def app(name):
    return {"podSelector": {"matchLabels": {"app": name}}}


def block(cidr, *excepted):
    return {"ipBlock": {"cidr": cidr, "except": list(excepted)}}


def web(replicas=2, **spec):
    """A Deployment, and its Service, which maps port 80 to the pods' 8080."""
    ports = [{"port": 80, "targetPort": 8080}]
    return workload("web", replicas=replicas), service("web", **{"ports": ports, **spec})


class RandomPolicies:
    def __init__(self, seed, namespaces=tuple(_NAMESPACES), protocols=PROTOCOLS):
        self.random = Random(seed)
        self._namespaces = namespaces
        self._protocols = protocols

    def namespaces(self):
        return [namespace(name, **self._labels(_NAMESPACE_LABELS)) for name in self._namespaces]

    def pod_labels(self):
        return self._labels(POD_LABELS)

    def container_ports(self):
        numbers = self.random.sample(PORTS[1:], 2)
        return [
            {"name": name, "containerPort": number, "protocol": self.random.choice(self._protocols)}
            for name, number in zip(_PORT_NAMES, numbers, strict=True)
        ][: self.random.choice([0, 1, 2, 2])]

    def policies(self, most=6):
        return [self._policy(f"p{n}") for n in range(self.random.randint(2, most))]

    def _chance(self, probability):
        return self.random.random() < probability

    def _list(self, make, sizes=(0, 1, 1, 2, 2)):
        return [make() for _ in range(self.random.choice(sizes))]

    def _labels(self, choices):
        return {key: self.random.choice(each) for key, each in choices.items() if self._chance(0.8)}

    def _policy(self, name):
        spec = {"podSelector": self._selector(POD_LABELS)}
        for direction, field in (("ingress", "from"), ("egress", "to")):
            if self._chance(0.7):
                spec[direction] = self._list(lambda field=field: self._rule(field), (0, 1, 2, 3))
        if types := self.random.choice(
            [None, None, ["Ingress"], ["Egress"], ["Ingress", "Egress"]]
        ):
            spec["policyTypes"] = types
        return policy(name, namespace=self.random.choice(self._namespaces), **spec)

    def _rule(self, field):
        rule = {field: self._list(self._peer), "ports": self._list(self._port, (0, 0, 1, 2))}
        return {name: value for name, value in rule.items() if value or self._chance(0.3)}

    def _peer(self):
        if self._chance(0.3):
            cidr, inner = self.random.choice(list(_BLOCKS.items()))
            return block(cidr, *(each for each in inner if self._chance(0.4)))
        both = {
            "podSelector": self._selector(POD_LABELS),
            "namespaceSelector": self._selector(_NAMESPACE_LABELS | {NAME_LABEL: _NAMESPACES}),
        }
        return dict(self.random.sample(list(both.items()), self.random.randint(1, 2)))

    def _port(self):
        first = self.random.choice(PORTS)
        forms = [{}, {"port": first}, {"port": first, "endPort": first + 10}]
        port = self.random.choice([*forms, {"port": self.random.choice(_PORT_NAMES)}])
        return port | (
            {"protocol": self.random.choice(self._protocols)} if self._chance(0.6) else {}
        )

    def _selector(self, choices):
        selector = {}
        if self._chance(0.4):
            key = self.random.choice(list(choices))
            selector["matchLabels"] = {key: self.random.choice(choices[key])}
        if self._chance(0.4):
            selector["matchExpressions"] = self._list(lambda: self._expression(choices), (1, 1, 2))
        return selector

    def _expression(self, choices):
        key = self.random.choice(list(choices))
        operator = self.random.choice(["In", "NotIn", "Exists", "DoesNotExist"])
        values = self.random.sample(choices[key], self.random.randint(1, 2))
        return {"key": key, "operator": operator} | ({"values": values} if "In" in operator else {})


def guarded_services(seed, mode="nftables", annotated=False):
    """A RandomCluster, which uses every Service feature, with labels and policies added."""
    world = RandomCluster(seed, mode, annotated=annotated)
    maker = RandomPolicies(seed, ["default"], ("TCP", "UDP"))
    pods = {
        key: replace(
            pod,
            labels=maker.pod_labels(),
            ports=tuple(
                ContainerPort(each["containerPort"], each["protocol"], each["name"])
                for each in ([] if pod.host_network else maker.container_ports())
            ),
        )
        for key, pod in world.cluster.pods.items()
    }
    others = [
        Other("networking.k8s.io", "NetworkPolicy", key, Sourced(each, "random"))
        for each in maker.policies(4)
        for key in [f"default/{each['metadata']['name']}"]
    ]
    world.cluster = replace(world.cluster, pods=pods, others=others)
    return world


def guarded_workloads(seed, mode="nftables"):
    """A cluster and settings, from manifests: replicas, namespaces, and headless Services."""
    maker = RandomPolicies(seed)
    choose = maker.random.choice
    documents = [*maker.namespaces()[: choose([1, 3])], *maker.policies(8)]
    for number in range(6):
        name, home = f"w{number}", choose(_NAMESPACES)
        containers = [{"name": "main", "ports": maker.container_ports()}]
        pod = {"containers": containers, "hostNetwork": number == 0}
        labels = maker.pod_labels() | {"name": name}
        made = workload(name, labels=labels, pod=pod, replicas=choose([1, 2, 3]))
        spec = choose(
            [
                {"clusterIP": "None"},
                {"internalTrafficPolicy": "Local"},
                {"ipFamilyPolicy": "PreferDualStack"},
                {"type": "NodePort"},
                {"type": "LoadBalancer", "externalTrafficPolicy": "Local"},
            ]
        )
        port = {"port": 80, "targetPort": choose([*PORTS, "http"]), "protocol": choose(PROTOCOLS)}
        selector = choose([{"name": name}, {"name": name}, {"tier": "back"}])
        front = service(name, selector=selector, ports=[port], **spec)
        documents += within(home, made), within(home, front)
    cluster = build(*documents)
    flags = [f"--proxy-mode={mode}", f"--masquerade-all={seed % 5 == 0}"]
    flags.append(f"--cluster-cidr={','.join(map(str, cluster.pod_cidrs))}")
    return cluster, settings_from_flags(flags)


def company(workloads, namespaces=10, seed=0):
    """Documents for a large cluster: each workload has three pods, a Service and a policy."""
    random = Random(seed)
    homes = {f"app-{n}": f"team-{n % namespaces}" for n in range(workloads)}
    dns = {"namespaceSelector": {"matchLabels": {NAME_LABEL: "kube-system"}}}
    documents = [namespace(name, tier=name[-1]) for name in sorted(set(homes.values()))]
    for number, (name, home) in enumerate(homes.items()):
        peers = [app(each) | {"namespaceSelector": {}} for each in random.sample(list(homes), 4)]
        peers.append(
            random.choice(
                [{"podSelector": {}}, {"namespaceSelector": {"matchLabels": {"tier": "1"}}}]
            )
        )
        spec = {"ingress": [{"from": peers, "ports": [{"port": "http"}]}]}
        exposure = {}
        if number % 11 == 0:
            exposure = {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}
            spec["ingress"].append({"from": [block(f"198.18.{number % 256}.0/24")]})
        if number % 3 == 0:
            spec["egress"] = [{"to": [{"podSelector": {}}, dns][: 1 + (number % 9 > 0)]}]
        front = service(name, ports=[{"port": 80, "targetPort": "http"}], **exposure)
        documents += within(home, workload(name, replicas=3)), within(home, front)
        documents.append(policy(name, name, home, **spec))
    return documents
