"""The filter rules that a simple network plugin would make of policies in `default`."""

from proxy.net import format_address

# A pod's packet to its own node's address never meets the forward hook.
FILTER = """
table inet plugin {{
    chain out {{ {egress} }}
    chain in {{ {ingress} }}
    chain forward {{
        type filter hook {hook};
        ct state established,related accept
        jump out
        jump in
    }}
    chain input {{
        type filter hook input priority 10;
        ct state established,related accept
        meta l4proto {{ tcp, udp }} jump out
    }}
}}
"""


def selects(selector, labels):
    wanted = [
        {"key": k, "operator": "In", "values": [v]}
        for k, v in selector.get("matchLabels", {}).items()
    ]
    return all(
        (labels.get(each["key"]) in each["values"] if "values" in each else each["key"] in labels)
        != ("Not" in each["operator"])
        for each in (*wanted, *selector.get("matchExpressions", ()))
    )


def address_match(field, text, operator=""):
    return f"{'ip6' if ':' in text else 'ip'} {field} {operator} {text}"


class Filter:
    """Spells policies out as nft rules, address by address, without the simulator's evaluator."""

    def __init__(self, cluster):
        self._specs = [each.value["spec"] for each in cluster.others]
        self._pods = [pod for pod in cluster.pods.values() if not pod.host_network]

    def table(self, node, hook):
        chains = {
            way: "".join(
                f"\n{line}\n"
                for pod in self._pods
                if pod.node == node
                for line in self._lines(pod, way)
            )
            for way in ("ingress", "egress")
        }
        return FILTER.format(hook=hook, **chains)

    def _lines(self, pod, way):
        specs = [
            spec
            for spec in self._specs
            if selects(spec["podSelector"], pod.labels)
            and way.title() in spec.get("policyTypes", ["Ingress", spec.get("egress") and "Egress"])
        ]
        for own in map(format_address, pod.addresses if specs else ()):
            start = address_match("daddr" if way == "ingress" else "saddr", own)
            for rule in (rule for spec in specs for rule in spec.get(way, ())):
                for peer in self._peers(rule, way, ":" in own):
                    yield from (
                        f"{start} {peer} {port} return" for port in self._ports(rule, ":" in own)
                    )
            yield f"{start} drop"

    def _peers(self, rule, way, is_ipv6):
        field, peers = (
            ("saddr", rule.get("from")) if way == "ingress" else ("daddr", rule.get("to"))
        )
        if not peers:
            yield ""
        for peer in peers or ():
            if block := peer.get("ipBlock"):
                if (":" in block["cidr"]) == is_ipv6:
                    holes = (address_match(field, each, "!=") for each in block["except"])
                    yield " ".join([address_match(field, block["cidr"]), *holes])
            elif selects(
                peer.get("namespaceSelector", {}), {"kubernetes.io/metadata.name": "default"}
            ):
                pods = [
                    pod for pod in self._pods if selects(peer.get("podSelector", {}), pod.labels)
                ]
                yield from (address_match(field, ip) for pod in pods for ip in _ips(pod, is_ipv6))

    def _ports(self, rule, is_ipv6):
        if not rule.get("ports"):
            yield ""
        for entry in rule.get("ports", ()):
            protocol, port = entry.get("protocol", "TCP"), entry.get("port")
            start = f"meta l4proto {protocol.lower()}"
            if isinstance(port, str):
                yield from (
                    f"{start} {address_match('daddr', ip)} th dport {each.number}"
                    for pod in self._pods
                    for each in pod.ports
                    if (each.name, each.protocol) == (port, protocol)
                    for ip in _ips(pod, is_ipv6)
                )
            elif "endPort" in entry:
                yield f"{start} th dport {port}-{entry['endPort']}"
            else:
                yield f"{start} th dport {port}" if port else start


def _ips(pod, is_ipv6):
    return [format_address(each) for each in pod.addresses if (len(each) == 16) == is_ipv6]
