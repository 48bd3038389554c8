"""Turns the completed inventory into the values of a Cluster."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from proxy.cluster import objects
from proxy.cluster.objects import Key
from proxy.net import Family
from simulator.inputs import nodes, pod_ranges, pods, schema, templates, workloads
from simulator.inputs.inventory import Inventory
from simulator.model.cluster import Cluster, Document, Identity
from simulator.model.pods import Basis, ContainerPort, Dns, Pod, Workload
from simulator.model.sourced import Sourced

MADE_UP = "(made up)"
_USUAL_DNS = Dns()


def publish(inventory: Inventory, families: Sequence[Family]) -> Cluster:
    present = [each for node in inventory.nodes.values() for each in nodes.families_of(node)]
    in_order = [family for family in dict.fromkeys((*families, *present)) if family in present]
    cluster = Cluster(
        namespace=inventory.namespace,
        pod_cidrs=pod_ranges.cluster_ranges(inventory, in_order),
        sources=inventory.written,
        replaced=inventory.replaced,
        others=list(inventory.others.values()),
        refused=inventory.refused,
        assumptions=inventory.assumptions.sentences(),
    )

    def documents(found: Mapping[Key, schema.Object]) -> dict[Key, Document]:
        made = {key: _document(found[key]) for key in sorted(found)}
        for key, document in made.items():
            identity = document["kind"], key
            source = inventory.sources.get(identity)
            cluster.documents[identity] = document
            cluster.origins[identity] = source.origin if source else MADE_UP
        return made

    cluster.nodes = msgspec.convert(documents(inventory.nodes), dict[Key, objects.Node])
    cluster.service_cidrs = msgspec.convert(
        documents(inventory.service_cidrs), dict[Key, objects.ServiceCidr]
    )
    cluster.services = msgspec.convert(documents(inventory.services), dict[Key, objects.Service])
    cluster.slices = msgspec.convert(documents(inventory.slices), dict[Key, objects.EndpointSlice])
    cluster.pods = {key: _pod(inventory, inventory.pods[key]) for key in documents(inventory.pods)}
    cluster.idle_pods = {
        key: msgspec.structs.replace(_pod(inventory, pod), addresses=(), ready=False)
        for key, pod in sorted(inventory.idle_pods.items())
    }
    cluster.workloads = {
        identity: _workload(inventory, identity) for identity in sorted(inventory.workloads)
    }
    return cluster


def _document(complete: schema.Object) -> Document:
    document: Document = msgspec.to_builtins(complete)
    # These tie an object to the cluster that it came from, and another would refuse them.
    for name in ("uid", "resourceVersion", "ownerReferences"):
        document["metadata"].pop(name, None)
    return document


def _workload(inventory: Inventory, identity: Identity) -> Workload:
    workload = inventory.workloads[identity]
    template = workloads.template_of(workload)
    owner = inventory.top_owner(workload)
    return Workload(
        kind=workload.kind,
        key=workload.key,
        replicas=None if workload.is_like("DaemonSet") else workloads.replicas_of(workload),
        template=_described(
            template, owner or identity, Basis.TEMPLATE, inventory.templates[identity]
        ),
        owner=owner,
        is_understood=templates.is_understood(inventory.written[identity]),
    )


def _pod(inventory: Inventory, pod: schema.Pod) -> Pod:
    owner, source = inventory.top_owner(pod), inventory.written.get(("Pod", pod.key))
    if maker := inventory.makers.get(pod.key):
        return _described(pod, owner, Basis.TEMPLATE, inventory.templates[maker])
    return _described(pod, owner, Basis.GIVEN if source else Basis.ENDPOINT, source)


def _described(
    pod: schema.Pod, owner: Identity | None, basis: Basis, source: Sourced | None
) -> Pod:
    spec = pod.spec
    return Pod(
        pod.key,
        spec.node_name,
        tuple(pods.addresses_of(pod)),
        spec.host_network,
        labels=pod.metadata.labels,
        owner=owner,
        ports=tuple(_ports(spec)),
        phase=pod.status.phase or "Running",
        ready=pods.is_ready(pod),
        terminating=pod.metadata.deletion_timestamp is not None,
        hostname=spec.hostname,
        subdomain=spec.subdomain,
        dns=_dns(spec),
        basis=basis,
        source=source,
    )


def _ports(spec: schema.PodSpec) -> Iterator[ContainerPort]:
    for field, container in spec.lasting_containers:
        for index, port in enumerate(container.ports):
            yield ContainerPort(
                port.container_port,
                port.protocol or "TCP",
                port.name,
                port.host_port or (port.container_port if spec.host_network else 0),
                port.host_ip,
                container.name,
                ("spec", *field, "ports", index),
            )


def _dns(spec: schema.PodSpec) -> Dns:
    if spec.dns_policy in ("", _USUAL_DNS.policy) and not spec.dns_config and not spec.host_aliases:
        return _USUAL_DNS
    config = spec.dns_config or schema.DnsConfig()
    aliases: dict[str, tuple[str, ...]] = {}
    for alias in spec.host_aliases:
        for name in alias.hostnames:
            aliases[name] = *aliases.get(name, ()), alias.ip
    return Dns(
        spec.dns_policy or _USUAL_DNS.policy,
        tuple(config.nameservers),
        tuple(config.searches),
        {option.name: option.value for option in config.options},
        aliases,
    )
