"""Asks the API server about one Service, where a watch that lags would do lasting harm."""

from proxy.cluster.client import ApiClient
from proxy.cluster.decoding import ReplyDecoder
from proxy.cluster.objects import Key
from proxy.cluster.resources import SERVICES
from proxy.net import Address, parse_address

_SILENCE_SECONDS = 10


def is_service_live(client: ApiClient, key: Key, cluster_ip: Address) -> bool:
    """Whether it has that address now, and is not being deleted. Raises OSError."""
    namespace, _, name = key.partition("/")
    # A list, since a proxy's role may not get. Without a version, it is never out of date.
    query = {**SERVICES.selectors, "fieldSelector": f"metadata.name={name}"}
    reply = client.get(f"/api/v1/namespaces/{namespace}/services", query, _SILENCE_SECONDS)
    return any(
        _is_address(text, cluster_ip)
        for service in ReplyDecoder(SERVICES).read_list([reply])[0]
        if not service.metadata.deletion_timestamp
        for text in service.spec.cluster_ips or [service.spec.cluster_ip]
    )


def _is_address(text: str, address: Address) -> bool:
    try:
        return parse_address(text) == address
    except ValueError:
        return False
