"""A small application, as a developer writes it, to make mistakes in."""

import yaml

from simulator.inputs import build_cluster, parse


def manifest(api_version, kind, name, spec=None, **metadata):
    document = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}}
    return document | ({"spec": spec} if spec is not None else {})


def workload(name="web", labels=None, ports=(8080,), kind="Deployment", spec=None, **container):
    """A port is a number or a whole containerPort. `name` may have a namespace."""
    namespace, _, name = name.rpartition("/")
    labels = labels or {"app": name}
    ports = [port if isinstance(port, dict) else {"containerPort": port} for port in ports]
    pod = {
        "containers": [{"name": "main", "image": f"r.example/{name}:1", "ports": ports} | container]
    }
    is_job = kind == "Job"
    pod |= {"restartPolicy": "Never"} if is_job else {}
    whole = {"template": {"metadata": {"labels": labels}, "spec": pod}, **(spec or {})}
    whole |= {} if is_job else {"selector": {"matchLabels": labels}}
    return manifest("batch/v1" if is_job else "apps/v1", kind, name, whole, **_in(namespace))


def service(name="web", target=8080, **spec):
    namespace, _, name = name.rpartition("/")
    spec = {"selector": {"app": name}, "ports": [{"port": 80, "targetPort": target}], **spec}
    return manifest("v1", "Service", name, spec, **_in(namespace))


def ingress(*backends, **spec):
    """Each backend is a Service's name, and a port's number or name."""
    ports = [(name, {"name" if isinstance(p, str) else "number": p}) for name, p in backends]
    paths = [{"backend": {"service": {"name": name, "port": port}}} for name, port in ports]
    spec = {"rules": [{"http": {"paths": paths}}], **spec}
    return manifest("networking.k8s.io/v1", "Ingress", "door", spec)


def route(*references, kind="HTTPRoute"):
    spec = {"rules": [{"backendRefs": list(references)}]}
    return manifest("gateway.networking.k8s.io/v1", kind, "door", spec)


def annotated(document, annotations):
    return document | {"metadata": document["metadata"] | {"annotations": annotations}}


def text_of(*documents):
    return yaml.safe_dump_all(documents, sort_keys=False)


def cluster_of(files):
    """`files` has the documents of each file's name."""
    sources = [each for name, found in files.items() for each in parse(text_of(*found), name)]
    return build_cluster(sources, keep_going=True)


def _in(namespace):
    return {"namespace": namespace} if namespace else {}
