"""`deploy/`, completed for one cluster as a user would: by editing the example, or with Helm."""

import shutil
import tempfile
from pathlib import Path

import yaml

from e2e.kind.commands import run
from simulator.model.cluster import Document

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/chart"
FOLDERS = {"nftables": "base", "iptables": "iptables", "ipvs": "ipvs"}


def render(mode: str, image: str, host: str, port: int) -> list[Document]:
    with tempfile.TemporaryDirectory() as scratch:
        deploy = Path(shutil.copytree(ROOT / "deploy", Path(scratch, "deploy")))
        ours = deploy / "example"
        kustomization = yaml.safe_load((ours / "kustomization.yaml").read_text())
        kustomization["resources"] = [f"../{FOLDERS[mode]}"]
        name, _, tag = image.rpartition(":")
        kustomization["images"][0] |= {"newName": name, "newTag": tag}
        kustomization["configMapGenerator"][0]["literals"] = [f"host={host}", f"port={port}"]
        (ours / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
        config = yaml.safe_load((ours / "config.conf").read_text())
        config |= yaml.safe_load((deploy / FOLDERS[mode] / "config.conf").read_text())
        # That limit is the whole machine's, which the nodes of a test share.
        config["conntrack"] = {"maxPerCore": 0}
        (ours / "config.conf").write_text(yaml.safe_dump(config))
        return list(yaml.safe_load_all(run("kubectl", "kustomize", ours)))


def render_chart(*settings: str) -> list[Document]:
    """Each setting is as for `helm --set`."""
    options = [f"--set={each}" for each in ("image.repository=kube-proxy-py", *settings)]
    text = run("helm", "template", "kube-proxy-py", CHART, "--namespace=kube-system", *options)
    return [each for each in yaml.safe_load_all(text) if each]


def named(kind: str, name: str, documents: list[Document]) -> Document:
    return only(kind, [each for each in documents if each["metadata"]["name"] == name])


def only(kind: str, documents: list[Document]) -> Document:
    [found] = (each for each in documents if each["kind"] == kind)
    return found


def config_of(documents: list[Document]) -> str:
    [text] = (x["data"]["config.conf"] for x in documents if "config.conf" in x.get("data", ()))
    return str(text)
