"""Reads a scenario file, and resolves it whole, so that a mistake shows before anything runs."""

from collections.abc import Iterator
from pathlib import Path

from simulator.inputs import Sourced, read_file, read_sources
from simulator.model.cluster import Cluster, InputError
from simulator.policy.reading import require_valid_policies
from simulator.scenarios.checks import CheckMaker
from simulator.scenarios.format import (
    ALL_MODES,
    DEFAULT_MODES,
    File,
    Restart,
    Step,
    decode_file,
    decode_step,
)
from simulator.scenarios.places import at
from simulator.scenarios.script import Action, ProxyOptions, RestartProxies, Scenario, Update, Wait
from simulator.scenarios.world import World

_MOST_ACTIONS = 100_000


def builtin_scenarios() -> list[Path]:
    return sorted(Path(__file__).with_name("builtin").glob("*.yaml"))


def load_scenario(path: str | Path) -> Scenario:
    documents = read_file(path)
    if len(documents) != 1:
        raise InputError(f"{path}: a scenario file holds one document, not {len(documents)}")
    return scenario_from(documents[0])


def scenario_from(source: Sourced) -> Scenario:
    path = Path(source.origin)
    with at(source.origin):
        file = decode_file(source.value)
    with at(f"{source.origin}: files"):
        included = read_sources(
            [path.absolute().parent / name for name in file.files], is_sketch=True
        )
    world = World(file, source, included)
    with at(source.origin, unless_placed=True):
        steps = _Steps(file, source, world)
        options = _options(file, steps.first_cluster)
    return Scenario(
        name=path.stem,
        modes=tuple(file.modes or DEFAULT_MODES),
        cluster=steps.first_cluster,
        options=options,
        actions=steps.actions(),
        network_policy=file.network_policy,
    )


class _Steps:
    def __init__(self, file: File, source: Sourced, world: World) -> None:
        self._file = file
        self._source = source
        self._world = world
        self._checks = CheckMaker(file.families)
        self.first_cluster = self._settle()

    def actions(self) -> tuple[Action, ...]:
        actions: list[Action] = []
        for index, written in enumerate(self._file.steps):
            name = written.get("name") if isinstance(written, dict) else None
            title = f"step {index + 1}" + (f" ({name})" if name else "")
            with at(f"{self._source.origin}: {title}"):
                actions += self._actions(index, title, decode_step(written))
                if len(actions) > _MOST_ACTIONS:
                    raise InputError(f"more than the limit of {_MOST_ACTIONS:,} checks")
        return tuple(actions)

    def _actions(self, index: int, title: str, step: Step) -> Iterator[Action]:
        modes = tuple(step.modes or ALL_MODES)
        if step.send:
            yield from self._checks.checks(title, step, step.send, self._resolver)
        elif step.wait:
            yield Wait(step.wait, modes)
        elif isinstance(step.restart, Restart):
            with at("restart"):
                yield RestartProxies(_options(step.restart, self.first_cluster), modes)
        elif step.restart:
            yield RestartProxies(None, modes)
        else:
            yield Update(self._change(index, step))

    def _change(self, index: int, step: Step) -> Cluster:
        for name in step.delete or ():
            self._world.delete(name)
        if step.apply:
            self._world.apply(self._source.child("steps", index, "apply"))
        self._world.set_endpoints(step.endpoints or {})
        return self._settle()

    def _settle(self) -> Cluster:
        cluster, self._resolver = self._world.settle()
        if self._file.network_policy:
            require_valid_policies(cluster)
        return cluster


def _options(given: File | Restart, cluster: Cluster) -> ProxyOptions:
    # The one rule-shaping flag that no config file has a field for.
    overridden = [each for each in given.flags or () if each != "--service-metrics"]
    if overridden and given.config is not None:
        raise InputError("give `flags` or `config`, not both: a config file overrides flags")
    names = {flag.partition("=")[0].replace("_", "-") for flag in given.flags or ()}
    if "--proxy-mode" in names or "mode" in (given.config or {}):
        raise InputError("the proxy mode is chosen by whoever runs a scenario; `modes` limits it")
    if "--config" in names:
        raise InputError("flags: write the configuration under `config`, in place of --config")
    options = ProxyOptions(tuple(given.flags or ()), given.config, cluster.pod_cidrs)
    options.settings(DEFAULT_MODES[0])
    return options
