"""`python -m e2e.packaging`: a wheel and a git URL each give working commands, far from here.

The git install is of the last commit. Both take their dependencies from the package index.
"""

import os
import subprocess
import sys
import tempfile
import venv
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from proxy import __version__

_ROOT = Path(__file__).parent.parent
_PACKAGES = ("proxy", "fakes", "simulator")
_PIP = (sys.executable, "-m", "pip", "--quiet")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        checks = [pool.submit(check, Path(scratch)) for check in (_check_wheel, _check_git_url)]
        for check in checks:
            print(check.result())


def _check_wheel(scratch: Path) -> str:
    _run(scratch, *_PIP, "wheel", "--no-deps", "--wheel-dir", scratch, _ROOT)
    [wheel] = scratch.glob("*.whl")
    _check_contents(wheel)
    return f"{wheel.name}: {_check(wheel.as_uri(), scratch / 'from-wheel')}"


def _check_contents(wheel: Path) -> None:
    """`verify` reads only some of the data files."""
    tracked = _run(_ROOT, "git", "ls-files", *_PACKAGES).splitlines()
    with zipfile.ZipFile(wheel) as archive:
        packed = set(archive.namelist())
    if missing := [name for name in tracked if name not in packed and (_ROOT / name).exists()]:
        raise SystemExit(f"{wheel.name} lacks {', '.join(missing)}")


def _check_git_url(scratch: Path) -> str:
    # Older versions of pip refuse a git URL that names no host.
    url = _ROOT.as_uri().replace("file://", "git+file://localhost", 1)
    return f"git URL: {_check(url, scratch / 'from-git')}"


def _check(url: str, folder: Path) -> str:
    venv.create(folder, symlinks=True)
    install = ("install", "--no-compile", "--constraint", _ROOT / "constraints.txt")
    python = folder / "bin/python"
    _run(folder, *_PIP, "--python", python, *install, f"kube-proxy-py[simulator] @ {url}")
    version = _run(folder, folder / "bin/kube-proxy-py", "--version")
    if __version__ not in version:
        raise SystemExit(f"from {url}, --version printed {version!r} and not {__version__}")
    summary = _run(folder, folder / "bin/kube-proxy-sim", "verify").splitlines()[-1]
    return f"{version}; {summary}"


def _run(folder: Path, *command: str | Path) -> str:
    # With PYTHONPATH, the checkout could stand in for a file that the package lacks.
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


if __name__ == "__main__":
    main()
