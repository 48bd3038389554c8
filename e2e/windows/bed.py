"""A Wine prefix that holds Windows' Python, this project and the stand-in DLLs."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from e2e import sandbox
from e2e.binaries import CACHE
from e2e.lab.namespace import Namespace
from e2e.lab.process import Process
from e2e.lab.waiting import scaled

PYTHON = r"C:\hpc\python\python.exe"

_HERE = Path(__file__).parent
_ROOT = _HERE.parent.parent
_COMPILER = "x86_64-w64-mingw32-gcc"
_HOME = CACHE / "windows"
_PAYLOAD = (
    _HOME / f"python-{hashlib.sha256((_ROOT / 'constraints.txt').read_bytes()).hexdigest()[:8]}"
)
# pip judges markers as on Linux, so what only Windows needs is named.
_FOR_TESTS = (".[simulator,test]", "colorama", "win_inet_pton")
_PACKAGES = ("proxy", "fakes", "simulator")
_ENVIRONMENT = {
    "WINEPREFIX": str(_HOME / "prefix"),
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "mscoree,mshtml=",
}
# Python dies at once under Wine unless its streams are pipes.
_PIPED = 'set -o pipefail; : | wine "$@" 2>&1 | cat'


def download() -> None:
    """What the image holds, and the test tools. Unlike the rest, it needs the network."""
    if missing := [tool for tool in ("wine", _COMPILER) if not shutil.which(tool)]:
        raise SystemExit(
            f"These tests need {' and '.join(missing)}: "
            "apt-get install wine wine64 gcc-mingw-w64-x86-64-win32"
        )
    if not (_PAYLOAD / "complete").exists():
        shutil.rmtree(_PAYLOAD, ignore_errors=True)
        command = [_ROOT / "deploy/windows/assemble.sh", _PAYLOAD, *_FOR_TESTS]
        environment = os.environ | {"PYTHON": sys.executable}
        subprocess.run(list(map(str, command)), cwd=_ROOT, env=environment, check=True)
        (_PAYLOAD / "complete").touch()


class Wine:
    """One at a time. Programs see only drive C:, since Linux's /proc would hide faults."""

    def __init__(self, host: Namespace) -> None:
        sandbox.require()
        self.drive = _HOME / "prefix/drive_c"
        self._host = host
        self._lock = (_HOME / "lock").open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        if not (self.drive / "complete").exists():
            self._make_prefix()
        self._install()
        # Kept alive, or each command would wait for Wine's services to start.
        self._tool("wineserver", "--persistent")
        self._tool("wine", "cmd", "/c", "exit")

    def run(self, *command: str, seconds: float = 240) -> tuple[int, str]:
        """The exit status and the output."""
        done = subprocess.run(
            self._command(command),
            env=os.environ | _ENVIRONMENT,
            capture_output=True,
            timeout=scaled(seconds),
        )
        return done.returncode, done.stdout.decode(errors="replace")

    def start(self, *command: str, env: dict[str, str] | None = None) -> Process:
        return Process("wine", self._host, self._command(command), _ENVIRONMENT | (env or {}))

    def write(self, path: str, text: str) -> None:
        target = self.drive / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)

    def close(self) -> None:
        self._tool("wineserver", "--kill")
        self._lock.close()

    def _command(self, command: tuple[str, ...]) -> list[str]:
        return ["env", f"--chdir={self.drive / 'work'}", "bash", "-c", _PIPED, "bash", *command]

    def _make_prefix(self) -> None:
        self._tool("wineboot", "--init")
        self._tool("wine", "winecfg", "-v", "win10")
        self._tool("wineserver", "--wait")
        (_HOME / "prefix/dosdevices/z:").unlink(missing_ok=True)
        (self.drive / "complete").touch()

    def _install(self) -> None:
        python, system = self.drive / "hpc/python", self.drive / "windows/system32"
        python.parent.mkdir(exist_ok=True)
        python.unlink(missing_ok=True)
        python.symlink_to(_PAYLOAD)
        site, work = _PAYLOAD / "Lib/site-packages", self.drive / "work"
        for name in _PACKAGES:
            _replace(_ROOT / name, site / name)
        for name in ("e2e", "examples", "tests"):
            _replace(_ROOT / name, work / name)
        shutil.copy(_ROOT / "pyproject.toml", work)
        shutil.copy(_HERE / "wine_gaps.py", site / "sitecustomize.py")
        built = system / "computenetwork.dll"
        flags = "-shared", "-Wall", "-Werror", "-o", str(built), str(_HERE / "stand_in.c")
        self._tool(_COMPILER, *flags, "-lole32", "-lws2_32")
        for twin in ("vmcompute.dll", "bcryptprimitives.dll"):
            shutil.copy(built, system / twin)

    def _tool(self, *command: str) -> None:
        # Not to a pipe, which Wine's services would hold open.
        with (_HOME / "log").open("w+") as log:
            if subprocess.call(command, env=os.environ | _ENVIRONMENT, stdout=log, stderr=log):
                raise RuntimeError(f"{command} failed:\n{(_HOME / 'log').read_text()}")


def _replace(source: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
