"""Manifests whose fate under `kubectl apply` is known. The lab checks them against the real one."""


def service(spec="", metadata="", port="80"):
    return (
        f"apiVersion: v1\nkind: Service\nmetadata: {{name: s, {metadata}}}\n"
        f"spec: {{ports: [{{port: {port}}}], {spec}}}\n"
    )


def deployment(selector="matchLabels: {app: a}", pod="", ports="", metadata="", version="apps/v1"):
    return (
        f"apiVersion: {version}\nkind: Deployment\nmetadata: {{name: d}}\n"
        f"spec:\n  selector: {{{selector}}}\n  template:\n"
        f"    metadata: {{labels: {{app: a}}, {metadata}}}\n"
        f"    spec: {{containers: [{{name: c, image: i, ports: [{ports}]}}], {pod}}}\n"
    )


def endpoint_slice(port="80", address="10.1.1.1", version="v1"):
    return (
        f"apiVersion: discovery.k8s.io/{version}\nkind: EndpointSlice\nmetadata: {{name: e}}\n"
        f"addressType: IPv4\nports: [{{port: {port}}}]\nendpoints: [{{addresses: [{address}]}}]\n"
    )


def expression(operator, values="", key="app"):
    return f"matchExpressions: [{{key: {key}, operator: {operator}, values: [{values}]}}]"


def topology(mode, hints):
    prefix = "service.kubernetes.io/topology"
    return f"annotations: {{{prefix}-mode: {mode}, {prefix}-aware-hints: {hints}}}"


# The simulator and the API server make the same ports and selector of each.
READ_ALIKE = [
    *(
        service(port=each)
        for each in ["8_080", "0b1010", "0x50", "0X50", "0o17", "017", "089", "+80", "80.0", "8e1"]
    ),
    *(
        service(f"selector: {{a: {each}}}")
        for each in ["yEs", "2024-01-02", "1.2.3", "0x", "1e999"]
    ),
    service("selector: {a: b, a: c}"),
    service("selector: {y: a, 010: b, 1.5: c}"),
    service("selector: {a: !!str 5, b: !!binary YQ==, c: ''}"),
    service("selector: {a: null, b: c}"),
    service("selector: {<<: {a: b, c: d}, a: e}"),
    service("selector: {a: e, <<: {a: b, c: d}}"),
    service("selector: {<<: [{a: b}, {a: c}]}"),
]
ACCEPTED = [
    "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\ndata: {a: x, a: z}\n",
    service("publishNotReadyAddresses: y"),
    service("publishNotReadyAddresses: Off"),
    service(metadata="labels: {example.com/A_b.c: a, example.com/A_b.c: B.1_x}"),
    service(metadata="annotations: {Example.com/a: '1', b: null}"),
    service(metadata=topology("Auto", "Auto")),
    service("clusterIP: 10.96.0.50, clusterIPs: [10.96.0.50]"),
    service("externalIPs: ['2001:DB8:0::1']"),
    *(endpoint_slice(port) for port in ("0", "70000", "-1")),
    deployment(expression("In", "a, b")),
    deployment(expression("NotIn", "b")),
    deployment(expression("DoesNotExist", key="tier")),
    deployment(
        pod="hostNetwork: true", ports="{containerPort: 1}, {containerPort: 2, hostPort: 2}"
    ),
    deployment(
        ports="{containerPort: 1, hostPort: 5}, {containerPort: 1, hostPort: 5, protocol: UDP}"
    ),
    deployment(pod="dnsPolicy: None, dnsConfig: {nameservers: [192.0.2.1]}"),
]
# With the field that our error names.
REFUSED = [
    *(
        (service(f"selector: {{a: {each}}}"), "selector.a")
        for each in ["y", "N", "1_0", "0b1", "1e100"]
    ),
    *((service(f"selector: {{a: '{each}'}}"), "selector.a") for each in ("a b", "-a", "a" * 64)),
    *(
        (service(f"selector: {{'{each}': a}}"), "selector")
        for each in ("a b", "a/b/c", "A/b", "/a")
    ),
    (service(metadata="labels: {a: 'x:y'}"), "labels.a"),
    *(
        (service(metadata=f"annotations: {{a: {each}}}"), "annotations.a")
        for each in ("true", 90, [])
    ),
    (service(metadata="annotations: {'a b': c}"), "annotations.a b"),
    (service(metadata=topology("Auto", "disabled")), "topology-mode"),
    (service("clusterIPs: [10.96.0.50]"), "clusterIPs"),
    (endpoint_slice(version="v1beta1"), "apiVersion"),
    (endpoint_slice("3000000000"), "port"),
    *(
        (deployment(version=each), "apiVersion")
        for each in ("extensions/v1beta1", "apps/v1beta2", "v1")
    ),
    (deployment("matchLabels: {app: b}"), "template.metadata.labels"),
    (deployment(expression("In", "b")), "template.metadata.labels"),
    (deployment(expression("Exists", key="tier")), "template.metadata.labels"),
    (deployment(expression("Is", "a")), "is not In, NotIn"),
    (deployment("app: a"), "selector"),
    (deployment(""), "selector"),
    (deployment(metadata="annotations: {scrape: true}"), "annotations.scrape"),
    (deployment(pod="nodeSelector: {a: 'b c'}"), "nodeSelector.a"),
    (deployment(pod="hostname: a.b"), "hostname"),
    (deployment(pod="dnsPolicy: Cluster"), "dnsPolicy"),
    (deployment(pod="dnsPolicy: None"), "dnsPolicy"),
    (deployment(pod="hostAliases: [{ip: db}]"), "hostAliases"),
    (deployment(pod="hostNetwork: true", ports="{containerPort: 1, hostPort: 2}"), "hostPort"),
    (
        deployment(ports="{containerPort: 1, hostPort: 5}, {containerPort: 2, hostPort: 5}"),
        "hostPort",
    ),
    (deployment(ports="{containerPort: 1, name: a}, {containerPort: 2, name: a}"), "ports"),
]
# From Kubernetes 1.36 on, or with StrictIPCIDRValidation.
AMBIGUOUS = [
    (service("externalIPs: [010.1.1.1]"), "write 10.1.1.1"),
    (service("externalIPs: ['::ffff:10.1.1.1']"), "write 10.1.1.1"),
    (service("type: LoadBalancer, loadBalancerSourceRanges: [10.0.0.5/8]"), "write 10.0.0.0/8"),
    (service("type: LoadBalancer, loadBalancerSourceRanges: [010.0.0.0/8]"), "write 10.0.0.0/8"),
    (endpoint_slice(address="10.01.1.1"), "write 10.1.1.1"),
    (deployment(pod="hostAliases: [{ip: 010.1.1.1}]"), "write 10.1.1.1"),
]
