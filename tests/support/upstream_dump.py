"""`python -m tests.support.upstream_dump MODE LOAD FOLDER` saves what upstream's kube-proxy writes.

LOAD is one of the benchmark's, such as mixed-5000x5, or "small" for the fixtures' objects.
It needs root, and for IPVS a kernel that has it.
"""

import json
import sys
from contextlib import closing
from pathlib import Path

from e2e import sandbox
from e2e.bench.loads import Load, Workload
from e2e.lab import bulk
from e2e.lab.lab import Lab
from e2e.lab.objects import small_cluster
from e2e.vm.lending import open_control_plane
from simulator.dumps.collect import collect
from tests.support.dumps import OBJECTS

_PATIENCE_SECONDS = 3600


def save(mode, load, folder):
    cluster = small_cluster()
    objects = OBJECTS if load == "small" else list(Workload(Load.parse(load)).documents())
    items = [*cluster.documents.values(), *objects]
    (folder / "objects.json").write_text(json.dumps({"kind": "List", "items": items}))
    with closing(open_control_plane()) as control_plane:
        if load == "small":
            control_plane.api.apply(*objects)
        else:
            bulk.load(control_plane, objects)
        with closing(Lab(control_plane, cluster)) as lab:
            proxy, node = lab.start_proxy("node-1", "upstream", mode), lab.nodes["node-1"]
            lab.settle(timeout=_PATIENCE_SECONDS)
            proxy.kill()
            with node.entered():
                (folder / f"upstream-{mode}.txt").write_text(collect("node-1", print))
            if mode == "nftables":
                listing = node.run("nft", "--json", "list", "ruleset").stdout
                (folder / "upstream-nftables.json").write_text(listing)


if __name__ == "__main__":
    sandbox.enter()
    save(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
