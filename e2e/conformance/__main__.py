"""`python -m e2e.conformance`: Kubernetes' own Service specs, against one proxy in one mode."""

import argparse
import re
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from e2e import sandbox
from e2e.conformance.build import build
from e2e.conformance.cluster import start_cluster
from e2e.conformance.specs import Result, all_specs, exclusion, is_outdated, run_spec, schedule

# What the specs' pods run, and the rest of a cluster.
_TOOLS = ("curl", "wget", "nc", "conntrack", "nsenter")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m e2e.conformance", description=__doc__)
    parser.add_argument("--proxy", choices=("ours", "upstream", "none"), default="ours")
    parser.add_argument("--mode", choices=("nftables", "iptables"), default="nftables")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the specs that match")
    parser.add_argument("--jobs", type=int, default=12, help="how many run at once")
    parser.add_argument("--seconds", type=int, default=900, help="how long one may take")
    parser.add_argument("--logs", type=Path, default=Path("build/conformance"), metavar="FOLDER")
    parser.add_argument("--list", action="store_true", help="only say which run, and why not")
    return parser.parse_args()


def main() -> int:
    arguments = _arguments()
    if missing := [tool for tool in _TOOLS if not shutil.which(tool)]:
        raise SystemExit(f"The specs need these programs on PATH: {', '.join(missing)}.")
    build()
    sandbox.enter()
    matching = [spec for spec in all_specs() if re.search(arguments.only, spec)]
    reasons = {spec: exclusion(spec, arguments.mode) for spec in matching}
    if arguments.list:
        print(*(f"{why or 'runs'}: {spec}" for spec, why in reasons.items()), sep="\n")
        return 0
    if not (chosen := [spec for spec, why in reasons.items() if not why]):
        raise SystemExit(f"No spec that runs here matches {arguments.only!r}.")
    results = Counter(_run(chosen, arguments))
    for why, count in Counter(filter(None, reasons.values())).most_common():
        print(f"{count} left out because {why}")
    print(f"{arguments.proxy}, {arguments.mode}:", *(f"{n} {each}." for each, n in results.items()))
    return 0 if results.keys() <= {Result.PASSED, Result.OUTDATED} else 1


def _run(specs: list[str], arguments: argparse.Namespace) -> list[Result]:
    logs = arguments.logs / f"{arguments.proxy}-{arguments.mode}"
    logs.mkdir(parents=True, exist_ok=True)
    lab = start_cluster(None if arguments.proxy == "none" else arguments.proxy, arguments.mode)

    def run(spec: str) -> Result:
        log = logs / f"{re.sub(r'[^A-Za-z0-9]+', '-', spec).strip('-')}.log"
        result = run_spec(spec, lab.control_plane.admin_kubeconfig, log, arguments.seconds)
        is_our_failure = result is Result.FAILED and arguments.proxy == "ours"
        if is_our_failure and is_outdated(spec, log.read_text(errors="replace")):
            result = Result.OUTDATED
        print(f"{result}: {spec}" + ("" if result is Result.PASSED else f"\n    {log}"), flush=True)
        return result

    together, alone = schedule(specs)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        results = list(pool.map(run, together))
    results += map(run, alone)
    for node, proxy in lab.proxies.items():
        (logs / f"{node}.log").write_text(proxy.log)
    # Its rules outlive it, so the specs needn't have noticed.
    if ended := [proxy.name for proxy in lab.proxies.values() if not proxy.running]:
        raise SystemExit(f"The {' and the '.join(ended)} ended during the run. See {logs}.")
    return results


if __name__ == "__main__":
    sys.exit(main())
