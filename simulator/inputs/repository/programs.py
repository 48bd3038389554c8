"""Runs the user's kustomize, kubectl or helm, within limits of time and size."""

import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from proxy.safe_yaml import to_text
from simulator.inputs.limits import MAX_BYTES, MAX_RENDER_SECONDS

_LONGEST_COMPLAINT = 400
# No render has any business with a cluster or a Git server.
_ISOLATION = {"KUBECONFIG": os.devnull, "GIT_ALLOW_PROTOCOL": "none"}


class RenderError(Exception):
    """Why there is no output, in words for the user."""


def output_of(command: Sequence[str], environment: Mapping[str, str] = {}) -> str:
    program = Path(command[0]).stem
    try:
        with TemporaryFile() as output, TemporaryFile() as errors:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                env={**os.environ, **_ISOLATION, **environment},
            )
            if _wait(process, program, output, errors):
                raise RenderError(f"{program} failed: {_complaint(_text(errors))}")
            return _text(output)
    except OSError as error:
        raise RenderError(f"{program} could not be run: {error.strerror}") from None


def _wait(process: subprocess.Popen[bytes], program: str, *files: IO[bytes]) -> int:
    deadline = time.monotonic() + MAX_RENDER_SECONDS
    try:
        while True:
            status = process.poll()
            if sum(os.fstat(each.fileno()).st_size for each in files) > MAX_BYTES:
                raise RenderError(f"{program} wrote more than the limit of {MAX_BYTES >> 20} MiB")
            if status is not None:
                return status
            if time.monotonic() > deadline:
                raise RenderError(f"{program} took more than {MAX_RENDER_SECONDS} seconds")
            time.sleep(0.01)
    finally:
        process.kill()
        process.wait()


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return to_text(file.read(), "replace")


def _complaint(errors: str) -> str:
    """Warnings come first, and a long chain of causes has the real one last."""
    lines = errors.splitlines()
    start = next((n for n, line in enumerate(lines) if line.lower().startswith("error")), 0)
    told = " ".join(line for line in lines[start:] if not line.startswith("Use --debug"))
    told = " ".join(told.split()).removeprefix("Error: ").removeprefix("error: ")
    if len(told) > _LONGEST_COMPLAINT:
        return f"...{told[-_LONGEST_COMPLAINT:]}"
    return told or "it gave no reason"
