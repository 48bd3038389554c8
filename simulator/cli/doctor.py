"""`kube-proxy-sim doctor`: what breaks Services on this node, once or as a watcher."""

import argparse
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NoReturn

from proxy.cluster.client import ApiClient
from proxy.config.flags import flag_values
from proxy.config.rule_flags import add_rule_flags, load_settings
from proxy.config.values import parse_host_port
from proxy.net import is_loopback
from proxy.status.server import HttpServer, bind_failure
from simulator.check.report import Report
from simulator.check.suppression import Suppression, find_config
from simulator.cli.reporting import add_report_options, publish
from simulator.doctor.diagnosis import Diagnosis
from simulator.doctor.examination import Orders, examine
from simulator.doctor.machine import Machine
from simulator.doctor.objects import Objects
from simulator.doctor.probing import MOST_PROBES
from simulator.doctor.running_proxy import Place
from simulator.inputs.build import collector_paused
from simulator.model.cluster import InputError

_DAY = 86400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Run it as root, in the node's network namespace. It changes nothing."
    add = parser.add_argument
    add(
        "--kubeconfig",
        default="",
        metavar="FILE",
        help="default: $KUBECONFIG, the pod's service account, or ~/.kube/config",
    )
    add("--context", default="", metavar="NAME", help="the kubeconfig's context")
    add(
        "--master",
        default="",
        metavar="URL",
        help="the API server, in place of the credentials' own",
    )
    add("--node", metavar="NAME", help="this node's name (default: $NODE_NAME or the host name)")
    add("--probe", action="store_true", help="also make real TCP connections to Services")
    add(
        "--max-probes",
        type=_within(1, MOST_PROBES),
        default=50,
        metavar="N",
        help="how many (default: 50)",
    )
    add("--takeover", action="store_true", help="tell what would change if kube-proxy-py took over")
    add(
        "--to-mode",
        choices=("iptables", "ipvs", "nftables"),
        default="",
        help="tell what a change of mode would break",
    )
    add(
        "--cni-conf-dir",
        type=Path,
        default=Orders().plugin_folder,
        metavar="DIR",
        help="for --to-mode (default: %(default)s)",
    )
    add(
        "--settle",
        type=_within(0, _DAY),
        metavar="SECONDS",
        help="how long a difference must last (default: by the proxy's sync times)",
    )
    for server, port in (("health", 10256), ("metrics", 10249)):
        add(
            f"--proxy-{server}",
            type=_places,
            metavar="IP:PORT",
            help=f'the proxy\'s {server} address, or "" not to ask (default: port {port})',
        )
    add_report_options(parser)
    add = parser.add_argument_group("watching").add_argument
    add("--watch", action="store_true", help="repeat, and serve metrics; implies --takeover")
    add(
        "--listen",
        type=_place,
        default="127.0.0.1:10270",
        metavar="IP:PORT",
        help="default: %(default)s",
    )
    add(
        "--interval",
        type=_within(1, _DAY),
        default=60,
        metavar="SECONDS",
        help="the least from round to round (default: 60)",
    )
    add(
        "--cpu-budget",
        type=_within(0.001, 1),
        default=0.05,
        metavar="CORES",
        help="the most to use on average (default: 0.05)",
    )
    add_rule_flags(parser, "kube-proxy's settings (by default, those of the node's proxy)")


def run(arguments: argparse.Namespace) -> int:
    if sys.platform != "linux":
        raise InputError("doctor runs on the node itself, which must run Linux")
    suppression, orders = Suppression(arguments.check_config or find_config([])), _orders(arguments)
    name = arguments.node or os.environ.get("NODE_NAME") or socket.gethostname()
    client = ApiClient.connect(_kubeconfig(arguments), arguments.master, arguments.context)
    objects = Objects(client, name.strip().lower())
    # A failure of the API is a finding.
    logging.getLogger("proxy.cluster").setLevel(logging.CRITICAL)
    objects.start()
    machine = Machine(arguments.proxy_health, arguments.proxy_metrics)
    one_round = collector_paused()(partial(examine, objects, machine, orders))
    if arguments.watch:
        _watch(one_round, arguments, suppression)
    diagnosis = one_round()
    publish(report := diagnosis.report(suppression), arguments, suppression)
    if not diagnosis.judged and not report.exit_status:
        raise InputError("the node's rules were not compared with any Service")
    return report.exit_status


def _orders(arguments: argparse.Namespace) -> Orders:
    flags = flag_values(getattr(arguments, "rule_flags", ()))
    if "config" in flags:
        load_settings(flags, "iptables")  # So that its faults and warnings are told at once.
    return Orders(
        flags=flags,
        settle_seconds=arguments.settle,
        probes=int(arguments.max_probes) if arguments.probe else 0,
        tells_takeover=arguments.takeover or arguments.watch,
        new_mode=arguments.to_mode,
        plugin_folder=arguments.cni_conf_dir,
        is_watching=arguments.watch,
    )


def _kubeconfig(arguments: argparse.Namespace) -> str:
    """Empty for the pod's service account."""
    given = arguments.kubeconfig or os.environ.get("KUBECONFIG")
    is_in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    return given or ("" if is_in_pod else str(Path.home() / ".kube/config"))


def _watch(
    one_round: Callable[[], Diagnosis], arguments: argparse.Namespace, suppression: Suppression
) -> NoReturn:
    from simulator.doctor.watching import Watcher

    def tell(report: Report) -> None:
        publish(report, arguments, suppression)
        sys.stdout.flush()

    watcher = Watcher(one_round, suppression, arguments.interval, arguments.cpu_budget)
    server, (address, port) = HttpServer(), arguments.listen
    try:
        pages = partial(watcher.page, tells_report=is_loopback(address))
        server.listen(address, port, pages, dual_stack=address == bytes(16))
    except OSError as error:
        raise InputError(f"can't listen on {arguments.listen}: {bind_failure(error)}") from None
    threading.Thread(target=_serve, args=[server], name="http", daemon=True).start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    while True:
        time.sleep(watcher.run_round(tell))


def _serve(server: HttpServer) -> NoReturn:
    while True:
        server.poll(60)


def _place(text: str) -> Place:
    try:
        return Place(*parse_host_port(text))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _places(text: str) -> list[Place]:
    return [_place(text)] if text else []


def _within(least: float, most: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= float(text) <= most:
            raise argparse.ArgumentTypeError(f"{text} is not between {least:g} and {most:g}")
        return float(text)

    return number
