import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from markdown_it import MarkdownIt

from simulator.check.codes import CODES
from simulator.check.finding import Finding, Severity
from simulator.check.outputs import FORMATS
from simulator.check.report import Report
from simulator.cli import check as command
from simulator.cli import main
from tests.support.applications import annotated, manifest, service, text_of, workload

ROOT = Path(__file__).parents[3]
BROKEN = service(target=81)
HOSTILE = "x`` <img src=x> [a](b) @all {0}\n::error::\x1b[2J\x00"


@pytest.fixture(autouse=True)
def _in_a_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("apps/web.yaml", workload(), BROKEN, manifest("v1", "Secret", "key"))


@pytest.fixture
def check(capsys):
    def run(*arguments):
        status = main(["check", *arguments])
        out, err = capsys.readouterr()
        return status, out or err

    return run


def write(name, *documents):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text_of(*documents))


def test_json_points_at_the_line_and_tells_what_was_not_judged(check):
    status, out = check("-f", ".", "-o", "json")

    report = json.loads(out)
    [finding] = report["findings"]
    file, line = finding["origin"].split(":")
    assert (status, finding["code"], finding["severity"]) == (1, "target-port", "error")
    assert (finding["object"], file) == ("Service default/web", "apps/web.yaml")
    assert Path(file).read_text().splitlines()[int(line) - 1].strip() == "targetPort: 81"
    assert report["notJudged"]["kinds"] == {"Secret": 1}


@pytest.mark.parametrize(
    ("options", "status"),
    [((), 0), (("--fail-on=warning",), 1), (("--fail-on=note",), 1), (("--fail-on=never",), 0)],
)
def test_the_threshold_moves(check, options, status):
    write("apps/web.yaml", service("from-elsewhere"))

    assert check(".", *options)[0] == status
    junit = ElementTree.fromstring(check(".", "-o", "junit", *options)[1])
    assert junit.get("failures") == str(status)


@pytest.mark.parametrize(("codes", "status"), [("a,target-port", 0), ("*", 0), ("named-port", 1)])
def test_an_annotation_suppresses_in_check_and_verify(check, codes, status):
    write("apps/web.yaml", workload(), annotated(BROKEN, {"kube-proxy-sim/ignore": codes}))

    assert check(".")[0] == status
    assert main(["verify", "-f", ".", "--nodes=1", "--fail-on-warnings"]) == status


def test_a_misspelt_code_in_an_annotation_is_found(check):
    write(
        "apps/web.yaml", workload(), annotated(service(), {"kube-proxy-sim/ignore": "targetport"})
    )

    assert "did you mean 'target-port'?" in check(".")[1]


@pytest.mark.parametrize(
    ("rule", "status"),
    [
        ({"code": "target-port"}, 0),
        ({"code": ["named-port", "target-*"], "path": "./apps/"}, 0),
        ({"path": "**/apps/**/*.yaml"}, 0),
        ({"object": "Service default/*", "reason": "It listens there."}, 0),
        ({"code": "target-port", "path": "app"}, 1),
        ({"code": "named-port", "path": "apps"}, 1),
    ],
)
def test_the_config_file_suppresses_from_any_folder(check, rule, status, tmp_path, monkeypatch):
    write(".kube-proxy-sim.yaml", {"ignore": [rule]})

    assert check("apps")[0] == status
    monkeypatch.chdir("apps")
    found, out = check(str(tmp_path))
    assert (found, "1 suppressed" in out) == (status, not status)


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ({"ignore": [{"code": "targetport"}]}, "ignore[0].code: no finding has the code"),
        ({"ignore": [{"paths": "a"}]}, "did you mean 'path'?"),
        ({"ignore": [{"reason": "all"}]}, "give a code, a path or an object"),
        ({"ignore": ["target-port"]}, "must be a mapping"),
        ({"fail-on": "note"}, "did you mean 'failOn'?"),
        ({"failOn": "warnings"}, "failOn"),
    ],
)
def test_a_wrong_config_file_is_refused(check, config, complaint):
    write("other.yaml", config)

    status, message = check("apps", "--check-config", "other.yaml")

    assert (status, "other.yaml:" in message, complaint in message) == (2, True, True)


def hostile_report(count=1):
    fields = dict.fromkeys(("object", "message", "remedy", "file"), HOSTILE)
    finding = Finding(code="target-port", severity=Severity.ERROR, line=3, **fields)
    return Report(findings=[finding] * count, kinds_passed_over={HOSTILE: 1})


@pytest.mark.parametrize("name", FORMATS)
def test_no_output_passes_on_a_control_character_or_a_new_line(name):
    assert not re.search(r"[\x00\x1b]|^::", FORMATS[name](hostile_report()), re.MULTILINE)


def test_markdown_keeps_what_users_wrote_in_code_spans():
    html = MarkdownIt().render(FORMATS["markdown"](hostile_report()))

    assert html.count("@all") == 5
    assert not re.search("@all|img|href", re.sub("<code>.*?</code>", "", html))


def test_markdown_fits_in_a_comment():
    text = FORMATS["markdown"](hostile_report(1000))

    assert len(text) < 65536
    assert "more, which JSON output lists" in text


def test_sarif_has_a_rule_and_a_place_for_each_result():
    [run] = json.loads(FORMATS["sarif"](hostile_report()))["runs"]

    [result], [rule] = run["results"], run["tool"]["driver"]["rules"]
    place = result["locations"][0]["physicalLocation"]
    assert (result["ruleId"], result["level"]) == (rule["id"], "error")
    assert re.fullmatch(r"[\w%]+", place["artifactLocation"]["uri"])
    assert place["region"] == {"startLine": 3}
    assert r"\[a\](b) @all {{0}}" in result["message"]["text"]


def test_every_code_is_in_the_manual():
    page = (ROOT / "docs/reference/check.md").read_text()
    table = page[page.index("| Code |") :]

    assert dict(re.findall(r"^\| `([a-z-]+)` \| (.*) \|$", table, re.MULTILINE)) == CODES


@pytest.mark.parametrize("error", [MemoryError, KeyError])
def test_a_run_that_cannot_finish_does_not_seem_to_have_found_something(check, monkeypatch, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(command, "judge", fail)

    assert check(".")[0] == 2


def test_the_hook_checks_the_whole_repository():
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())

    assert main([*shlex.split(hook["entry"])[1:], *hook["args"]]) == 1


def test_the_actions_script_fails_and_leaves_its_reports(tmp_path):
    step = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]
    (tmp_path / "kube-proxy-sim").symlink_to(Path(sys.executable).parents[1])
    write("with space/$(x).yaml", workload("more"))
    environment = {
        "PATHS": "apps\nwith space/$(x).yaml\n",
        "FAIL_ON": "",
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_OUTPUT": "outputs",
        "GITHUB_STEP_SUMMARY": "summary",
    }

    ran = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", step["run"]], env=os.environ | environment
    )

    outputs = dict(line.split("=", 1) for line in Path("outputs").read_text().splitlines())
    assert ran.returncode == 1
    assert "Deployment (2)" in Path("summary").read_text() == Path(outputs["markdown"]).read_text()
    assert len(json.loads(Path(outputs["sarif"]).read_text())["runs"][0]["results"]) == 1


@pytest.mark.parametrize("command", [["check"], ["verify", "--fail-on-warnings"]])
def test_the_config_file_excludes(command):
    write("sound/api.yaml", workload("api"), service("api"))
    assert main([*command, "-f", "."]) == 1

    Path(".kube-proxy-sim.yaml").write_text("exclude: [apps]")
    assert main([*command, "-f", "."]) == 0


def test_it_names_the_ports_that_it_could_not_judge(check):
    write("apps/web.yaml", workload(ports=[]), BROKEN, workload("api"), service("api"))

    status, out = check(".")
    assert status == 0
    assert "Ports not judged, since their pods declare none: default/web:80.\n" in out


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("  annotations: {a: '{{ b }}'}\n" + "#\n" * 5 + "spec:\n  a: 1\n   b: 2", ["not-read"]),
        ("  {{- include 'labels' . }}\nspec: {}", []),
    ],
)
def test_braces_elsewhere_do_not_excuse_broken_yaml(check, text, codes):
    write("apps/web.yaml", workload(), service())
    Path("apps/x.yaml").write_text(f"apiVersion: v1\nkind: Service\nmetadata:\n  name: x\n{text}")

    findings = json.loads(check(".", "-o", "json")[1])["findings"]
    assert [each["code"] for each in findings] == codes


def overlay(name, *resources):
    write(f"{name}/kustomization.yaml", {"resources": list(resources)})


@pytest.mark.parametrize("options", [[], ["--no-render"]])
def test_broken_yaml_in_a_base_is_one_error(check, options):
    write("apps/web.yaml", workload(), service())
    overlay("base", "a.yaml")
    Path("base/a.yaml").write_text("kind: Service\nmetadata: {name: web\nspec: {}")
    for name in ("dev", "prod"):
        overlay(name, "../base")

    status, out = check(".", *options)
    assert (status, out.count("base/a.yaml:3: error")) == (1, 1)


def test_diff_says_in_its_answer_what_it_could_not_render(capsys):
    overlay("apps", "web.yaml")
    overlay("new", "../apps", "missing.yaml")

    for first, status in (("apps", 1), ("new", 0)):
        words = f"diff --fail-on=regression -o markdown -f {first} --then -f ./new".split()
        assert main(words) == status
        assert "Not fully compared: new/kustomization.yaml" in capsys.readouterr().out


def test_verify_names_the_files_that_a_kustomization_leaves_out(capsys):
    overlay("apps", "web.yaml")
    write("apps/api.yaml", service("api"))

    assert main(["verify", "-f", "apps"]) == 0
    assert "to read it: apps/api.yaml." in capsys.readouterr().err
