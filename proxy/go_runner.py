"""The image's `/go-runner`: runs a command, and copies its output to a file.

Upstream's image has a program of that name, and kops starts kube-proxy through it.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any, NoReturn

from proxy.config.values import parse_bool

_DEFAULTS = {"log-file": "", "also-stdout": False, "redirect-stderr": True}
_LAST_WORDS_SECONDS = 2


def main() -> NoReturn:
    try:
        flags, command = _parse(sys.argv[1:])
        _run(command, flags["log-file"], flags["also-stdout"], flags["redirect-stderr"])
    except (ValueError, OSError) as error:
        sys.exit(f"go-runner: {error}")


def _parse(words: list[str]) -> tuple[dict[str, Any], list[str]]:
    """As Go's `flag` does: one dash or two, and flags end at the first other word."""
    flags = dict(_DEFAULTS)
    while words and words[0].startswith("-") and (word := words.pop(0)) != "--":
        name, equals, text = word.lstrip("-").partition("=")
        if name not in flags:
            raise ValueError(f"unknown flag {word!r}; the flags are --{', --'.join(flags)}")
        if name == "log-file":
            flags[name] = text if equals or not words else words.pop(0)
        else:
            flags[name] = parse_bool(text) if equals else True
    if not words:
        raise ValueError("no command to run")
    return flags, words


def _run(command: list[str], path: str, also_stdout: bool, redirect_stderr: bool) -> NoReturn:
    output = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644) if path else 1
    if path and also_stdout:
        _run_with_copies(command, [output, 1], redirect_stderr)
    for descriptor in (1, 2) if redirect_stderr else (1,):
        os.dup2(output, descriptor)
    os.execvp(command[0], command)


def _run_with_copies(command: list[str], outputs: list[int], redirect_stderr: bool) -> NoReturn:
    source, sink = os.pipe()
    child = subprocess.Popen(command, stdout=sink, stderr=sink if redirect_stderr else None)
    os.close(sink)
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGQUIT):
        signal.signal(number, lambda received, _: child.send_signal(received))
    # On another thread, so that a blocked output can't keep this process after its child.
    copier = threading.Thread(target=_copy, args=(source, outputs), daemon=True)
    copier.start()
    status = child.wait()
    copier.join(_LAST_WORDS_SECONDS)
    os._exit(status if status >= 0 else 128 - status)


def _copy(source: int, outputs: list[int]) -> None:
    while data := os.read(source, 1 << 16):
        for output in outputs:
            # A full disk must not silence the other output.
            with suppress(OSError):
                os.write(output, data)
