"""Folders with overlays, charts and unrelated files, read with the real kustomize and helm."""

import argparse
import os
import shutil
import sys
from pathlib import Path

import pytest

from simulator.cli import main, options
from simulator.inputs import load_cluster, parse
from simulator.inputs.repository import programs
from simulator.model.cluster import InputError

SERVICE = """\
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector:
    app: web
  ports:
    - name: http
      port: 80
      targetPort: 8080
"""
DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: c, image: x, ports: [{containerPort: 8080}]}]
"""
APP = f"{SERVICE}---\n{DEPLOYMENT}"
PATCH = """\
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  ports:
    - name: admin
      port: 81
      targetPort: 9090
"""
OVERLAYS = {
    "base/kustomization.yaml": "resources: [app.yaml]",
    "base/app.yaml": APP,
    "prod/kustomization.yaml": "{resources: [../base], namePrefix: p-, patches: [path: svc.yaml]}",
    "prod/svc.yaml": PATCH,
    "staging/kustomization.yml": "resources: [../base]",
}
CHART = {
    "shop/Chart.yaml": "{apiVersion: v2, name: shop, version: 1.0.0}",
    "shop/values.yaml": "port: 8080\nkind: Service\nmetadata: {}",
    "shop/templates/app.yaml": APP.replace("targetPort: 8080", "targetPort: {{ .Values.port }}"),
    "shop/templates/hook.yaml": SERVICE.replace(
        "name: web", "name: hook\n  annotations: {helm.sh/hook: pre-install}"
    ),
}


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs {program} on PATH")


@pytest.fixture
def write(tmp_path, monkeypatch):
    (tmp_path / "repo").mkdir()
    monkeypatch.chdir(tmp_path / "repo")

    def write_files(files):
        for name, text in files.items():
            (path := tmp_path / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    return write_files


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Leaves on PATH only the programs that it is given, as Python."""
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(folder))

    def install(name, code):
        (folder / name).write_text(f"#!{sys.executable}\nimport sys, time\n{code}")
        (folder / name).chmod(0o700)

    return install


def survey(*words):
    parser = argparse.ArgumentParser()
    options.add_shared_options(parser)
    found = options.survey(parser.parse_args(words if "-f" in words else ["-f", ".", *words]))
    return {each.name: each for each in found.clusters}, {
        each.path: ("FAILED " if each.is_failure else "") + each.reason
        for each in found.passed_over
    }


def ports(cluster):
    return {
        key: sorted(port.port for port in each.spec.ports) for key, each in cluster.services.items()
    }


@needs("kustomize")
def test_each_leaf_overlay_is_a_cluster(write):
    write(OVERLAYS | {"prod/old.yaml": PATCH, "prod/patches/unused.yaml": PATCH})
    clusters, passed_over = survey()
    assert {name: ports(each) for name, each in clusters.items()} == {
        "prod": {"default/p-web": [80, 81]},
        "staging": {"default/web": [80]},
    }
    assert passed_over.keys() == {"prod/old.yaml", "prod/patches/unused.yaml"}
    assert list(survey("-f", "prod/kustomization.yaml")[0]) == ["prod"]


@needs("kustomize")
def test_a_field_is_traced_to_the_layer_that_wrote_it(write):
    write(OVERLAYS)
    source = survey()[0]["prod"].sources["Service", "default/p-web"]
    places = {
        port["name"]: str(source.locate("spec", "ports", index, "targetPort"))
        for index, port in enumerate(source.get("spec", "ports"))
    }
    assert places == {"http": "base/app.yaml:11", "admin": "prod/svc.yaml:8"}
    assert str(source.locate("spec", "selector")) == "base/app.yaml:6"


@needs("helm")
def test_a_chart_is_rendered_without_its_hooks_and_traced(write):
    write(CHART | {"app.yaml": APP.replace("web", "api")})
    clusters, passed_over = survey("-n", "shop")
    assert {name: list(each.services) for name, each in clusters.items()} == {
        "": ["shop/api"],
        "shop": ["shop/web"],
    }
    source = clusters["shop"].sources["Service", "shop/web"]
    assert source.get("spec", "ports", 0, "targetPort") == 8080
    assert str(source.locate("spec", "ports", 0, "targetPort")) == "shop/templates/app.yaml:11"
    assert str(source.locate("spec", "selector", "app")) == "shop/templates/app.yaml:7"
    assert not passed_over


@needs("helm")
@needs("kustomize")
def test_a_failed_render_is_said_and_harms_no_other(write, capsys):
    write(OVERLAYS | CHART | {"prod/svc.yaml": PATCH.replace("web", "gone")})
    write({"shop/templates/bad.yaml": '{{ required "set a password" .Values.password }}'})
    clusters, passed_over = survey()
    assert {name: each.is_partial for name, each in clusters.items()} == {
        "prod": True,
        "staging": False,
    }
    assert "FAILED it was not rendered: kustomize failed" in passed_over["prod/kustomization.yaml"]
    assert "set a password" in passed_over["shop/Chart.yaml"]
    assert main(["verify", "-q", "-f", "."]) == 0
    assert "warning: shop/Chart.yaml: it was not rendered: helm" in capsys.readouterr().err


@needs("kustomize")
def test_no_plugin_is_run(write, tmp_path):
    function = "{config.kubernetes.io/function: 'exec: {path: ./plugin}'}"
    metadata = f"{{name: g, annotations: {function}}}"
    write(
        {
            "kustomization.yaml": "generators: [generator.yaml]\nresources: [app.yaml]",
            "generator.yaml": f"apiVersion: a.b/v1\nkind: G\nmetadata: {metadata}",
            "plugin": f"#!/bin/sh\ntouch {tmp_path}/ran",
            "app.yaml": APP,
        }
    )
    (tmp_path / "repo/plugin").chmod(0o700)
    assert "plugins disabled" in survey()[1]["kustomization.yaml"]
    assert not (tmp_path / "ran").exists()


TRANSFORMER = "{apiVersion: builtin, kind: PatchTransformer, path: 'https://a.invalid/p.yaml'}"


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        *(
            ({"base/kustomization.yaml": f"resources: [app.yaml, '{url}']"}, "have to be fetched")
            for url in ("https://a.invalid/a.yaml", "github.com/a/b?ref=c", "git@a.invalid:a/b")
        ),
        *(
            (
                {
                    "base/kustomization.yaml": f"resources: [app.yaml]\n{more}",
                    "base/t.yaml": TRANSFORMER,
                },
                why,
            )
            for more, why in (
                ("patches: [{path: 'https://a.invalid/p.yaml'}]", "have to be fetched"),
                ("configMapGenerator: [{files: ['a=https://a.invalid/a']}]", "have to be fetched"),
                ("transformers: [t.yaml]", "have to be fetched"),
                (f'transformers: ["{TRANSFORMER}"]', "have to be fetched"),
                ("helmCharts: [{name: a, repo: 'https://a.invalid'}]", "need a plugin"),
                ("bases: [../gone]", "no file and has no kustomization"),
                ("bases: [.]", "use each other"),
            )
        ),
    ],
)
def test_what_would_need_the_network_is_never_started(write, stand_in, files, reason):
    stand_in("kustomize", "sys.exit('it was started')")
    write(OVERLAYS | files)
    assert reason in survey()[1]["prod/kustomization.yaml"]


def test_without_the_programs_no_patch_or_template_is_an_object(write, stand_in):
    write(OVERLAYS | CHART)
    clusters, passed_over = survey()
    assert passed_over == {
        "prod/kustomization.yaml": (
            "FAILED it was not rendered: neither kustomize nor kubectl is on PATH"
        ),
        "shop/Chart.yaml": "FAILED it was not rendered: helm is not on PATH",
    }
    assert [ports(each) for each in clusters.values()] == [{"default/web": [80]}] * 2
    assert "Read without their patches and other changes: prod." in load_cluster(["."]).assumptions


def test_no_render_starts_nothing(write, stand_in, tmp_path):
    for name in ("kustomize", "helm"):
        stand_in(name, f"open('{tmp_path}/ran', 'w')")
    write(OVERLAYS | CHART)
    clusters, passed_over = survey("--no-render")
    assert set(passed_over.values()) == {"it was not rendered, as --no-render asks"}
    assert [each.is_partial for each in clusters.values()] == [True, False]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("time.sleep(60)", "kustomize took more than 0.5 seconds"),
        ("print('#' * (2 << 20))", "kustomize wrote more than the limit of 1 MiB"),
        ("print('a: [')", "not valid YAML"),
    ],
)
def test_a_render_has_limits(write, stand_in, monkeypatch, code, reason):
    if "sleep" in code:
        monkeypatch.setattr(programs, "MAX_RENDER_SECONDS", 0.5)
    monkeypatch.setattr(programs, "MAX_BYTES", 1 << 20)
    stand_in("kustomize", code)
    write(OVERLAYS)
    assert reason in survey()[1]["prod/kustomization.yaml"]


def test_a_helm_that_cannot_skip_schemas_is_only_run_if_none_is_remote(write, stand_in):
    refusal = "sys.exit('Error: unknown flag: --skip-schema-validation')"
    output = f"---\n# Source: shop/templates/app.yaml\n{APP}"
    stand_in("helm", f"if '--skip-schema-validation' in sys.argv: {refusal}\nprint({output!r})")
    write(CHART | {"app.yaml": APP})
    assert "shop" in survey()[0]
    write({"shop/values.schema.json": '{"$ref": "https://a.invalid/schema.json"}'})
    assert "unknown flag" in survey()[1]["shop/Chart.yaml"]


UNRELATED = {
    "tsconfig.json": '{\n  // "kind": of comment\n  "a": [1,],\n}',
    "seed.json": '{"kind": "a"}\n[1]\n"b"',
    "values.yaml": "service:\n  kind: ClusterIP\nport: 1\nport: 2\nport: {{ a }}",
    "drone.yml": "kind: pipeline\nsteps: []",
    "catalog.yaml": "kind: service\nname: web",
    "mixed.yaml": "- {kind: a}\n- text",
    "app.j2.yaml": "{% if a %}\n" + SERVICE,
    "quoted.yaml": SERVICE.replace("name: web", "name: '{{ name }}'"),
    "kind.yaml": "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4",
    "binary.json": "\0\1\2",
}


def test_an_unrelated_file_never_aborts_a_folder(write):
    write(UNRELATED | {"app.yaml": APP})
    os.mkfifo("pipe.yaml")
    Path("link.yaml").symlink_to("gone")
    assert list(load_cluster(["."]).services) == ["default/web"]
    assert survey()[1].keys() == {*UNRELATED, "pipe.yaml", "link.yaml"}


def test_a_broken_manifest_is_not_taken_for_an_unrelated_file(write):
    write({"app.yaml": APP, "bad.yaml": SERVICE.replace("    app", "\tapp")})
    with pytest.raises(InputError, match=r"bad\.yaml:7: .*a tab is used"):
        load_cluster(["."])
    cluster = survey()[0][""]
    assert [(each.code, each.place) for each in cluster.refused] == [
        ("unreadable", ("bad.yaml", 7))
    ]
    assert cluster.services


@pytest.mark.parametrize(
    "glob", ["old", "a/old/", "./a/old", "**/old/**", "a/**/old", "*.bak.yaml", "a/*/b.*"]
)
def test_exclude_takes_globs(write, glob):
    write({"app.yaml": APP, "a/old/b.bak.yaml": APP.replace("web", "old")})
    clusters, passed_over = survey("--exclude", glob)
    assert list(clusters[""].services) == ["default/web"]
    assert list(passed_over.values()) == ["it is excluded"]


def test_a_folder_whose_service_another_hides_is_judged_too(write):
    write({"envs/prod/app.yaml": APP.replace("port: 80", "port: 81"), "envs/staging/app.yaml": APP})
    assert {name: ports(each)["default/web"] for name, each in survey()[0].items()} == {
        "": [80],
        "envs/prod": [81],
    }


def test_an_export_lies_under_each_overlay(write):
    write({"../export.yaml": SERVICE.replace("name: web", "name: db\n  uid: u")})
    write(OVERLAYS | {"prod/kustomization.yaml": "resources: [../base]", "prod/svc.yaml": ""})
    clusters, _ = survey("-f", "../export.yaml", ".")
    assert [list(each.services) for each in clusters.values()] == [
        ["default/db", "default/web"]
    ] * 2


def test_the_schema_of_a_custom_resource_is_skipped_and_lines_stay_right():
    definition = "spec:\n  a: [\n# b\nkind: CustomResourceDefinition\nmetadata: {name: c}\n"
    first, second = parse(f"apiVersion: a.b/v1\n{definition}---\n{SERVICE}", "in.yaml")
    assert (first.get("spec"), first.line("metadata"), second.line("spec")) == (None, 6, 12)
