"""Where made-up addresses and ports come from, and how one is chosen."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from hashlib import blake2b

from proxy.net import Address, Cidr, Family, format_address


def _by_family(*texts: str) -> dict[Family, tuple[Cidr, ...]]:
    cidrs = [Cidr.parse(text) for text in texts]
    return {family: tuple(each for each in cidrs if each.family is family) for family in Family}


# The first of each family is the default. The others serve when it is full or in other use.
SERVICE_RANGES = _by_family(
    "10.96.0.0/12", "172.30.0.0/16", "100.127.0.0/16", "fd00:10:96::/112", "fd96::/112"
)
POD_RANGES = _by_family(
    "10.244.0.0/16", "10.128.0.0/9", "100.64.0.0/11", "fd00:10:244::/48", "fd44::/48"
)
NODE_RANGES = _by_family("192.0.2.0/24", "198.19.0.0/16", "2001:db8:1::/64")
LOAD_BALANCER_RANGES = _by_family("198.51.100.0/24", "198.18.0.0/16", "2001:db8:2::/112")
NODE_PORTS = range(30000, 32768)
# Like the API server, leave the lowest to those who choose their own until the rest are gone.
NODE_PORT_BANDS = (NODE_PORTS[86:], NODE_PORTS[:86])


def stable_number(name: str) -> int:
    return int.from_bytes(blake2b(name.encode(errors="replace"), digest_size=8).digest())


def hosts(cidr: Cidr, skip: int) -> range:
    """A range's addresses as numbers, without the first `skip` and the last."""
    first = int.from_bytes(cidr.first)
    # Short IPv6 addresses are easier to read.
    size = cidr.size if cidr.family is Family.IPV4 else min(cidr.size, 1 << 16)
    return range(first + skip, first + size - 1)


def as_text(number: int, family: Family) -> str:
    return format_address(number.to_bytes(family.address_size))


def cover(cidrs: Iterable[Cidr]) -> Cidr:
    """The smallest range that holds all of `cidrs`, which are of one family."""
    ends = [end for cidr in cidrs for end in (cidr.first, cidr.last)]
    low, high = min(ends), max(ends)
    differing = (int.from_bytes(low) ^ int.from_bytes(high)).bit_length()
    return Cidr.around(low, 8 * len(low) - differing)


class AddressSet:
    """Addresses that can be counted by range."""

    def __init__(self, addresses: Iterable[Address]) -> None:
        distinct = set(addresses)
        self._sorted = {size: sorted(a for a in distinct if len(a) == size) for size in (4, 16)}

    def count_in(self, cidr: Cidr) -> int:
        addresses = self._sorted[len(cidr.first)]
        return bisect_right(addresses, cidr.last) - bisect_left(addresses, cidr.first)


class Pool:
    """Hands out numbers by the hash of a name, so that a name's number seldom depends on others."""

    def __init__(self, bands: Sequence[range], taken: Iterable[int] = ()) -> None:
        self._bands = bands
        # From each taken number to a later one to try. Shortened in use, so a search stays short.
        self._onward = {number: number + 1 for number in taken}

    def claim(self, number: int) -> bool:
        """Take one number, if it is free."""
        is_free = number not in self._onward
        self._onward.setdefault(number, number + 1)
        return is_free

    def allocate(self, name: str) -> int | None:
        for band in filter(None, self._bands):
            for start in (band[stable_number(name) % len(band)], band.start):
                if (number := self._first_free(start)) in band:
                    self.claim(number)
                    return number
        return None

    def _first_free(self, number: int) -> int:
        passed = []
        while number in self._onward:
            passed.append(number)
            number = self._onward[number]
        self._onward.update(dict.fromkeys(passed, number))
        return number
