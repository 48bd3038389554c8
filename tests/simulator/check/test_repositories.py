"""What `check` concludes from a repository of several overlays, or of alternative files."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from simulator.cli import main
from tests.support.applications import ingress, manifest, service, text_of, workload

needs_kustomize = pytest.mark.skipif(not shutil.which("kustomize"), reason="needs kustomize")


@pytest.fixture(autouse=True)
def _in_a_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def check(capsys):
    def run(*options):
        main(["check", ".", "--output=json", *options])
        findings = json.loads(capsys.readouterr().out)["findings"]
        return [(each["severity"], each["code"], each["object"]) for each in findings]

    return run


def overlay(folder, *documents, **fields):
    Path(folder).mkdir()
    if documents:
        Path(folder, "app.yaml").write_text(text_of(*documents))
        fields["resources"] = [*fields.get("resources", ()), "app.yaml"]
    Path(folder, "kustomization.yaml").write_text(yaml.safe_dump(fields))


def test_stagings_service_does_not_hide_prods(check):
    overlay("prod", workload(), service(selector={"app": "wbe"}), namespace="prod")
    overlay("staging", workload(), service(), namespace="staging")

    assert check("--no-render") == [("error", "selector-matches-nothing", "Service prod/web")]


@needs_kustomize
@pytest.mark.parametrize("top", [{}, {"namespace": "c"}])
def test_namespaces_are_set_as_kustomize_sets_them(check, top):
    overlay("base", workload(), manifest("v1", "List", "") | {"items": [service(target=81)]})
    overlay("a", resources=["../base"], namespace="a")
    overlay("b", workload("x/api"), service("api", target=81), namespace="b")
    overlay("all", resources=["../a", "../b"], **top)
    unrendered = check("--no-render")
    with Path("all/kustomization.yaml").open("a") as file:
        file.write("commonAnnotations: {rendered: always}\n")

    assert len(unrendered) == 2
    assert check() == unrendered


@needs_kustomize
def test_a_mistake_that_a_patch_may_mend_is_no_error_without_the_patch(check):
    overlay("base", workload(), service(target=81))
    overlay("prod", resources=["../base"], patches=[{"patch": text_of(service())}])

    assert check() == []
    assert check("--no-render") == [("warning", "target-port", "Service default/web")]


def test_a_route_to_another_overlays_service_is_no_error(check):
    overlay("canary", workload("next"), service("next"), ingress(("next", 80), ("web", 80)))
    assert check() == [("error", "route-service", "Ingress default/door")]

    overlay("stable", workload(), service())
    assert check() == [("warning", "route-service", "Ingress default/door")]


def test_an_overlay_that_makes_nothing_is_named(capsys):
    overlay("app", workload(), service())
    overlay("empty", resources=[])

    assert main(["check", "."]) == 0
    assert "empty/kustomization.yaml (it makes no objects)" in capsys.readouterr().out


@pytest.mark.parametrize("later", ["b.yaml", "more/b.yaml"])
@pytest.mark.parametrize(
    ("broken", "sound", "expected"),
    [
        (service(target=81), service(), ("error", "target-port", "Service default/web")),
        (
            ingress(("web", 81)),
            ingress(("web", 80)),
            ("error", "route-port", "Ingress default/door"),
        ),
    ],
)
def test_a_file_that_a_later_one_overwrites_is_still_judged(check, later, broken, sound, expected):
    Path("more").mkdir()
    for name, last in (("a.yaml", broken), (later, sound)):
        others = [service()] if last["kind"] == "Ingress" else []
        Path(name).write_text(text_of(workload(), *others, last))

    assert check() == [expected]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (" port: 80", ("error", "invalid-object")),
        *((f" port: {mark}", ("warning", "not-read")) for mark in ("${PORT}", "@PORT@")),
    ],
)
def test_a_manifest_that_is_not_yaml_is_an_error_unless_it_awaits_values(check, line, expected):
    Path("a.yaml").write_text(text_of(workload(), service()))
    Path("b.yaml").write_text(f"{text_of(service('api'))}{line}\n")

    assert [each[:2] for each in check()] == [expected]
