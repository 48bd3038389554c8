"""Reconciles workloads and Services with the pods and slices that the input already holds.

A dump shows one workload several times over: as itself, its ReplicaSet, its Pods and their
endpoints. A manifest laid over a dump makes some of those out of date.
"""

from proxy.cluster.objects import Key
from simulator.inputs import schema, templates
from simulator.inputs.inventory import MANAGED_BY_LABEL, SLICE_CONTROLLER, Inventory
from simulator.inputs.selection import LabelIndex, matches
from simulator.model.cluster import Identity


def reconcile(inventory: Inventory) -> list[schema.Workload]:
    """Drop what is out of date, and return the workloads whose pods remain to be made."""
    owned = _pods_by_owner(inventory)
    workloads = {
        identity: workload
        for identity, workload in sorted(inventory.workloads.items())
        if not _is_run_by_another(inventory, workload)
        # Where a dump shows none of its pods, it is between runs.
        and not (workload.kind == "CronJob" and workload.was_applied)
        and (identity not in owned or _is_changed(workload, owned[identity]))
    }
    replaced = [pod for identity in workloads for pod in owned.get(identity, ())]
    selected = _selected_workloads(inventory, workloads)
    _drop_slices(inventory, _outdated_services(inventory, selected, replaced))
    for pod in replaced:
        inventory.pods.pop(pod.key, None)
        inventory.assumptions.add("Rolled out changed workloads, replacing pods", pod.key)
    described = inventory.services_with_slices()
    shown = {each for key in selected.keys() & described for each in selected[key]}
    needed = {each for key in selected.keys() - described for each in selected[key]}
    for _, key in sorted(shown - needed):
        inventory.assumptions.add("Took the given endpoints to be the pods of", key)
    return [workloads[each] for each in workloads if each in needed or each not in shown]


def _is_run_by_another(inventory: Inventory, workload: schema.Workload) -> bool:
    return any(
        owner in inventory.workloads and templates.is_understood(inventory.sources[owner])
        for owner in inventory.owners(workload)
    )


def _pods_by_owner(inventory: Inventory) -> dict[Identity, list[schema.Pod]]:
    owned: dict[Identity, list[schema.Pod]] = {}
    for pod in inventory.pods.values():
        for owner in inventory.owners(pod):
            owned.setdefault(owner, []).append(pod)
    return owned


def _is_changed(workload: schema.Workload, pods: list[schema.Pod]) -> bool:
    """Whether applying a manifest would replace or scale the pods that a dump shows."""
    template = workload.spec.template
    if workload.was_applied or not template or not all(pod.was_applied for pod in pods):
        return False
    live = [pod for pod in pods if not pod.status.has_ended and not pod.metadata.deletion_timestamp]
    return workload.spec.replicas not in (None, len(live)) or not all(
        matches(template.metadata.labels, pod.metadata.labels)
        and template.spec.host_network == pod.spec.host_network
        # A running pod may have more, from sidecars that were injected.
        and _declared_ports(template.spec) <= _declared_ports(pod.spec)
        for pod in live
    )


def _declared_ports(spec: schema.PodSpec) -> set[tuple[str, str, int]]:
    ports = (port for _, container in spec.lasting_containers for port in container.ports)
    return {(port.name, port.protocol or "TCP", port.container_port) for port in ports}


def _selected_workloads(
    inventory: Inventory, workloads: dict[Identity, schema.Workload]
) -> dict[Key, list[Identity]]:
    templates = LabelIndex(
        (workload.metadata.namespace, workload.spec.template.metadata.labels, identity)
        for identity, workload in workloads.items()
        if workload.spec.template
    )
    return {
        key: templates.select(service.metadata.namespace, service.spec.selector)
        for key, service in inventory.services.items()
    }


def _outdated_services(
    inventory: Inventory, selected: dict[Key, list[Identity]], replaced: list[schema.Pod]
) -> set[Key]:
    old_pods = LabelIndex((pod.metadata.namespace, pod.metadata.labels, pod) for pod in replaced)
    with_new_pods = {
        key
        for key, service in inventory.services.items()
        if any(not inventory.workloads[each].was_applied for each in selected[key])
        or old_pods.select(service.metadata.namespace, service.spec.selector)
    }
    return with_new_pods - _services_with_unknown_pods(inventory)


def _services_with_unknown_pods(inventory: Inventory) -> set[Key]:
    """Their slices say more than could be worked out again."""
    return {
        each.service_key
        for each in inventory.slices.values()
        if not each.was_applied
        or any(
            not (pod := endpoint.target_ref) or f"{pod.namespace}/{pod.name}" not in inventory.pods
            for endpoint in each.endpoints
        )
    }


def drop_slices_of_rewritten_services(inventory: Inventory) -> None:
    """Call it once the pods behind those slices have been inferred."""
    rewritten = {
        key
        for key, old in inventory.replaced_services.items()
        if _selection(old.spec) != _selection(inventory.services[key].spec)
    }
    _drop_slices(inventory, rewritten)


def _selection(spec: schema.ServiceSpec) -> object:
    """All that a Service's slices depend on."""
    return (
        spec.selector,
        {(port.name, port.protocol, port.target_port) for port in spec.ports},
        spec.publish_not_ready_addresses,
        spec.traffic_distribution,
        spec.ip_family_policy.endswith("DualStack"),
    )


def _drop_slices(inventory: Inventory, services: set[Key]) -> None:
    for key, each in list(inventory.slices.items()):
        is_derived = each.metadata.labels.get(MANAGED_BY_LABEL) == SLICE_CONTROLLER
        if is_derived and each.service_key in services:
            del inventory.slices[key]
