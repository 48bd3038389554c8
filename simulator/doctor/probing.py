"""Makes a few real TCP connections from the node, and holds them against the walk's prediction."""

import errno
import os
import selectors
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from proxy.kernel.conntrack.api import Conntrack, Direction, Flow
from proxy.net import Transport, family_of, format_address, format_host_port, parse_address
from proxy.plan.model import Source
from simulator.check.finding import Severity
from simulator.doctor.faults import Cause, Fault
from simulator.doctor.look import Look
from simulator.doctor.visits import Visit
from simulator.doctor.walker import Socket
from simulator.doctor.wanted import Spot
from simulator.model.outcome import Verdict

MOST_PROBES = 500

# Time for a lost SYN to be sent again.
_TIMEOUT_SECONDS = 2
_REPEATS = 3
_CONNECTED, _REFUSED, _SILENT = "connected", "refused", "timed out"
_ENDINGS = {0: _CONNECTED, errno.ECONNREFUSED: _REFUSED, errno.EINPROGRESS: _SILENT}
_REMEDIES = {
    _REFUSED: "See that the pods listen on the Service's target port.",
    _SILENT: (
        "Look beyond this node's rules: at a NetworkPolicy, the network between the nodes, and the "
        "endpoint's node, where doctor can be run too."
    ),
}


class Prediction(NamedTuple):
    spot: Spot
    service: str
    to: Socket
    # Empty if the node's rules reject it.
    endpoints: frozenset[Socket]


class Result(NamedTuple):
    ending: str
    # Where conntrack says that it went.
    endpoint: Socket | None


def prediction_of(visit: Visit) -> Prediction | None:
    """Only for a connection that the rules keep within the cluster, whichever way it goes."""
    if visit.client.source is not Source.NODE or visit.spot.protocol is not Transport.TCP:
        return None
    if not visit.spot.port:
        return None  # Nothing need listen on any one port of a range.
    is_served = all(way.endpoint in visit.required and not way.ending for way in visit.ways)
    is_rejected = not visit.allowed and all(
        way.ending and way.ending.verdict is Verdict.REJECTED for way in visit.ways
    )
    if not visit.is_steady or not (is_served or is_rejected):
        return None
    return Prediction(visit.spot, visit.want.service.key, visit.to, visit.required)


class Prober:
    def __init__(self, look: Look, conntrack: Conntrack) -> None:
        self._look, self._conntrack = look, conntrack
        self.results: dict[Prediction, list[Result]] = defaultdict(list)

    def run(self, predictions: Sequence[Prediction], most: int) -> None:
        """Connections to spare go to the frontends that have a choice of endpoints."""
        repeats = [each for each in predictions if len(each.endpoints) > 1] * _REPEATS
        chosen = [*self._spread(predictions), *repeats][:most]
        tries = _connect([each.to for each in chosen])
        for prediction, (ending, sent) in zip(chosen, tries, strict=True):
            flow = self._conntrack.look_up(Flow(Transport.TCP, sent, sent))
            endpoint = flow.reply[:2] if flow and flow.reply[:2] != prediction.to else None
            self.results[prediction].append(Result(ending, endpoint))

    def faults(self) -> Iterator[Fault]:
        """Ask once the API's news has been read, since a frontend that changed proves nothing."""
        versions = self._look.wanted.versions
        steady = {p: results for p, results in self.results.items() if not versions[p.spot][1:]}
        tally = {
            (self._node_of(r.endpoint), r.ending, p.service) for p in steady for r in steady[p]
        }
        counts = Counter((node, ending) for node, ending, _ in tally)
        for prediction, results in steady.items():
            surprises = [each for each in results if _surprises(prediction, each)]
            for ending, endpoint in surprises:
                node = self._node_of(endpoint)
                answers = counts[node, _CONNECTED] + counts[node, _REFUSED]
                # One Service's silence may be a NetworkPolicy's doing, or a lost packet.
                is_cut_off = bool(node) and counts[node, _SILENT] > 1 and not answers
                severity = Severity.ERROR if is_cut_off else Severity.WARNING
                onwards = f" to {format_host_port(*endpoint)}" if endpoint else ""
                example = f"{prediction.spot}{onwards}{f' on {node}' if node else ''}"
                cause = _cause(prediction, ending)
                yield Fault(cause, severity, prediction.service, prediction.spot, example)

    def _node_of(self, endpoint: Socket | None) -> str:
        """Only of a pod on another node, since the way to that node itself is another."""
        node = self._look.placed.get(endpoint[0], ("", ""))[0] if endpoint else ""
        return node if endpoint and node and self._look.is_pod(endpoint[0], node) else ""

    def _spread(self, predictions: Sequence[Prediction]) -> list[Prediction]:
        """Those that lead to the same nodes take turns with the others."""
        groups: dict[object, int] = Counter()
        turns = {}
        for each in predictions:
            group = (
                each.spot.family,
                not each.spot.address,
                frozenset(map(self._node_of, each.endpoints)),
            )
            turns[each] = groups[group] // 2
            groups[group] += 1
        return sorted(predictions, key=turns.__getitem__)


def _surprises(prediction: Prediction, result: Result) -> bool:
    if not prediction.endpoints:
        # The kernel limits how often it sends a rejection, so silence proves nothing.
        return result.ending == _CONNECTED
    return result.ending != _CONNECTED or result.endpoint not in (None, *prediction.endpoints)


def _cause(prediction: Prediction, ending: str) -> Cause:
    if ending == _CONNECTED:
        expected = "lead elsewhere" if prediction.endpoints else "reject them"
        what = f"real connections from the node got through, though its rules {expected}"
        return Cause("probe-differs", what, "Look for an eBPF program that handles Services.")
    fate = f"were {ending}" if ending == _REFUSED else ending
    what = f"real connections from the node {fate}, though its rules deliver them"
    return Cause("probe-differs", what, _REMEDIES.get(ending, _REMEDIES[_SILENT]))


def _connect(targets: list[Socket]) -> list[tuple[str, Direction]]:
    """All at once. They send no data."""
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        codes, headers = [], []
        for number, (address, port) in enumerate(targets):
            client = stack.enter_context(socket.socket(family_of(address).socket_family))
            client.setblocking(False)
            codes.append(client.connect_ex((format_address(address), port)))
            source, source_port = client.getsockname()[:2]
            headers.append(Direction(parse_address(source), source_port, address, port))
            if codes[-1] == errno.EINPROGRESS:
                selector.register(client, selectors.EVENT_WRITE, (number, client))
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while selector.get_map() and (ready := selector.select(deadline - time.monotonic())):
            for number, client in (key.data for key, _ in ready):
                codes[number] = client.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
                selector.unregister(client)
    endings = (_ENDINGS.get(code) or f"failed ({os.strerror(code)})" for code in codes)
    return list(zip(endings, headers, strict=True))
