import subprocess
import sys

import pytest

RUNNER = [sys.executable, "-c", "from proxy.go_runner import main; main()"]
CHILD = ["sh", "-c", "echo out; echo err >&2; exit 3"]


@pytest.mark.parametrize(
    ("flags", "in_file", "stdout", "stderr"),
    [
        ("--log-file=log --also-stdout", "out err", "out err", ""),
        ("-log-file log -also-stdout=true --redirect-stderr=false --", "out", "out", "err"),
        ("--log-file=log --also-stdout=false", "out err", "", ""),
        ("", "", "out err", ""),
    ],
)
def test_where_the_output_goes(flags, in_file, stdout, stderr, tmp_path):
    (tmp_path / "log").write_text("earlier\n")
    command = [*RUNNER, *flags.split(), *CHILD]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert (tmp_path / "log").read_text().split() == ["earlier", *in_file.split()]
    assert (done.stdout.split(), done.stderr.split()) == (stdout.split(), stderr.split())
    assert done.returncode == 3


@pytest.mark.parametrize(
    ("words", "cause"),
    [([], "no command"), (["--x", "true"], "unknown flag"), (["--log-file=/", "true"], "'/'")],
)
def test_a_mistake_is_one_line(words, cause):
    done = subprocess.run([*RUNNER, *words], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n"), cause in done.stderr) == (1, 1, True)
