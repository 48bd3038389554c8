"""What a real cluster's objects carry besides the fields that steer packets."""

import json
import uuid
import zlib
from datetime import UTC, datetime

from simulator.model.cluster import Document

TEMPLATE_HASH = "7d9c6b5f48"
_TOKEN = {"mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": True}
_POD_CONDITIONS = (
    "PodReadyToStartContainers",
    "Initialized",
    "Ready",
    "ContainersReady",
    "PodScheduled",
)


def as_exported(document: Document) -> Document:
    """As `kubectl get` prints it, which is without managedFields."""
    metadata = document["metadata"]
    _FILLERS[document["kind"]](document)
    metadata["creationTimestamp"] = _time(metadata["name"])
    metadata["resourceVersion"] = str(zlib.crc32(metadata["name"].encode()))
    metadata["uid"] = _uid(metadata["name"])
    return document


def _uid(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, name))


def _time(name: str) -> str:
    """One for each object, so that a reader gains no more from repetition than it really would."""
    seconds = 1_735_689_600 + zlib.crc32(name.encode()) % 10_000_000
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _owned_by(api_version: str, kind: str, name: str) -> Document:
    owner = {"apiVersion": api_version, "kind": kind, "name": name, "uid": _uid(name)}
    owner_references = [owner | {"blockOwnerDeletion": True, "controller": True}]
    return {"generateName": f"{name}-", "ownerReferences": owner_references}


def _conditions(name: str, *types: str) -> list[Document]:
    usual = {"lastProbeTime": None, "lastTransitionTime": _time(name), "status": "True"}
    return [usual | {"type": each} for each in types]


def _fill_node(node: Document) -> None:
    resources = {"cpu": "16", "ephemeral-storage": "104845292Ki", "memory": "64Gi", "pods": "110"}
    node["status"] |= {
        "allocatable": resources,
        "capacity": dict(resources),
        "conditions": _conditions(node["metadata"]["name"], "Ready"),
        "images": [
            {"names": [f"registry.example/app-{number}:1.0"], "sizeBytes": 50_000_000 + number}
            for number in range(10)
        ],
        "nodeInfo": {"kubeletVersion": "v1.34.3", "machineID": _uid(node["metadata"]["name"])},
    }


def _fill_service(service: Document) -> None:
    applied = json.dumps(service, separators=(",", ":"), sort_keys=True) + "\n"
    service["metadata"]["annotations"] = {
        "kubectl.kubernetes.io/last-applied-configuration": applied
    }
    service["spec"] |= {
        "internalTrafficPolicy": "Cluster",
        "ipFamilies": ["IPv4"],
        "ipFamilyPolicy": "SingleStack",
        "sessionAffinity": "None",
    }
    service["status"] = {"loadBalancer": {}}


def _fill_slice(endpoint_slice: Document) -> None:
    metadata = endpoint_slice["metadata"]
    metadata |= _owned_by("v1", "Service", metadata["name"].rpartition("-")[0])
    metadata["annotations"] = {
        "endpoints.kubernetes.io/last-change-trigger-time": _time(metadata["name"])
    }
    for endpoint in endpoint_slice["endpoints"]:
        endpoint["targetRef"]["uid"] = _uid(endpoint["targetRef"]["name"])


def _fill_pod(pod: Document) -> None:
    metadata, spec, status = pod["metadata"], pod["spec"], pod["status"]
    metadata |= _owned_by("apps/v1", "ReplicaSet", metadata["name"].rpartition("-")[0])
    metadata["labels"]["pod-template-hash"] = TEMPLATE_HASH
    (container,) = spec["containers"]
    token = f"kube-api-access-{_uid(metadata['name'])[:5]}"
    container |= _container_settings(metadata["labels"]["app"], token)
    spec |= _pod_settings(token)
    status |= {
        "conditions": _conditions(metadata["name"], *_POD_CONDITIONS),
        "containerStatuses": [_container_status(container, metadata["name"])],
        "hostIPs": [{"ip": status["hostIP"]}],
        "podIPs": [{"ip": status["podIP"]}],
        "qosClass": "Burstable",
        "startTime": _time(metadata["name"]),
    }


def _container_settings(app: str, token: str) -> Document:
    return {
        "env": [
            {"name": "SERVICE_NAME", "value": app},
            {"name": "LOG_LEVEL", "value": "info"},
            {"name": "LOG_FORMAT", "value": "json"},
            {"name": "TRACE_COLLECTOR", "value": "collector.monitoring:4317"},
            {"name": "DATABASE_HOST", "value": "postgres.data"},
        ],
        "imagePullPolicy": "IfNotPresent",
        "readinessProbe": {
            "failureThreshold": 3,
            "httpGet": {"path": "/healthz", "port": "http", "scheme": "HTTP"},
            "periodSeconds": 10,
            "successThreshold": 1,
            "timeoutSeconds": 1,
        },
        "resources": {
            "limits": {"memory": "256Mi"},
            "requests": {"cpu": "100m", "memory": "128Mi"},
        },
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "volumeMounts": [_TOKEN | {"name": token}],
    }


def _pod_settings(token: str) -> Document:
    namespace = {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}
    sources = [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"items": [{"key": "ca.crt", "path": "ca.crt"}], "name": "kube-root-ca.crt"}},
        {"downwardAPI": {"items": [namespace | {"path": "namespace"}]}},
    ]
    toleration = {"effect": "NoExecute", "operator": "Exists", "tolerationSeconds": 300}
    return {
        "dnsPolicy": "ClusterFirst",
        "enableServiceLinks": True,
        "preemptionPolicy": "PreemptLowerPriority",
        "priority": 0,
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "securityContext": {},
        "serviceAccount": "default",
        "serviceAccountName": "default",
        "terminationGracePeriodSeconds": 30,
        "tolerations": [
            toleration | {"key": f"node.kubernetes.io/{each}"}
            for each in ("not-ready", "unreachable")
        ],
        "volumes": [{"name": token, "projected": {"defaultMode": 420, "sources": sources}}],
    }


def _container_status(container: Document, pod: str) -> Document:
    return {
        "containerID": f"containerd://{_uid(pod).replace('-', '') * 2}",
        "image": container["image"],
        "imageID": f"registry.example/app@sha256:{_uid(container['image']).replace('-', '') * 2}",
        "lastState": {},
        "name": container["name"],
        "ready": True,
        "restartCount": 0,
        "started": True,
        "state": {"running": {"startedAt": _time(pod)}},
    }


_FILLERS = {
    "Node": _fill_node,
    "Service": _fill_service,
    "EndpointSlice": _fill_slice,
    "Pod": _fill_pod,
}
