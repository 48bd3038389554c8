"""`python -m e2e.newer_nft` unpacks Debian 13's nft, so that tests can try a second version."""

import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from e2e.binaries import CACHE

_ROOT = CACHE / "newer-nft"
_PROGRAM = _ROOT / "nft"


def newer_nft() -> Path | None:
    return _PROGRAM if _PROGRAM.exists() else None


def _unpack() -> None:
    shutil.rmtree(_ROOT, ignore_errors=True)
    # Not straight into the cache, which apt's own user may be unable to reach.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        options = ["--quiet", "--variant=extract", "--include=nftables"]
        subprocess.run(["mmdebstrap", *options, "trixie", folder], check=True)
        shutil.copytree(Path(folder, "usr"), _ROOT / "usr", symlinks=True)
    # It needs its own C library, and so its own loader.
    loader = next(_ROOT.glob("usr/lib/*-linux-gnu/ld-linux-*.so.*"))
    command = [loader, "--library-path", loader.parent, _ROOT / "usr/sbin/nft"]
    _PROGRAM.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    _PROGRAM.chmod(0o755)


if __name__ == "__main__" and newer_nft() is None and shutil.which("mmdebstrap"):
    _unpack()
