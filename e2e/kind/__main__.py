"""`python -m e2e.kind [pytest arguments]`: needs Docker, kind, kubectl and helm.

KIND_CONFIG replaces cluster.yaml, and KIND_BUILD_ARGS ("NAME=VALUE ...") goes to `docker build`.
KIND_UPSTREAM_IMAGE names a local image of upstream's kube-proxy, for nodes that hold none.
"""

import sys
from pathlib import Path

import pytest

if __name__ == "__main__":
    # Every wait has its own limit. A path on the command line replaces this one.
    defaults = ["-o", f"testpaths={Path(__file__).with_name('tests')}", "--timeout=0", "-v"]
    # Later tests would replace the pods whose logs explain a failure.
    defaults.append("--exitfirst")
    sys.exit(pytest.main([*defaults, *sys.argv[1:]]))
