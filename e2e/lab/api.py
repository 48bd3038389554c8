"""An administrator's client for the API server, which takes whole documents."""

import http.client
import json
import ssl
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from e2e.lab.waiting import scaled
from simulator.model.cluster import Document

# Each kind's group and version, and its plural.
_RESOURCES = {
    "Event": ("/apis/events.k8s.io/v1", "events"),
    "EndpointSlice": ("/apis/discovery.k8s.io/v1", "endpointslices"),
    "IPAddress": ("/apis/networking.k8s.io/v1", "ipaddresses"),
    "Node": ("/api/v1", "nodes"),
    "ServiceCIDR": ("/apis/networking.k8s.io/v1", "servicecidrs"),
}
_CLUSTER_WIDE = {
    "Node",
    "Namespace",
    "IPAddress",
    "ServiceCIDR",
    "ClusterRole",
    "ClusterRoleBinding",
}
_GROUPS = {
    "/apis/apps/v1": ("Deployment", "DaemonSet", "StatefulSet"),
    "/apis/rbac.authorization.k8s.io/v1": ("ClusterRole", "ClusterRoleBinding"),
}
# The API server hangs up after 90 s.
_LONGEST_IDLE = 30
_SET_BY_SERVER = ("resourceVersion", "uid", "creationTimestamp", "managedFields")


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api:
    """Keys are "namespace/name", or a bare name. One thread may use it at a time."""

    def __init__(self, host: str, port: int, authority: Path, token: str) -> None:
        context = ssl.create_default_context(cafile=authority)
        self._connection = http.client.HTTPSConnection(
            host, port, context=context, timeout=scaled(120)
        )
        self._token = token
        self._last_used = time.monotonic()

    def request(self, method: str, path: str, body: object = None) -> Any:
        """The reply, decoded if it is JSON. A PATCH is a merge patch."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        if time.monotonic() - self._last_used > _LONGEST_IDLE:
            self.close()
        self._last_used = time.monotonic()
        try:
            self._connection.request(
                method, path, None if body is None else json.dumps(body), headers
            )
            reply = self._connection.getresponse()
            text = reply.read().decode()
        except BaseException:
            self.close()
            raise
        if reply.status >= 400:
            raise ApiError(reply.status, f"{method} {path}: {text}")
        return json.loads(text) if "json" in reply.getheader("Content-Type", "") else text

    def apply(self, *documents: Document) -> None:
        """Create or replace each object, and its status if the document has one."""
        for document in documents:
            metadata = {k: v for k, v in document["metadata"].items() if k not in _SET_BY_SERVER}
            document = {**document, "metadata": metadata}
            path = _path(document["kind"], key_of(document))
            try:
                self.request("PUT", path, document)
            except ApiError as error:
                if error.status != http.HTTPStatus.NOT_FOUND:
                    raise
                self.request("POST", path.rpartition("/")[0], document)
            if status := document.get("status"):
                self.request(
                    "PUT", f"{path}/status", self.request("GET", path) | {"status": status}
                )

    def get(self, kind: str, key: str) -> Any:
        return self.request("GET", _path(kind, key))

    def is_cached(self, kind: str, key: str) -> bool:
        try:
            return bool(self.request("GET", f"{_path(kind, key)}?resourceVersion=0"))
        except ApiError:
            return False

    def list(self, kind: str) -> Any:
        """The objects of every namespace."""
        return self.request("GET", "/".join(_resource(kind)))["items"]

    def patch(self, kind: str, key: str, patch: Document) -> None:
        self.request("PATCH", _path(kind, key) + ("/status" if "status" in patch else ""), patch)

    def delete(self, kind: str, key: str, options: Document | None = None) -> None:
        self.request("DELETE", _path(kind, key), options)

    def watch(self, kind: str) -> Iterator[tuple[str, Document]]:
        """Each object as "ADDED", and then each change, until the API server hangs up."""
        path = "/".join(_resource(kind)) + "?watch=true&resourceVersion=0&timeoutSeconds=86400"
        with closing(self._connection) as connection:
            connection.request("GET", path, headers={"Authorization": f"Bearer {self._token}"})
            connection.sock.settimeout(None)
            reply = connection.getresponse()
            if reply.status >= 400:
                raise ApiError(reply.status, f"GET {path}: {reply.read().decode()}")
            for event in map(json.loads, reply):
                if event["type"] == "ERROR":
                    raise ApiError(event["object"]["code"], f"GET {path}: {event}")
                yield event["type"], event["object"]

    def close(self) -> None:
        """Drop the connection. The next request makes another."""
        self._connection.close()


def key_of(document: Document, kind: str = "") -> str:
    """`kind` is for the items of a list, which don't carry their own."""
    metadata = document["metadata"]
    if document.get("kind", kind) in _CLUSTER_WIDE:
        return str(metadata["name"])
    return f"{metadata.get('namespace') or 'default'}/{metadata['name']}"


def _resource(kind: str) -> tuple[str, str]:
    group = next((group for group, kinds in _GROUPS.items() if kind in kinds), "/api/v1")
    return _RESOURCES.get(kind, (group, f"{kind.lower()}s"))


def _path(kind: str, key: str) -> str:
    group, plural = _resource(kind)
    namespace, _, name = key.rpartition("/")
    return f"{group}{f'/namespaces/{namespace}' if namespace else ''}/{plural}/{name}"
