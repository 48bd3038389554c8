"""`kube-proxy-sim`. Each command is a module here, with `add_arguments(parser)` and `run`."""

import argparse
import codecs
import gc
import importlib
import io
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import proxy
from proxy.config.errors import ConfigError
from simulator.inputs.wording import printable
from simulator.model.cluster import InputError

BAD_INPUT = 2
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000
_INTERRUPTED = 130
_BROKEN_PIPE = 141

# Only the chosen command's module is imported, so the summaries stand here.
_COMMANDS = {
    "check": "find why a Service won't work: selectors, ports, endpoints, routes and clashes",
    "trace": "follow one connection through the rules, along every branch",
    "verify": "check every frontend, from every kind of source, against what the Services mean",
    "diff": "show which connections change between two inputs, configs or proxy modes",
    "map": "show which Service ports each workload reaches, with NetworkPolicy applied",
    "rules": "print one node's rules, as text that the real tool loads",
    "services": "list the Services that a dump's rules hold, with their endpoints",
    "snapshot": "save what the simulator needs of a live cluster to a file",
    "doctor": "find what breaks Services on this node, whichever proxy it runs",
    "collect": "save this node's rules, addresses and routes to a file, for --dump",
}


def main(argv: Sequence[str] | None = None) -> int:
    tolerate_any_encoding()
    try:
        status = _run(sys.argv[1:] if argv is None else list(argv))
        sys.stdout.flush()
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Or Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except (InputError, ConfigError, OSError) as error:
        for line in f"kube-proxy-sim: {error}".split("\n"):
            print(printable(line), file=sys.stderr)
        return BAD_INPUT
    except ModuleNotFoundError as error:
        is_extra = (error.name or "").partition(".")[0] in ("rich", "scapy")
        advice = "install the extra: kube-proxy-py[simulator]" if is_extra else error
        print(f"kube-proxy-sim: {advice}", file=sys.stderr)
        return BAD_INPUT
    except MemoryError as error:
        error.__traceback__ = None  # Its frames hold what used the memory up.
        print("kube-proxy-sim: out of memory", file=sys.stderr)
        return BAD_INPUT
    except Exception:
        # Python would exit with 1, which says that the input has a fault.
        traceback.print_exc()
        return BAD_INPUT
    return status


def tolerate_any_encoding() -> None:
    """Where the output is ASCII or a Windows code page, an arrow is spelt out."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        codecs.register_error("spell", _spell)
        sys.stdout.reconfigure(errors="spell")


def _spell(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].replace("→", "->")
    return text.encode("ascii", "backslashreplace").decode(), error.end


def _run(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="kube-proxy-sim",
        description="Show where a cluster's packets will go, without a cluster, root or Linux.",
        epilog="Exit status: 0 done; 1 check, doctor, verify or diff found something; 2 bad input, "
        "or it could not finish.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {proxy.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            allow_abbrev=False,
        )
        if argv[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    if not argv:
        parser.print_help(sys.stderr)
        return BAD_INPUT
    arguments = parser.parse_args(argv)
    # A watching doctor runs for months under a memory limit.
    with nullcontext() if argv[0] == "doctor" else _rare_collections():
        status: int = arguments.run(arguments)
    return status


@contextmanager
def _rare_collections() -> Iterator[None]:
    """A cluster is millions of objects that stay, which Python would keep searching for cycles."""
    usual = gc.get_threshold()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
