"""The simulator, and the daemon's --help and --version, need nothing of Linux."""

import subprocess
import sys
from pathlib import Path

import pytest

from proxy.backends import modes_of

ROOT = Path(__file__).parent.parent


def run(module, *arguments):
    command = [sys.executable, ROOT / "tests/support/without_linux.py", module, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=120)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("flag", "status", "words"),
    [
        ("--help", 0, "--proxy-mode"),
        ("--version", 0, "kube-proxy-py v"),
        # This one imports the whole daemon.
        ("--cleanup", 1, 'err="kube-proxy-py runs only on Linux'),
    ],
)
def test_the_daemon_answers(flag, status, words):
    found, text = run("proxy.main", flag)
    assert (found, words in text) == (status, True), text


@pytest.mark.parametrize("mode", modes_of("linux"))
def test_the_simulator_verifies_a_cluster(mode):
    status, text = run(
        "simulator.cli", "verify", "-f", "examples/cluster.yaml", f"--proxy-mode={mode}"
    )
    assert status == 0, text
