"""`python -m e2e.bench.doctor LOAD PROGRAM:MODE...` times `doctor` beside each proxy."""

import argparse
import json
import os
import random
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from e2e import sandbox
from e2e.bench.loads import NODE, Load, Workload
from e2e.bench.node import FreshNode
from e2e.lab import bulk
from e2e.lab.control_plane import ControlPlane
from e2e.lab.lab import Lab

_START_SECONDS = 3000
_CHANGES_A_SECOND = 10


def main() -> None:
    parser = argparse.ArgumentParser("python -m e2e.bench.doctor")
    parser.add_argument("load", type=Load.parse, help="such as 5000x5")
    parser.add_argument("proxies", nargs="+", help="such as ours:nftables or upstream:iptables")
    options = parser.parse_args()
    sandbox.enter()
    workload = Workload(options.load)
    with closing(ControlPlane()) as control_plane:
        bulk.load(control_plane, workload.documents)
        for proxy in options.proxies:
            with closing(FreshNode(control_plane)) as node:
                _measure(node.lab, workload, *proxy.split(":"))


def _measure(lab: Lab, workload: Workload, program: str, mode: str) -> None:
    proxy = lab.start_proxy(NODE, program, mode, ["--iptables-min-sync-period=1s"])
    lab.settle(timeout=_START_SECONDS)
    proxy.wait_until_idle()
    print(program, mode, "quiet:", _time_doctor(lab), flush=True)
    with _churn(lab, workload):
        print(program, mode, "under churn:", _time_doctor(lab), flush=True)


def _time_doctor(lab: Lab) -> str:
    command = [sys.executable, "-m", "simulator.cli", "doctor", "-ojson", f"--node={NODE}"]
    command.append(f"--kubeconfig={lab.control_plane.kubeconfig}")
    started = time.monotonic()
    with lab.nodes[NODE].entered():
        doctor = subprocess.Popen(command, stdout=subprocess.PIPE)
    assert doctor.stdout
    report = json.load(doctor.stdout)
    usage = os.wait4(doctor.pid, 0)[2]
    findings = [f"{each['severity']} {each['code']}" for each in report["findings"]]
    return (
        f"{time.monotonic() - started:.1f} s, {usage.ru_utime + usage.ru_stime:.1f} s of CPU, "
        f"{usage.ru_maxrss / 1024:.0f} MB, {report['judged']}, findings: {findings}"
    )


@contextmanager
def _churn(lab: Lab, workload: Workload) -> Iterator[None]:
    stop, chance = threading.Event(), random.Random(0)

    def replace_endpoints() -> None:
        with closing(lab.control_plane.new_client()) as api:
            while not stop.wait(1 / _CHANGES_A_SECOND):
                _, endpoint_slice = chance.choice(workload.changeable)
                endpoint_slice["endpoints"][-1] = workload.new_endpoint()
                metadata = endpoint_slice["metadata"]
                key = f"{metadata['namespace']}/{metadata['name']}"
                api.patch("EndpointSlice", key, {"endpoints": endpoint_slice["endpoints"]})

    (thread := threading.Thread(target=replace_endpoints)).start()
    try:
        time.sleep(3)
        yield
    finally:
        stop.set()
        thread.join()


if __name__ == "__main__":
    main()
