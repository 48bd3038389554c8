"""Creates Services and EndpointSlices by the ten thousand, by writing straight into etcd.

The API server fills in defaults as it reads them, and serves and updates them like any others.
It doesn't validate them, so this is also the way to plant a malformed object.
"""

import base64
import http.client
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial

import msgspec

from e2e.lab.api import key_of
from e2e.lab.control_plane import ETCD_PORT, ControlPlane
from e2e.lab.waiting import scaled, wait_until
from simulator.model.cluster import Document

_FOLDERS = {
    "Service": "services/specs",
    "EndpointSlice": "endpointslices",
    "IPAddress": "ipaddresses",
}
_MOST_WHILE_RUNNING = 200
_MOST_PUTS = 500
_MOST_BYTES = 1_000_000
# The API server deletes an IPAddress that is a minute old and has no Service.
_FAR_AHEAD = "2200-01-01T00:00:00Z"


def load(control_plane: ControlPlane, documents: Iterable[Document]) -> None:
    """Each Service must bring its own addresses and node ports. `wipe` undoes a large load.

    The API server restarts for a large load's IPAddresses. Left running, it would see Services
    before them, and spend minutes repairing those. The rest come once it is up again, since it
    exits if its first check of the Services takes over a minute.
    """
    documents = list(documents)
    is_large = len(documents) > _MOST_WHILE_RUNNING
    if is_large:
        control_plane.stop()
    _store(control_plane, (address for each in documents for address in _ip_addresses(each)))
    if is_large:
        control_plane.start()
    _store(control_plane, documents)
    # Proxies list from the API server's cache, which trails etcd.
    for kind, key in {each["kind"]: key_of(each) for each in documents}.items():
        wait_until(partial(control_plane.api.is_cached, kind, key), f"{key} to be served", 300)


def _store(control_plane: ControlPlane, documents: Iterable[Document]) -> None:
    etcd = http.client.HTTPConnection("127.0.0.1", ETCD_PORT, timeout=scaled(120))
    with control_plane.host.entered(), closing(etcd):
        for batch in _batches(map(_put, documents)):
            etcd.request("POST", "/v3/kv/txn", f'{{"success":[{",".join(batch)}]}}')
            reply = etcd.getresponse()
            if (body := reply.read()) and reply.status != http.HTTPStatus.OK:
                raise RuntimeError(f"etcd refused a batch: {body.decode()}")


def _ip_addresses(document: Document) -> Iterator[Document]:
    namespace, name = key_of(document).split("/")
    owner = {"group": "", "resource": "services", "namespace": namespace, "name": name}
    for address in document.get("spec", {}).get("clusterIPs", ()):
        labels = {
            "ipaddress.kubernetes.io/ip-family": "IPv6" if ":" in address else "IPv4",
            "ipaddress.kubernetes.io/managed-by": "ipallocator.k8s.io",
        }
        yield {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "IPAddress",
            "metadata": {"name": address, "labels": labels, "creationTimestamp": _FAR_AHEAD},
            "spec": {"parentRef": owner},
        }


def _put(document: Document) -> str:
    key = key_of(document)
    metadata = {
        "namespace": key.rpartition("/")[0],
        "uid": str(uuid.uuid4()),
        "creationTimestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        **document["metadata"],
    }
    path = _encoded(f"/registry/{_FOLDERS[document['kind']]}/{key}".encode())
    value = _encoded(msgspec.json.encode({**document, "metadata": metadata}))
    return f'{{"requestPut":{{"key":"{path}","value":"{value}"}}}}'


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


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
