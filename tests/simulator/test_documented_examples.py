"""The examples in the README and the manual are true."""

import re
import shlex
from pathlib import Path

import pytest

from simulator import assert_scenario, tour
from simulator.cli import main

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def _in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)


def pages_with(language):
    pages = (page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md"))
    return sorted(page for page in pages if blocks(page, language))


def test_the_guides_show_commands_with_their_output():
    guides = {"guides/check-manifests.md", "guides/debug-a-node.md", "guides/change-mode.md"}
    assert guides <= set(pages_with("console"))


@pytest.mark.parametrize("page", pages_with("console"))
def test_commands_print_what_the_page_shows(page, capsys):
    for session in blocks(page, "console"):
        command, _, shown = session.replace("\\\n", "").partition("\n")
        main(shlex.split(command)[2:])
        assert capsys.readouterr().out == shown


def test_the_readme_quotes_the_tour(capsys):
    [shown] = blocks("../README.md", "text")
    tour.main()
    printed = capsys.readouterr().out
    assert all(stop in printed for stop in shown.split("\n\n"))


def test_the_readmes_commands_work():
    lines = "".join(blocks("../README.md", "sh")).splitlines()
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("kube-proxy-sim ")]
    assert {words[0]: main(words) for words in commands} == {
        "trace": 0,
        "verify": 0,
        "diff": 1,
    }


def test_the_readme_quotes_check(capsys):
    command, _, shown = blocks("../README.md", "console")[0].partition("\n")
    assert main(shlex.split(command)[2:]) == 1
    assert capsys.readouterr().out.startswith(shown.removesuffix("...\n"))


def test_the_example_export_answers_to_its_first_name_too():
    assert main(["verify", "-q", "-f", "examples/dump.yaml"]) == 0


def test_the_scenario_passes(tmp_path):
    [text] = blocks("reference/scenarios.md", "yaml")
    (tmp_path / "example.yaml").write_text(text)

    assert_scenario(tmp_path / "example.yaml")


def test_the_python_test_passes():
    [code] = blocks("reference/python-api.md", "python")
    names = {}
    exec(code, names)

    names["test_the_shop"]()
