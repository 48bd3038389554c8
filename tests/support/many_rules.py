"""`python -m tests.support.many_rules FORMAT N` prints a large dump, for timing its readers.

FORMAT is nft, json, iptables or ipvs. It is upstream's own dump from the fixtures, with the lines
of the ClusterIP of `default/web` repeated for N more Services of five endpoints each.
"""

import json
import re
import sys
from base64 import b32encode
from hashlib import sha256
from ipaddress import ip_address

from tests.support.dumps import plain_dumps

CLUSTER_IP, ENDPOINT, LAST_ENDPOINT = "10.96.0.20", "10.244.1.12", "10.244.2.11"
_HASH = re.compile(r"(?<=service-)[A-Z2-7]{8}|(?<=SVC-)[A-Z2-7]{16}")
_ENDPOINT_HASH = re.compile(r"(?<=endpoint-)[A-Z2-7]{8}|(?<=SEP-)[A-Z2-7]{16}")
_SLOTS = range(5)


def renamed(text, number, slot=0):
    """Some of `web`'s text, as it would be for one endpoint of another Service."""

    def hashed(*parts):
        digest = b32encode(sha256(repr(parts).encode()).digest()[:10]).decode()
        return lambda found: digest[: len(found[0])]

    address = str(ip_address("10.244.3.0") + len(_SLOTS) * number + slot)
    text = _ENDPOINT_HASH.sub(hashed(number, slot), _HASH.sub(hashed(number), text))
    text = text.replace(ENDPOINT, address).replace(LAST_ENDPOINT, address)
    text = text.replace(CLUSTER_IP, str(ip_address("10.97.0.1") + number))
    return text.replace("default/web", f"default/web-{number}")


def for_each(text, count, slots=_SLOTS):
    return "".join(renamed(text, number, slot) for number in range(count) for slot in slots)


def repeat(text, pattern, count, slots=_SLOTS):
    """Put copies of the first match before it."""
    found = re.search(pattern, text)
    return text[: found.start()] + for_each(found[0], count, slots) + text[found.start() :]


def repeat_service(text, pattern, choices, fill, count):
    """As `repeat`, where `fill` writes a Service's choice of endpoint in place of `choices`."""
    found = re.search(pattern, text)
    before, after = re.split(choices, found[0])
    copies = (renamed(before, n) + fill(n) + renamed(after, n) for n in range(count))
    return text[: found.start()] + "".join(copies) + text[found.start() :]


def nft(text, count):
    target = re.search(rf"goto endpoint-\w+-default/web/tcp/__{ENDPOINT}/8080", text)[0]

    def fill(number):
        slots = (f"{slot} : {renamed(target, number, slot)}" for slot in _SLOTS)
        return f"mod {len(_SLOTS)} vmap {{ {', '.join(slots)} }}"

    text = repeat(text, rf"\tchain {target[5:]} (?s:.*?)\n\n", count)
    chain = r"\tchain service-\w+-default/web/tcp/ (?s:.*?)\n\n"
    text = repeat_service(text, chain, r"mod 2 vmap .*", fill, count)
    text = repeat(text, rf"{CLUSTER_IP},\n\s+", count, [0])
    return repeat(text, rf"{CLUSTER_IP} \. tcp .*,\n\s+", count, [0])


def as_json(text, count):
    target = re.search(rf"endpoint-\w+-default/web/tcp/__{ENDPOINT}/8080", text)[0]
    service = re.search(r"service-\w+-default/web/tcp/", text)[0]

    def fill(number):
        slots = [[slot, {"goto": {"target": renamed(target, number, slot)}}] for slot in _SLOTS]
        return f'"mod": {len(_SLOTS)}, "offset": 0}}}}, "data": {json.dumps({"set": slots})}'

    chain = r'\{{"chain": [^}}]*"{}"[^}}]*\}}\}}, '
    rules = r'(?:\{{"rule": [^[]*?"chain": "{}".*?(?=\{{"rule"))+'
    text = repeat(repeat(text, chain.format(target), count), rules.format(target), count)
    text = repeat(text, chain.format(service), count, [0])
    text = repeat_service(text, rules.format(service), r'"mod": 2.*\]\]\}', fill, count)
    text = repeat(text, rf'"{CLUSTER_IP}", ', count, [0])
    return repeat(text, rf'\[\{{"concat": \["{CLUSTER_IP}".*?\}}\}}\], ', count, [0])


def iptables(text, count):
    draw, chain = re.search(rf"-A .*web -> {ENDPOINT}.* -j (.*)\n", text).group(0, 1)

    def fill(number):
        shares = [f"{1 / (len(_SLOTS) - slot):.11f}" for slot in _SLOTS]
        rules = (renamed(draw, number, s).replace("0.50000000000", shares[s]) for s in _SLOTS)
        return "".join(rules).replace(f" -m statistic --mode random --probability {shares[-1]}", "")

    service = draw.split()[1]
    text = repeat(repeat(text, f":{chain} .*\n", count), f"(-A {chain} .*\n)+", count)
    text = repeat(text, f":{service} .*\n", count, [0])
    text = repeat_service(text, f"(-A {service} .*\n)+", r"(?:-A .* -> .*\n)+", fill, count)
    return repeat(text, f"-A KUBE-SERVICES -d {CLUSTER_IP}/.*\n", count, [0])


def ipvs(text, count):
    text = repeat(text, f"-A -t {CLUSTER_IP}:.*\n", count, [0])
    text = repeat(text, f"-a -t {CLUSTER_IP}:.*\n", count)
    text = repeat(text, f"add KUBE-LOOP-BACK {ENDPOINT},.*\n", count, [0])
    for name in ("KUBE-CLUSTER-IP", "KUBE-IPVS-IPS"):
        text = repeat(text, f"add {name} {CLUSTER_IP}.*\n", count, [0])
    return text


FORMATS = {"nft": nft, "json": as_json, "iptables": iptables, "ipvs": ipvs}

if __name__ == "__main__":
    form = sys.argv[1]
    sys.stdout.write(FORMATS[form](plain_dumps()[form], int(sys.argv[2])))
