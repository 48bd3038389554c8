"""The daemon's first step: from its arguments to its options, with logging set up."""

import logging
import platform
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from proxy import __version__
from proxy.config.command_line import help_text, parse_command_line
from proxy.config.errors import ConfigError
from proxy.config.export import file_layout
from proxy.config.options import Options, load_options, network_name
from proxy.config.schema import DEFAULT_MODE, KubeProxyConfiguration, Logging
from proxy.config.values import parse_bool, quantity_bytes
from proxy.logs import configure_logging
from proxy.settings import WINDOWS_MODE

log = logging.getLogger(__name__)

# By klog's severity. Nothing here is logged as fatal, and the reason for an exit must be seen.
_THRESHOLDS = (logging.NOTSET, logging.WARNING, logging.ERROR, logging.ERROR)


def configure(argv: Sequence[str], default_mode: str = DEFAULT_MODE) -> Options | None:
    """Raises ConfigError. None means done, after --help, --version or --write-config-to."""
    # So that a ConfigError can be logged like anything else.
    configure_logging()
    flags = parse_command_line(argv)
    if text := help_text() if flags.get("help") else _version_text(flags.get("version", "false")):
        # Its reader may have seen enough, as `head` has.
        with suppress(BrokenPipeError):
            print(text.rstrip(), flush=True)
        return None
    options = load_options(flags, default_mode)
    _start_logging(options.config.logging, flags)
    for warning in options.warnings:
        log.warning(warning)
    if path := flags.get("write-config-to"):
        _write_config(options.config, path)
        return None
    if options.settings.mode == default_mode == WINDOWS_MODE and not network_name(options.config):
        raise ConfigError("--network-name: name the pods' HNS network, here or in KUBE_NETWORK")
    if not options.cleanup:
        _warn_of_mode(options)
    return options


def _warn_of_mode(options: Options) -> None:
    if not options.is_mode_given and options.settings.mode == DEFAULT_MODE:
        log.warning(
            "No proxy mode is set, so iptables is used. Set one: upstream's default becomes"
            " nftables in Kubernetes 1.40"
        )
    elif options.settings.mode == "ipvs":
        log.warning("Kubernetes has deprecated IPVS mode since 1.35, in favour of nftables mode")


def _version_text(choice: str) -> str:
    short = f"kube-proxy-py v{__version__}"
    if choice == "raw":
        return (
            f"{short} (kube-proxy 1.34, Python {platform.python_version()}, {platform.machine()})"
        )
    # Upstream takes a version here, to report in place of its own, and runs.
    if re.match(r"v[0-9]", choice):
        return ""
    try:
        return short if parse_bool(choice) else ""
    except ValueError:
        raise ConfigError(f"--version: {choice!r} is not true, false or raw") from None


def _start_logging(chosen: Logging, flags: Mapping[str, Any]) -> None:
    routing = chosen.options.json if chosen.format == "json" else chosen.options.text
    is_filtered = not flags.get("legacy-stderr-threshold-behavior", True)
    configure_logging(
        threshold=_THRESHOLDS[flags.get("stderrthreshold", 2) if is_filtered else 0],
        as_json=chosen.format == "json",
        verbosity=chosen.verbosity,
        by_file=[(item.file_pattern, item.verbosity) for item in chosen.vmodule],
        split_streams=routing.split_stream,
        buffer_bytes=quantity_bytes(routing.info_buffer_size),
        flush_seconds=chosen.flush_frequency,
    )


def _write_config(config: KubeProxyConfiguration, path: str) -> None:
    from proxy.config.document import to_yaml

    try:
        Path(path).write_text(to_yaml(file_layout(config)), encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"--write-config-to: can't write {path!r}: {error.strerror}") from None
    log.info("Wrote configuration", extra={"file": path})
