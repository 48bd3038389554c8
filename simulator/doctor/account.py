"""What a look covered and what it could not, so that its silence can be weighed."""

from collections.abc import Iterator

from proxy.net import Family
from simulator.check.finding import Severity
from simulator.doctor.faults import Cause, Fault
from simulator.doctor.look import Look
from simulator.doctor.machine import Reading, is_no_loss
from simulator.doctor.overlay import unseen_ways
from simulator.doctor.running_proxy import OURS, UPSTREAM, RunningProxy
from simulator.inputs.wording import counted, some_of

_MAKES = {OURS: OURS, UPSTREAM: "upstream's"}
# Without these, a firewall or a route may have been missed.
_VITAL_PARTS = ("nft ", "iptables", "ip6tables", "ip address", "sysctl")


def remarks(look: Look, proxy: RunningProxy, has_config: bool, is_thorough: bool) -> Iterator[str]:
    make = _MAKES.get(proxy.implementation, "of unknown make")
    source = "--config" if has_config else "its /configz"
    if look.are_settings_guessed:
        source = "its rules, so its other settings are guessed"
    yield f"The proxy is {make}, in {look.settings.mode} mode by {source}."
    if not (proxy.has_answered or proxy.silence or proxy.barred_at):
        yield "The proxy was not asked whether it is alive."
    yield (
        f"Walked {counted(len(look.wanted.versions), 'frontend')} through this node's rules. "
        "Other nodes, the network between them, pods and eBPF programs were not seen."
    )
    if not is_thorough:
        yield "At this size, only one client was walked to every endpoint of each pool."
    yield from _left_out(look)
    yield from unseen_ways(look)
    yield from look.walker.assumptions


def _left_out(look: Look) -> Iterator[str]:
    if changing := sum(len(each) > 1 for each in look.wanted.versions.values()):
        yield f"{counted(changing, 'frontend')} changed meanwhile, and might match any version."
    if disputed := sorted({*look.wanted.disputed.values()}):
        yield f"Skipped what is malformed, claimed twice or annotated, in {some_of(disputed)}."
    for family in Family:
        if family not in look.wanted.plans:
            yield f"The Node has no {family} address, so that family was not judged."
        elif family in look.families and not look.pod(family):
            yield f"No {family} pod was found here, so none of their connections was walked."


def faults_of_reading(reading: Reading) -> Iterator[Fault]:
    what = "part of the node's state could not be read, and may hide a fault"
    cause = Cause("node-not-read", what, "Install that program, or use the project's image.")
    for problem in reading.problems:
        if problem.startswith(_VITAL_PARTS) and not is_no_loss(problem):
            yield Fault(cause, Severity.WARNING, example=problem)
