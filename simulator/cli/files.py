"""Saves what a command made."""

import os
from pathlib import Path

from simulator.model.cluster import InputError


def write_whole(path: Path, text: str) -> None:
    """A failure leaves an earlier file as it was."""
    try:
        if path.exists() and not path.is_file():
            path.write_text(text, encoding="utf-8")
            return
        target = path.resolve()
        partial = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            partial.write_text(text, encoding="utf-8")
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: can't be written: {error.strerror}") from None
