"""`deploy/windows`, switched on in the example as its comments say."""

import shutil

import yaml

from e2e.kind.commands import run
from e2e.kind.manifests import ROOT


def test_the_api_server_takes_the_daemonset_and_all_that_it_names_exists(control_plane, tmp_path):
    example = shutil.copytree(ROOT / "deploy", tmp_path / "deploy") / "example"
    file = example / "kustomization.yaml"
    file.write_text(file.read_text().replace("# - ../windows", "- ../windows"))

    found = list(yaml.safe_load_all(run("kubectl", "kustomize", example)))

    names = {(each["kind"], each["metadata"]["name"]): each for each in found}
    daemon_set = names["DaemonSet", "kube-proxy-py-windows"]
    path = "/apis/apps/v1/namespaces/kube-system/daemonsets?dryRun=All&fieldValidation=Strict"
    pod = control_plane.api.request("POST", path, daemon_set)["spec"]["template"]["spec"]
    [container], [volume] = pod["containers"], pod["volumes"]
    assert pod["securityContext"]["windowsOptions"]["hostProcess"]
    assert container["image"].startswith("registry.example/kube-proxy-py-windows:")
    maps = [each["valueFrom"]["configMapKeyRef"] for each in container["env"][1:]]
    wanted = {("ConfigMap", each["name"]) for each in [*maps, volume["configMap"]]}
    assert wanted | {("ServiceAccount", pod["serviceAccountName"])} <= names.keys()
