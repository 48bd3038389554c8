"""Runs docker, kind, kubectl and the like."""

import shlex
import subprocess
from pathlib import Path

from e2e.lab.waiting import scaled


class CommandError(Exception):
    pass


def run(*command: str | Path, given: str = "", seconds: float = 600) -> str:
    """What the command prints. If it fails, the error holds the end of all that it said."""
    line = shlex.join(map(str, command))
    try:
        done = subprocess.run(
            command, input=given, text=True, capture_output=True, timeout=scaled(seconds)
        )
    except FileNotFoundError:
        raise CommandError(f"`{command[0]}` is not on PATH") from None
    if done.returncode:
        said = f"{done.stdout[-3000:]}{done.stderr[-5000:]}"
        raise CommandError(f"`{line}` exited with {done.returncode}:\n{said}")
    return done.stdout
