"""The daemon's rule-shaping flags, for the simulator. Here the default mode is nftables."""

import argparse
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from proxy.config.command_line import parse_command_line
from proxy.config.flags import FLAGS, flag_values
from proxy.config.options import load_options
from proxy.settings import Settings

log = logging.getLogger(__name__)


def add_rule_flags(
    parser: argparse.ArgumentParser,
    title: str = "kube-proxy's settings (the default mode is nftables)",
) -> None:
    group = parser.add_argument_group(title)
    for flag in FLAGS.values():
        if not flag.shapes_rules:
            continue
        spellings = {flag.name.replace("-", "_"): argparse.SUPPRESS, flag.name: flag.help}
        for spelling, help_text in spellings.items():
            group.add_argument(
                f"--{spelling}",
                action=_Collect,
                dest=flag.name,
                default=argparse.SUPPRESS,
                nargs="?" if flag.kind.bare else None,
                const=flag.kind.bare,
                metavar=(flag.kind.label or "bool").upper(),
                help=help_text,
            )


class _Collect(argparse.Action):
    """Keeps the text, so that the daemon's own parsers judge it."""

    def __call__(
        self, parser: object, namespace: argparse.Namespace, text: Any, option: object = None
    ) -> None:
        namespace.rule_flags = [*getattr(namespace, "rule_flags", ()), (self.dest, text)]


def settings_from_arguments(namespace: argparse.Namespace) -> Settings:
    return load_settings(flag_values(getattr(namespace, "rule_flags", ())))


def settings_from_flags(flags: Sequence[str]) -> Settings:
    """Takes any of the daemon's flags, so that a DaemonSet's arguments can be passed whole."""
    return load_settings(parse_command_line(flags))


def load_settings(flags: Mapping[str, Any], default_mode: str = "nftables") -> Settings:
    options = load_options(flags, default_mode=default_mode)
    for warning in options.warnings:
        log.warning(warning)
    return options.settings
