"""`snapshot`: a live cluster, saved as a List that `-f` reads."""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

from simulator.cli.files import write_whole
from simulator.inputs.live import read_live
from simulator.model.cluster import Document


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", default="-", metavar="FILE", help="where to write it (default: stdout)"
    )
    parser.add_argument(
        "--kubeconfig", default="", metavar="FILE", help="default: $KUBECONFIG or ~/.kube/config"
    )
    parser.add_argument("--context", default="", metavar="NAME", help="the kubeconfig's context")


def run(arguments: argparse.Namespace) -> int:
    documents = [each.value for each in read_live(arguments.kubeconfig, arguments.context)]
    if arguments.file == "-":
        sys.stdout.write(_as_list(documents))
    else:
        write_whole(Path(arguments.file), _as_list(documents))
    counts = Counter(document["kind"] for document in documents)
    listed = ", ".join(f"{kind} {count}" for kind, count in counts.items())
    print(f"saved {len(documents)} objects: {listed}", file=sys.stderr)
    return 0


def _as_list(documents: list[Document]) -> str:
    """One object to a line, for grep and diff."""
    items = ",\n".join(map(json.dumps, documents))
    return f'{{"apiVersion": "v1", "kind": "List", "items": [\n{items}\n]}}\n'
