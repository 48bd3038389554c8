"""Reads a running cluster, with list requests alone, keeping only the fields in the schema."""

import os
import sys
import time
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from proxy.cluster import lenient_json, resources
from proxy.cluster.client import ApiClient, ApiError, ListMetadata
from simulator.inputs import schema
from simulator.inputs.kinds import read_object
from simulator.inputs.wording import printable
from simulator.model.cluster import Document, InputError
from simulator.model.foreign_policies import FOREIGN_POLICIES
from simulator.model.sourced import Sourced

PAGE_SIZE = 500
_ATTEMPTS = 5
_LONGEST_PAUSE_SECONDS = 10


class _Collection(NamedTuple):
    kind: str
    path: str
    # What happens to the simulation if it can't be listed. Empty if nothing can do without it.
    without_it: str = ""
    # For a kind that the schema lacks.
    api_version: str = ""


_COLLECTIONS = (
    _Collection("Service", resources.SERVICES.path),
    _Collection("EndpointSlice", resources.SLICES.path),
    _Collection("ServiceCIDR", resources.SERVICE_CIDRS.path, "the range of ClusterIPs is unknown"),
    _Collection("Node", "/api/v1/nodes", "nodes are inferred from pods and endpoints"),
    _Collection("Pod", "/api/v1/pods", "pods are inferred from endpoints"),
    _Collection("Namespace", "/api/v1/namespaces", "their labels are unknown", "v1"),
    _Collection(
        "NetworkPolicy",
        "/apis/networking.k8s.io/v1/networkpolicies",
        "a connection that they drop will show as delivered",
        "networking.k8s.io/v1",
    ),
)


class _Page(msgspec.Struct):
    metadata: ListMetadata
    items: list[dict[str, Any]] | None


def read_live(kubeconfig: str = "", context: str = "") -> list[Sourced]:
    """With no `kubeconfig`, kubectl's is used. What can't be listed is said on standard error."""
    kubeconfig = kubeconfig or os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")
    origin = f"the cluster of {kubeconfig}" + (f", context {context}" if context else "")
    try:
        client = ApiClient.connect(kubeconfig, context=context)
    except OSError as error:
        raise InputError(printable(str(error))) from None
    return [
        Sourced(document, origin)
        for collection in (*_COLLECTIONS, *_foreign_policies(client))
        for document in _read_collection(client, collection, origin)
    ]


def _foreign_policies(client: ApiClient) -> Iterator[_Collection]:
    """The other kinds of policy that this cluster has. Only their objects' names are kept."""
    for group in _discover(client, "/apis", "groups"):
        kinds = set(FOREIGN_POLICIES.get(group["name"], ()))
        for version in (each["groupVersion"] for each in group["versions"] if kinds):
            for each in _discover(client, f"/apis/{version}", "resources"):
                if each["kind"] in kinds and "/" not in each["name"]:
                    kinds.remove(each["kind"])
                    path = f"/apis/{version}/{each['name']}"
                    yield _Collection(each["kind"], path, "no answer will mention them", version)


def _discover(client: ApiClient, path: str, field: str) -> list[Document]:
    try:
        return (
            msgspec.json.decode(b"".join(client.stream(path, {})), type=Document).get(field) or []
        )
    except (OSError, msgspec.DecodeError):
        # An extension that is down must not stop the rest, and a server that is down shows later.
        return []


def _read_collection(client: ApiClient, collection: _Collection, origin: str) -> list[Document]:
    try:
        items = _items(client, collection.path)
        return [_slim(collection, Sourced(item, origin)) for item in items]
    except (OSError, msgspec.DecodeError) as error:
        plural = f"{collection.kind.removesuffix('s')}s".replace("Policys", "Policies")
        problem = printable(f"{origin}: can't list {plural}: {error}")
        code = error.code if isinstance(error, ApiError) else None
        is_withheld = code in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)
        is_extension = collection.api_version.partition("/")[0] in FOREIGN_POLICIES
        if not (collection.without_it and is_withheld) and not is_extension:
            raise InputError(problem) from None
        print(f"warning: {problem}; {collection.without_it}", file=sys.stderr)
        return []


def _items(client: ApiClient, path: str) -> Iterator[dict[str, Any]]:
    query = {"limit": str(PAGE_SIZE)}
    while True:
        page = _read_page(client, path, query)
        yield from page.items or ()
        if page.metadata.next_page in ("", query.get("continue")):
            return
        query["continue"] = page.metadata.next_page


def _read_page(client: ApiClient, path: str, query: dict[str, str]) -> _Page:
    """A large cluster takes minutes to read, so one page's mishap must not lose the rest."""
    attempts_left = _ATTEMPTS
    while True:
        attempts_left -= 1
        try:
            reply = b"".join(client.stream(path, query))
            return lenient_json.decode(msgspec.json.Decoder(_Page), reply)
        except ApiError as error:
            if not attempts_left or not (error.next_page or error.retry_after):
                raise
            if error.next_page:
                query = query | {"continue": error.next_page}
            time.sleep(min(error.retry_after, _LONGEST_PAUSE_SECONDS))


def _slim(collection: _Collection, source: Sourced) -> Document:
    slim = read_object(collection.kind, source)
    slim.api_version = slim.api_version or collection.api_version
    # It changes all the time, and would make two snapshots of one state differ.
    slim.metadata.resource_version = ""
    if isinstance(slim, schema.Pod):
        slim.status.conditions = [each for each in slim.status.conditions if each.type == "Ready"]
    document: Document = msgspec.to_builtins(slim)
    if collection.api_version == "networking.k8s.io/v1":
        document["spec"] = source.get("spec")
    return document
