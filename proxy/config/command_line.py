"""Reads a command line as Go's pflag does, which argparse can't be taught to."""

import difflib
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from proxy.config.errors import ConfigError
from proxy.config.flags import FLAG_DEFAULTS, FLAGS, Flag, flag_values
from proxy.config.schema import KubeProxyConfiguration, fields_of, updated
from proxy.config.values import Duration, format_duration

_SHORT = {"h": "help", "v": "v"}


def parse_command_line(argv: Sequence[str]) -> dict[str, Any]:
    """The value of each flag that was given, by its name with hyphens."""
    rest = iter(argv)
    written = []
    for argument in rest:
        if argument == "--":
            _refuse_positional(*rest)
        elif argument.startswith("-") and argument != "-":
            written.append(_read_flag(argument, rest))
        else:
            _refuse_positional(argument)
    return flag_values(written)


def _refuse_positional(*arguments: str) -> None:
    # Templates leave empty arguments behind, and upstream lets those pass.
    for argument in filter(None, arguments):
        raise ConfigError(
            f"unexpected argument {argument!r}: only flags are taken, and a switch's value is "
            "written --flag=false"
        )


def _read_flag(argument: str, rest: Iterator[str]) -> tuple[str, str]:
    spelled, equals, text = argument.partition("=")
    if spelled.startswith("--"):
        name = spelled[2:].replace("_", "-")
    elif argument[1] == "v" and argument[2:3].isdigit():
        return "v", argument[2:]
    else:
        name = _SHORT.get(spelled[1:], "")
    if name not in FLAGS:
        near = difflib.get_close_matches(spelled.lstrip("-"), FLAGS, n=1, cutoff=0.8)
        hint = f"did you mean --{near[0]}?" if near else "see --help"
        raise ConfigError(f"unknown flag {spelled!r}: {hint}")
    value = text if equals else FLAGS[name].kind.bare or next(rest, None)
    if value is None:
        raise ConfigError(f"--{name} needs a value")
    return name, value


def help_text() -> str:
    defaults = {
        path: format_duration(value) if kind is Duration else str(value)
        for path, kind, value in fields_of(updated(KubeProxyConfiguration(), FLAG_DEFAULTS))
        if value and value != "0"
    }
    entries = (_help_entry(FLAGS[name], defaults.get(FLAGS[name].field)) for name in sorted(FLAGS))
    return (
        "Programs this node so that Kubernetes Services work. It takes kube-proxy's flags and\n"
        "config file.\n\nUsage:\n  kube-proxy-py [flags]\n\nFlags:\n" + "".join(entries)
    )


def _help_entry(flag: Flag, default: str | None) -> str:
    short = "".join(f"-{letter}, " for letter, name in _SHORT.items() if name == flag.name)
    text = f"{flag.help} (default {default.replace('True', 'true')})" if default else flag.help
    lines = textwrap.wrap(text, width=88, break_on_hyphens=False)
    heading = f"  {short}--{flag.name} {flag.kind.label}".rstrip()
    return "\n        ".join([heading, *lines]) + "\n"
