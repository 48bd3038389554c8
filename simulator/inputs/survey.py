"""Tells apart the clusters of an input that may hold several."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple

from simulator.inputs.limits import MAX_ALTERNATIVES
from simulator.inputs.repository.parts import Contents, Part
from simulator.inputs.repository.parts import PassedOver as PassedOver
from simulator.model.cluster import Cluster
from simulator.model.sourced import Sourced

_Build = Callable[[list[Sourced]], Cluster]


class Survey(NamedTuple):
    clusters: list[Cluster]
    passed_over: list[PassedOver]


def survey_of(contents: Contents, live: Sequence[Sourced], build: _Build) -> Survey:
    """Each overlay and chart is a cluster, and so are the other files together.

    A live cluster, and an export that was named, lie under each of them.
    """
    exports = [each for each in contents.parts if each.is_named and _is_export(each)]
    ground = [*live, *_documents(exports)]
    rendered = [each for each in contents.parts if each.rendered_by]
    loose = [each for each in contents.parts if not each.rendered_by]
    additions = [each for each in loose if not any(each is export for export in exports)]
    clusters = []
    if len(rendered) == 1 and all(each.is_named for each in loose):
        return _completed(contents, [_labelled(build([*live, *contents.documents]), rendered[0])])
    if additions or not rendered:
        clusters.append(build([*live, *_documents(loose)]))
        clusters += _overwritten_folders(clusters[0], additions, lambda more: build(ground + more))
        hidden = _still_overwritten(clusters, additions)
        for part in hidden[:MAX_ALTERNATIVES]:
            clusters.append(build(ground + _documents([*_neighbours(part, additions), part])))
            clusters[-1].name = part.name
        for part in hidden[MAX_ALTERNATIVES:]:
            contents.pass_over(part.name, "a later file defines its objects again")
    clusters += [_labelled(build(ground + each.documents), each) for each in rendered]
    return _completed(contents, clusters)


def _completed(contents: Contents, clusters: list[Cluster]) -> Survey:
    if contents.refused:
        # They are loose files, which an overlay's findings should not be mixed with.
        if clusters[0].rendered_by:
            clusters.insert(0, Cluster())
        clusters[0].refused += contents.refused
    services = {
        key: each.origins.get(("Service", key), "") for each in clusters for key in each.services
    }
    for each in clusters:
        each.services_in_input = services
    return Survey(clusters, contents.passed_over)


def _labelled(cluster: Cluster, part: Part) -> Cluster:
    cluster.name, cluster.rendered_by = part.name, part.rendered_by
    cluster.is_partial = part.is_partial
    return cluster


def _documents(parts: Sequence[Part]) -> list[Sourced]:
    return [document for part in parts for document in part.documents]


def _is_export(part: Part) -> bool:
    first = part.documents[0] if part.documents else Sourced(None, "")
    return any(first.child(*way).was_applied for way in ((), ("items", 0), (0,)))


def _overwritten_folders(whole: Cluster, parts: list[Part], build: _Build) -> Iterator[Cluster]:
    """Where one folder's Service hides another's, as staging's would prod's, judge that too."""
    found = {each.name for each in parts if not each.is_named}
    folders = {
        _branch(earlier.origin, later.origin)
        for earlier, later in whole.replaced
        if {earlier.origin, later.origin} <= found and not earlier.was_applied
    }
    for folder in sorted(filter(None, folders)):
        inside = [each for each in parts if each.name.startswith(f"{folder}{os.sep}")]
        if len(inside) < len(parts):
            cluster = build(_documents(inside))
            cluster.name = str(folder)
            yield cluster


def _still_overwritten(clusters: list[Cluster], parts: list[Part]) -> list[Part]:
    """The files with a Service or a route, of which some object is in none of the clusters."""
    judged = {(each.origin, each.subject) for one in clusters for each in one.sources.values()}
    found = {each.name for each in parts if not each.is_named}
    files = {
        earlier.origin
        for earlier, later in clusters[0].replaced
        if later.origin in found
        and (earlier.origin, earlier.subject) not in judged
        and not earlier.was_applied
    }
    files &= found
    return [each for each in parts if each.name in files and _leads_to_pods(each)]


def _leads_to_pods(part: Part) -> bool:
    kinds = (str(each.get("kind")) for each in part.documents)
    return any(kind in ("Service", "Ingress") or kind.endswith("Route") for kind in kinds)


def _neighbours(part: Part, parts: list[Part]) -> list[Part]:
    """The other files of its folder."""
    folder = part.name.rpartition(os.sep)[0]
    others = (each for each in parts if each is not part)
    return [each for each in others if each.name.rpartition(os.sep)[0] == folder]


def _branch(file: str, other: str) -> PurePath | None:
    """The topmost folder that holds `file` and not `other`."""
    shared = set(PurePath(other).parents)
    return next((each for each in reversed(PurePath(file).parents) if each not in shared), None)
