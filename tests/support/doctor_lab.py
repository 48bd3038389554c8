"""Runs `doctor` on a node of the lab."""

import json
import sys

# As the image has neither.
_WITHOUT_EXTRAS = (
    "import sys; sys.modules['scapy'] = sys.modules['rich'] = None; "
    "from simulator.cli import main; sys.exit(main())"
)


def command(lab, *flags, node="node-1"):
    credentials = f"--kubeconfig={lab.control_plane.kubeconfig}"
    return [sys.executable, "-c", _WITHOUT_EXTRAS, "doctor", credentials, f"--node={node}", *flags]


def doctor(lab, *flags, node="node-1"):
    """The findings, by severity and code."""
    done = lab.nodes[node].run(*command(lab, "-ojson", *flags, node=node), check=False)
    assert done.returncode in (0, 1), done.stderr
    findings = json.loads(done.stdout)["findings"]
    print(*(f"{each['severity']} {each['code']}: {each['message']}" for each in findings), sep="\n")
    assert done.returncode == any(each["severity"] == "error" for each in findings)
    by_kind = {}
    for each in findings:
        kind = f"{each['severity']} {each['code']}"
        by_kind[f"another {kind}" if kind in by_kind else kind] = each["message"]
    return by_kind
