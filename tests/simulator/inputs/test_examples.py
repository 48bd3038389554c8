import runpy
import shlex
from pathlib import Path

import pytest

from simulator.cli import main

ROOT = Path(__file__).parents[3]
COMMANDS = [
    line
    for line in (ROOT / "examples/README.md").read_text().splitlines()
    if line.startswith("kube-proxy-sim ")
]
# What each command's output shows, and its exit status.
RESULTS = [
    ("pod shop/cart-2", 0),
    ("externalTrafficPolicy is Local", 0),
    ("10.0.1.57:8080", 0),
    ("0 failures, 0 warnings", 0),
    ("NodePort: delivered -> dropped", 1),
]


@pytest.mark.parametrize(("command", "result"), list(zip(COMMANDS, RESULTS, strict=True)))
def test_the_documented_commands_work(command, result, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    shown, status = result
    assert main(shlex.split(command)[1:]) == status
    assert shown in capsys.readouterr().out


def test_the_example_tests_pass():
    names = runpy.run_path(str(ROOT / "examples/test_paths.py"))
    tests = [value for name, value in names.items() if name.startswith("test_")]
    assert tests
    for test in tests:
        test()
