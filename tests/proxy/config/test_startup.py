import subprocess
import sys

from proxy import __version__
from proxy.config.flags import FLAGS
from tests.support.configs import options


def run(*argv):
    command = [sys.executable, "-m", "proxy", *argv]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_help_lists_every_flag_with_hyphens():
    done = run("-h")
    assert done.returncode == 0
    assert all(f"--{name}" in done.stdout for name in FLAGS)
    assert "(default 15m0s)" in done.stdout


def test_the_version_is_printed():
    assert run("--version").stdout == f"kube-proxy-py v{__version__}\n"


def test_a_written_configuration_reads_back_the_same(tmp_path):
    flags = ["--proxy-mode=nftables", "--vmodule=a=2", "--feature-gates=WatchList=false"]
    assert run(*flags, f"--write-config-to={tmp_path}/out").returncode == 0
    assert options(f"--config={tmp_path}/out").config == options(*flags).config


def test_each_fault_is_a_line_and_the_status_is_1(tmp_path):
    done = run("--proxy-mode=x", "--oom-score-adj=2000", f"--write-config-to={tmp_path}/out")
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) == 2
    assert not (tmp_path / "out").exists()
