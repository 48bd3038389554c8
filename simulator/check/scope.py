"""What every family of findings works from."""

from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from pathlib import PurePath

import msgspec

from proxy.cluster.objects import EndpointSlice, Key
from proxy.settings import Settings
from simulator.check.backends import BackendRef, backends
from simulator.check.finding import Finding, Severity
from simulator.check.listening import Listening
from simulator.check.pod_sets import PodSet, PodSets
from simulator.check.suppliers import Suppliers
from simulator.inputs import schema
from simulator.inputs.selection import LabelIndex
from simulator.model.cluster import Cluster, Identity
from simulator.model.sourced import FieldPath, Place, Refusal
from simulator.model.systems import windows_nodes
from simulator.verify.oracle.catalog import Catalog, Frontend


class Scope:
    def __init__(
        self, cluster: Cluster, settings: Settings, services: Collection[Key] | None = None
    ) -> None:
        # With --without, the objects are judged as they were given, and then what is left of them.
        self.remainder = cluster if cluster.intact else None
        self.cluster = cluster = cluster.intact or cluster
        self.settings = settings
        # Those to judge.
        self.services: Collection[Key] = cluster.services if services is None else services
        self.is_whole = services is None
        self.pod_sets = PodSets(cluster)
        self.listening = Listening(cluster)
        self.suppliers = Suppliers(cluster)

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.cluster, self.settings.mode)

    @cached_property
    def windows_nodes(self) -> Collection[str]:
        return dict.fromkeys(windows_nodes(self.cluster, self.settings))

    @cached_property
    def frontends(self) -> dict[Key, list[Frontend]]:
        by_service = defaultdict(list)
        for frontend in self.catalog.frontends:
            by_service[frontend.offer.service.key].append(frontend)
        return by_service

    @cached_property
    def specs(self) -> dict[Key, schema.ServiceSpec]:
        """Every Service's, with its defaults."""
        documents = self.cluster.documents
        return {
            key: msgspec.convert(
                documents.get(("Service", key), {}).get("spec", {}), schema.ServiceSpec
            )
            for key in self.cluster.services
        }

    @cached_property
    def selected(self) -> dict[Key, list[PodSet]]:
        """What each Service that has a selector selects."""
        return {
            key: self.pod_sets.select(key.partition("/")[0], spec.selector)
            for key, spec in self.specs.items()
            if spec.selector and spec.type != "ExternalName"
        }

    @cached_property
    def selectors_of(self) -> dict[Identity, list[Key]]:
        """The Services that select each workload or lone pod."""
        services = defaultdict(list)
        for key, pod_sets in self.selected.items():
            for each in pod_sets:
                services[each.identity].append(key)
        return services

    @cached_property
    def slices(self) -> dict[Key, list[EndpointSlice]]:
        """By their Service."""
        by_service = defaultdict(list)
        for each in self.cluster.slices.values():
            by_service[each.service_key or ""].append(each)
        return by_service

    @cached_property
    def with_endpoints(self) -> set[Key]:
        """The Services that have an endpoint which is ready or serving, on whichever port."""
        return {
            key
            for key, slices in self.slices.items()
            for each in slices
            for endpoint in each.endpoints or ()
            if endpoint.conditions.ready is not False or endpoint.conditions.serving
        }

    @cached_property
    def backends(self) -> list[BackendRef]:
        return list(backends(self.cluster))

    @cached_property
    def read_through_endpoints(self) -> set[Key]:
        """The Services whose clients look up endpoints with their ports, and not a name in DNS."""
        monitors = self.cluster.of_kind("monitoring.coreos.com", "ServiceMonitor")
        selectors = [each.source.get("spec", "selector", "matchLabels") for each in monitors]
        return {each.service for each in self.backends} | {
            key
            for key in self.cluster.services
            if isinstance(labels := self.written(("Service", key), "metadata", "labels"), dict)
            and any(isinstance(each, dict) and each.items() <= labels.items() for each in selectors)
        }

    def selects_a_refused_object(self, key: Key) -> bool:
        """That has a finding of its own."""
        return bool(self._refused_objects.select("", self.specs[key].selector))

    @cached_property
    def _refused_objects(self) -> LabelIndex[Refusal]:
        """All under one namespace, since what is wrong may be their own."""
        return LabelIndex(
            ("", {name: value for name, value in labels.items() if isinstance(value, str)}, refusal)
            for refusal in self.cluster.refused
            if refusal.source.get("kind") != "Service"
            for path in ((), ("spec", "template"))
            if isinstance(labels := refusal.source.get(*path, "metadata", "labels"), dict)
        )

    def written(self, identity: Identity, *field: str | int) -> object:
        """What the input has there, before any default."""
        source = self.cluster.sources.get(identity)
        return source.get(*field) if source else None

    def is_live(self, identity: Identity) -> bool:
        """Whether it came out of an API server."""
        source = self.cluster.sources.get(identity)
        return source is not None and source.was_applied

    def certainty(self, *involved: Identity) -> Severity:
        """For a fault between objects: an error, unless they may never be applied together.

        Loose files that define one object in two ways are alternatives, such as examples, and
        not one cluster. Then only neighbours, with no rival in their folder, belong together.
        """
        files = {each.origin for each in map(self.cluster.sources.get, involved) if each}
        if not self._rivals or len(files) < 2:
            return Severity.ERROR
        folders = {PurePath(file).parent for file in files}
        has_rivals = any(
            PurePath(one).parent == PurePath(other).parent in folders for one, other in self._rivals
        )
        return Severity.WARNING if has_rivals or len(folders) > 1 else Severity.ERROR

    def certainty_of_port(self, key: Key, pods: PodSet, *also: PodSet) -> Severity:
        """No proxy serves a headless Service's ports, so those fail only some kinds of client."""
        if not pods.is_understood or self.specs[key].is_headless:
            return Severity.WARNING
        return self.certainty(("Service", key), *(each.identity for each in (pods, *also)))

    @cached_property
    def _rivals(self) -> set[tuple[str, str]]:
        return {
            (earlier.origin, later.origin)
            for earlier, later in self.cluster.replaced
            if earlier.origin != later.origin and not earlier.was_applied
        }

    def finding(
        self,
        code: str,
        severity: Severity,
        about: Identity,
        message: str,
        remedy: str = "",
        *,
        at: FieldPath = (),
        service: Key = "",
        port: str = "",
    ) -> Finding:
        """One that points at the field `at` of the object `about`."""
        kind, key = about
        source = self.cluster.sources.get(about)
        place = source.locate(*at) if source else Place(self.cluster.origins.get(about, ""))
        return Finding(
            code=code,
            severity=severity,
            object=f"{kind} {key}",
            message=message,
            remedy=remedy,
            file=place.file,
            line=place.line,
            service=key if kind == "Service" else service,
            port=port,
        )


def port_text(port: schema.ServicePort) -> str:
    return f"{port.port}/{port.protocol}"
