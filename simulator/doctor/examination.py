"""One round: look at the node and, if what is found could be a passing state, look again."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from proxy.cluster.node_facts import NodeFacts
from proxy.cluster.objects import Changes, Node
from proxy.config.options import load_options
from proxy.kernel.links.api import IPVS_DEVICE
from proxy.net import Family
from proxy.settings import Settings
from simulator.check.finding import Severity
from simulator.doctor import account, takeover
from simulator.doctor.comparison import DIFFERENCES, faults_of, leftovers
from simulator.doctor.diagnosis import Diagnosis
from simulator.doctor.extras import faults_of_annotations
from simulator.doctor.faults import Cause, Fault, lasting
from simulator.doctor.look import Look
from simulator.doctor.machine import Machine, Reading
from simulator.doctor.mode_change import faults_of_change
from simulator.doctor.objects import ApiUnreachableError, Objects
from simulator.doctor.paths import faults_of_paths
from simulator.doctor.probing import Prediction, Prober, prediction_of
from simulator.doctor.running_proxy import OURS, UPSTREAM, RunningProxy
from simulator.doctor.settings import faults_of_settings, faults_without_objects
from simulator.doctor.upkeep import ebpf_stand_in, faults_of_proxy, with_one_cause
from simulator.doctor.visits import Visitor
from simulator.doctor.wanted import Spot, Wanted
from simulator.dumps.simulation import own_addresses
from simulator.inputs.wording import counted
from simulator.model.cluster import InputError

# What a healthy node shows for a moment, while a pod, a rule or the proxy is being replaced.
_PASSING = {
    *(cause.code for cause in DIFFERENCES),
    *("proxy-down", "proxy-unhealthy", "leftover-mode", "no-route", "bridge-hairpin"),
}
# The longest wait for a slow proxy, for one who is waiting for the answer and for a watcher.
_PATIENCE_SECONDS = {False: 8, True: 120}
# The proxy's watch may be so far ahead of ours.
_NEWS_SECONDS = 0.3


class Orders(Struct, frozen=True, kw_only=True):
    # The user's rule flags, parsed. They outrank what the proxy says.
    flags: Mapping[str, Any] = {}
    settle_seconds: float | None = None
    probes: int = 0
    tells_takeover: bool = False
    new_mode: str = ""
    plugin_folder: Path = Path("/etc/cni/net.d")
    is_watching: bool = False


def examine(objects: Objects, machine: Machine, orders: Orders) -> Diagnosis:
    try:
        node, everything = objects.open_journal()
        if node is None:
            raise InputError(
                f"the cluster has no Node {objects.node_name}; give its name as --node"
            )
        return _Round(objects, machine, orders, node).run(everything)
    except ApiUnreachableError as error:
        return _without_objects(objects.node_name, machine, str(error))
    finally:
        objects.close_journal()


def _without_objects(name: str, machine: Machine, reason: str) -> Diagnosis:
    proxy = machine.ask_proxy(())
    dump = machine.read(name, proxy).dump
    if proxy.silence:
        proxy = machine.ask_proxy(own_addresses(dump))
    what = f"the rules were not compared with the API's objects: {reason}"
    remedy = (
        "Check the credentials. If they name the API server by its ClusterIP, which needs working "
        "rules, give its own address as --master."
    )
    faults = [Fault(Cause("api-unreachable", what, remedy), Severity.WARNING)]
    has_ipv4 = any(len(each.address) == 4 and each.interface != "lo" for each in dump.addresses)
    faults += faults_without_objects(dump, [Family.IPV4 if has_ipv4 else Family.IPV6])
    faults += () if ebpf_stand_in(proxy, dump) else faults_of_proxy(proxy, dump)
    return Diagnosis(node=name, faults=faults, proxy=proxy)


class _Round:
    def __init__(self, objects: Objects, machine: Machine, orders: Orders, node: Node) -> None:
        self._objects, self._machine, self._orders, self._node = objects, machine, orders, node
        self._started = machine.now()
        self._ips = NodeFacts.of(node).ips
        self._proxy = machine.ask_proxy(self._ips)
        self._is_guessed = not self._proxy.flags and "config" not in orders.flags
        self._result = Diagnosis(node=node.key, proxy=self._proxy)

    def run(self, everything: Changes) -> Diagnosis:
        result, reading = self._result, self._machine.read(self._node.key, self._proxy)
        if interface := ebpf_stand_in(self._proxy, reading.dump):
            what = f"the node has no proxy, and {interface} suggests that eBPF serves its Services"
            cause = Cause("node-not-read", what, "doctor can't see eBPF, so nothing was judged.")
            return replace(result, faults=[Fault(cause, Severity.WARNING)])
        flags = {**(self._proxy.flags or reading.guessed_flags()), **self._orders.flags}
        held = (each.address for each in reading.dump.addresses if each.interface != IPVS_DEVICE)
        is_ours = {OURS: True, UPSTREAM: False}.get(self._proxy.implementation)
        wanted = Wanted(everything, NodeFacts.of(self._node, held), _settings(flags), is_ours)
        reading.require(wanted.settings.mode, self._is_guessed)
        result.mode = wanted.settings.mode
        result.judged = {
            "Service": len(everything.services),
            "EndpointSlice": len(everything.slices),
        }
        if is_ours is not False:
            result.faults += faults_of_annotations(wanted, self._objects.annotation_names())
        faults = self._first_look(reading, wanted, flags)
        is_rough = reading.is_rough
        del reading
        is_catching_up = False
        if any(is_rough or each.cause.code in _PASSING for each in faults):
            faults = lasting(faults, self._second_look(wanted, {f.spot for f in faults if f.spot}))
            waited = self._machine.now() - self._started
            is_catching_up = result.proxy.may_be_catching_up(self._proxy, waited)
            is_catching_up &= self._orders.settle_seconds is None
        result.faults += with_one_cause(faults, result.proxy, is_catching_up)
        return result

    def _first_look(
        self, reading: Reading, wanted: Wanted, flags: Mapping[str, Any]
    ) -> list[Fault]:
        """Besides the faults that it returns, it does all that needs no second look."""
        orders, result, look = self._orders, self._result, self._look(reading, wanted)
        tells_takeover = orders.tells_takeover and self._proxy.implementation != OURS
        visitor, faults, predictions = Visitor(look), [], []
        changes: list[Fault] = []
        for visit in visitor.visits(_sound(reading, wanted)):
            faults += (found := list(faults_of(look, visit)))
            if tells_takeover and not found:
                changes += takeover.changes_to(look, visit)
            if orders.probes and (prediction := prediction_of(visit)):
                predictions.append(prediction)
        result.remarks += account.remarks(
            look, self._proxy, "config" in orders.flags, visitor.is_thorough
        )
        result.faults += account.faults_of_reading(reading)
        if tells_takeover:
            changes += takeover.unheeded_annotations(look)
            result.faults += [*changes, *takeover.broken_references(look)]
            result.remarks.append(
                f"Under kube-proxy-py, {counted(len({e.spot for e in changes}), 'frontend')} would "
                "behave otherwise. Metrics, logs and the names of chains were not compared."
            )
        if orders.new_mode:
            self._check_change(look, flags)
        faults += self._faults_of_node(look, self._proxy, look.held_spots)
        if orders.probes:
            self._probe(look, predictions)
        return faults

    def _second_look(self, wanted: Wanted, suspects: Collection[Spot]) -> Iterator[Fault]:
        machine, wait = self._machine, self._orders.settle_seconds
        if wait is None:
            wait = min(self._proxy.usual_lag, _PATIENCE_SECONDS[self._orders.is_watching])
        machine.sleep(self._started + wait - machine.now())
        self._result.proxy, read_at = machine.ask_proxy(self._ips), machine.now()
        reading = machine.read(self._node.key, self._proxy)
        reading.require(wanted.settings.mode, self._is_guessed)
        machine.sleep(_NEWS_SECONDS)
        self._objects.await_signs_of_life(read_at if self._orders.is_watching else 0)
        look = self._look(reading, wanted)
        for visit in Visitor(look).visits(e for e in _sound(reading, wanted) if e in suspects):
            yield from faults_of(look, visit)
        yield from self._faults_of_node(look, self._result.proxy, look.held_spots & {*suspects})

    def _look(self, reading: Reading, wanted: Wanted) -> Look:
        self._catch_up(wanted)
        return Look(reading.dump, self._node, wanted, self._objects.other_node, self._is_guessed)

    def _catch_up(self, wanted: Wanted) -> None:
        for changes in self._objects.news():
            wanted.update(changes)

    def _faults_of_node(self, look: Look, proxy: RunningProxy, held: Iterable[Spot]) -> list[Fault]:
        return [
            *faults_of_proxy(proxy, look.dump),
            *faults_of_settings(look),
            *leftovers(look, held),
            *faults_of_paths(look),
        ]

    def _check_change(self, look: Look, flags: Mapping[str, Any]) -> None:
        mode, folder = self._orders.new_mode, self._orders.plugin_folder
        if mode == look.settings.mode:
            self._result.remarks.append(f"The node is in {mode} mode already.")
            return
        after = replace(_settings({**flags, "proxy-mode": mode}), mode=mode)
        self._result.faults += faults_of_change(
            look, after, self._proxy, self._machine.kernel, folder
        )
        unseen = (
            "" if folder.is_dir() else f" There is no {folder}, so no plugin's settings were read."
        )
        self._result.remarks.append(f"Tried {mode} mode's rules among the node's others.{unseen}")

    def _probe(self, look: Look, predictions: list[Prediction]) -> None:
        prober = Prober(look, self._machine.kernel.conntrack)
        prober.run(predictions, self._orders.probes)
        self._machine.sleep(_NEWS_SECONDS)
        self._catch_up(look.wanted)
        self._result.faults += prober.faults()
        made = counted(sum(map(len, prober.results.values())), "real connection")
        self._result.remarks.append(
            f"Made {made}, to {len(prober.results):,} of the {len(predictions):,} TCP frontends "
            "that the node's rules serve or reject. UDP and SCTP were not tried."
        )


def _sound(reading: Reading, wanted: Wanted) -> list[Spot]:
    """The frontends whose rules can't have been caught half written."""
    return [spot for spot, seen in wanted.versions.items() if not (reading.is_rough and seen[1:])]


def _settings(flags: Mapping[str, Any]) -> Settings:
    return load_options(flags, default_mode="iptables").settings
