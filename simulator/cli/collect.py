"""`collect`: this node's state, saved as a file that `--dump` reads."""

import argparse
import socket
import sys
from pathlib import Path

from simulator.cli.files import write_whole
from simulator.inputs.wording import printable
from simulator.model.cluster import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Run it as root, in the node's network namespace. It changes nothing."
    parser.add_argument(
        "file", nargs="?", default="-", metavar="FILE", help="where to write it (default: stdout)"
    )
    parser.add_argument("--node", metavar="NAME", help="the node's name (default: the host name)")


def run(arguments: argparse.Namespace) -> int:
    if sys.platform != "linux":
        raise InputError("collect runs on the node itself, which must run Linux")
    from simulator.dumps.collect import collect

    name = printable(arguments.node or socket.gethostname().lower())
    # A rule's comment may hold any bytes.
    text = collect(name, _warn).encode(errors="replace").decode()
    if arguments.file == "-":
        sys.stdout.write(text)
    else:
        write_whole(Path(arguments.file), text)
    return 0


def _warn(problem: str) -> None:
    print(f"not collected: {printable(problem)}", file=sys.stderr)
