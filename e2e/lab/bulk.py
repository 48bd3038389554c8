"""Creates Services and EndpointSlices by the ten thousand, by writing straight into etcd.

The API server fills in defaults as it reads them, and serves and updates them like any others.
It doesn't validate them, so this is also the way to plant a malformed object.
"""

import base64
import http.client
import itertools
import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing

from e2e.lab.api import key_of
from e2e.lab.control_plane import ETCD_PORT, ControlPlane
from e2e.lab.waiting import scaled, wait_until
from simulator.cluster import Document

_FOLDERS = {"Service": "services/specs", "EndpointSlice": "endpointslices"}
_MOST_PUTS = 500
_MOST_BYTES = 1_000_000


def load(control_plane: ControlPlane, documents: Iterable[Document]) -> None:
    """Each Service must bring its own addresses and node ports. Undo it with `wipe`."""
    last_of_kind: dict[str, Document] = {}

    def records() -> Iterator[tuple[str, Document]]:
        for document in documents:
            last_of_kind[document["kind"]] = document
            yield from _records(document)

    etcd = http.client.HTTPConnection("127.0.0.1", ETCD_PORT, timeout=scaled(120))
    with control_plane.host.entered(), closing(etcd):
        for batch in _batches(itertools.starmap(_put, records())):
            etcd.request("POST", "/v3/kv/txn", f'{{"success":[{",".join(batch)}]}}')
            reply = etcd.getresponse()
            if (body := reply.read()) and reply.status != http.HTTPStatus.OK:
                raise RuntimeError(f"etcd refused a batch: {body.decode()}")
    for document in last_of_kind.values():
        _wait_until_cached(control_plane, document)


def _records(document: Document) -> Iterator[tuple[str, Document]]:
    namespace, name = key_of(document).split("/")
    document = {**document, "metadata": {**document["metadata"], "namespace": namespace}}
    # Without its IPAddress, the API server would spend minutes repairing each allocation.
    for address in document.get("spec", {}).get("clusterIPs", ()):
        owner = {"group": "", "resource": "services", "namespace": namespace, "name": name}
        labels = {
            "ipaddress.kubernetes.io/ip-family": "IPv6" if ":" in address else "IPv4",
            "ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io",
        }
        yield (
            f"ipaddresses/{address}",
            {
                "apiVersion": "networking.k8s.io/v1",
                "kind": "IPAddress",
                "metadata": {"name": address, "labels": labels},
                "spec": {"parentRef": owner},
            },
        )
    yield f"{_FOLDERS[document['kind']]}/{namespace}/{name}", document


def _put(path: str, document: Document) -> str:
    stamp = {"uid": str(uuid.uuid4()), "creationTimestamp": "2025-01-01T00:00:00Z"}
    value = json.dumps({**document, "metadata": stamp | document["metadata"]})
    key, value = (base64.b64encode(text.encode()).decode() for text in (f"/registry/{path}", value))
    return f'{{"requestPut":{{"key":"{key}","value":"{value}"}}}}'


def _batches(puts: Iterable[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for put in puts:
        if batch and (len(batch) == _MOST_PUTS or size + len(put) > _MOST_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(put)
        size += len(put)
    if batch:
        yield batch


def _wait_until_cached(control_plane: ControlPlane, document: Document) -> None:
    # Proxies list from the API server's cache, which trails etcd.
    kind, key = document["kind"], key_of(document)
    wait_until(lambda: control_plane.api.is_cached(kind, key), f"{kind} {key} to be served", 300)
