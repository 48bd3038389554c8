"""The last release's daemon, out of this repository's history, to upgrade from and compare with."""

import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from e2e.binaries import CACHE

COMMIT = "873f48e"
_ROOT = Path(__file__).parent.parent
_SOURCE = CACHE / f"release-{COMMIT}"


def command() -> tuple[str, ...]:
    """What runs that daemon. Its flags go after."""
    start = f"import sys, runpy; sys.path.insert(0, {str(source())!r}); runpy.run_module('proxy')"
    return sys.executable, "-c", start


def source() -> Path:
    if not _SOURCE.exists():
        _unpack()
    return _SOURCE


def _unpack() -> None:
    git = ["git", "-c", "safe.directory=*", "-C", str(_ROOT)]
    archive = subprocess.run([*git, "archive", COMMIT, "proxy"], capture_output=True)
    if archive.returncode:
        raise RuntimeError(f"this test needs a clone whose history has commit {COMMIT}")
    CACHE.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=CACHE))
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    folder.chmod(0o755)
    with suppress(OSError):  # Another test run has just done the same.
        folder.rename(_SOURCE)
