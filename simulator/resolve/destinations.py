"""Splits a destination as an application is configured with it: `HOST:PORT`, or a URL."""

import re
from urllib.parse import urlsplit

from msgspec import Struct

from proxy.net import Transport
from simulator.model.cluster import InputError
from simulator.resolve.names import split_port

_USUAL_PORTS = {
    **dict.fromkeys(("http", "ws"), 80),
    **dict.fromkeys(("https", "wss"), 443),
    **dict.fromkeys(("postgres", "postgresql"), 5432),
    **dict.fromkeys(("mysql", "mariadb"), 3306),
    **dict.fromkeys(("redis", "rediss"), 6379),
    "amqp": 5672,
    "amqps": 5671,
    "mongodb": 27017,
    "nats": 4222,
}
_DNS_NAME = re.compile(r"([\w-]{1,63}\.){0,20}(?!\d+\.?$)[\w-]{1,63}\.?", re.ASCII)


class Destination(Struct, frozen=True):
    host: str
    # A number, a name, or empty.
    port: str
    # Only a URL has one.
    protocol: Transport | None = None

    @property
    def may_be_dns_name(self) -> bool:
        return bool(_DNS_NAME.fullmatch(self.host))


def parse_destination(text: str) -> Destination:
    text = text.strip()
    if "://" not in text:
        return Destination(*split_port(text))
    # No message quotes a URL, which may hold a password.
    try:
        url = urlsplit(text.removeprefix("jdbc:").replace("dns:///", "dns://", 1))
        host, port = url.hostname, url.port
    except ValueError:
        host = port = None
    if not host:
        raise InputError("the URL needs one host, and its port must be a number up to 65535")
    scheme = url.scheme.partition("+")[0]
    port = _USUAL_PORTS.get(scheme) if port is None else port
    protocol = Transport.__members__.get(scheme.upper(), Transport.TCP)
    return Destination(host, "" if port is None else str(port), protocol)
