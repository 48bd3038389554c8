"""`python -m tests.support.upstream_dump MODE FOLDER` makes the fixtures of upstream's rules.

It needs root, and for IPVS a kernel that has it.
"""

import sys
from contextlib import closing
from pathlib import Path

from e2e import sandbox
from e2e.lab.lab import Lab
from e2e.vm.lending import open_control_plane
from simulator.dumps.collect import collect
from tests.support.dumps import OBJECTS
from tests.support.simulations import cluster_with

# Beside what `collect` gives: by mode, more files and the commands that print them.
_OTHER_FORMS = {
    "nftables": {"upstream-nftables.json": "nft --json list ruleset"},
    "ipvs": {
        "ipvsadm-list.txt": "ipvsadm -Ln",
        "ip-address-and-route.txt": "ip address; ip route; ip -6 route",
    },
}


def save(mode, folder):
    cluster = cluster_with(*OBJECTS)
    with closing(open_control_plane()) as api, closing(Lab(api, cluster)) as lab:
        lab.start_proxy("node-1", "upstream", mode)
        lab.settle()
        node = lab.nodes["node-1"]
        with node.entered():
            (folder / f"upstream-{mode}.txt").write_text(collect("node-1", print))
        for name, command in _OTHER_FORMS.get(mode, {}).items():
            (folder / name).write_text(node.run("sh", "-c", command).stdout)


if __name__ == "__main__":
    sandbox.enter()
    save(sys.argv[1], Path(sys.argv[2]))
