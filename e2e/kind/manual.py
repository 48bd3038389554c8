"""The commands of the guides, read from their pages and run as they stand."""

import os
import re
import shutil
import sys
from pathlib import Path

from e2e.kind.commands import run
from e2e.kind.manifests import ROOT

# The tests build the image under the name that the guides use.
IMAGE = "registry.example/kube-proxy-py:0.1.0"


def commands(guide: str, heading: str) -> list[str]:
    """Each block of shell commands in one section."""
    page = (ROOT / "docs/guides" / f"{guide}.md").read_text()
    [section] = (each for each in page.split("\n## ") if each.startswith(f"{heading}\n"))
    return re.findall(r"^```sh\n(.*?)^```", section, re.DOTALL | re.MULTILINE)


class Reader:
    """Someone with a checkout and a kubeconfig, who pastes the blocks into a shell."""

    def __init__(self, home: Path, kubeconfig: Path, node: str) -> None:
        (home / "deploy").symlink_to(ROOT / "deploy")
        (home / ".kube").mkdir()
        shutil.copy(kubeconfig, home / ".kube/config")
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        variables = (f"HOME={home}", f"KUBECONFIG={home}/.kube/config", f"PATH={path}")
        self._shell = ("env", *variables, f"NODE={node}", "bash", "-o", "pipefail", "-ec")

    def paste(self, block: str) -> str:
        return run(*self._shell, f"cd\n{block}")
