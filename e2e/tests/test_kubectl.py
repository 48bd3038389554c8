"""The simulator reads and refuses manifests as `kubectl apply --dry-run=server` does."""

import json
import shutil
import subprocess

import pytest

from simulator.inputs import build_cluster, load_cluster, parse
from tests.support.kubectl_cases import ACCEPTED, AMBIGUOUS, READ_ALIKE, REFUSED, service


@pytest.fixture
def apply(control_plane, tmp_path):
    """What the API server would have stored, or None."""

    def run(text):
        login = [f"--kubeconfig={control_plane.admin_kubeconfig}", f"--cache-dir={tmp_path}"]
        command = ["kubectl", *login, "apply", "--dry-run=server", "-o", "json", "-f", "-"]
        done = subprocess.run(command, input=text, capture_output=True, text=True, timeout=60)
        return None if done.returncode else json.loads(done.stdout)

    return run


@pytest.fixture
def _strict_addresses(control_plane):
    command = control_plane.apiserver.command
    command.append("--feature-gates=StrictIPCIDRValidation=true")
    control_plane.restart()
    yield
    command.pop()
    control_plane.restart()


def test_values_are_read_as_kubectl_reads_them(apply):
    def essence(service):
        return service["spec"]["ports"], service["spec"].get("selector")

    for text in READ_ALIKE:
        ours = build_cluster(parse(text, "in.yaml")).documents["Service", "default/s"]
        assert essence(ours) == essence(apply(text)), text


def test_kubectl_accepts_what_the_simulator_accepts(apply):
    assert [text for text in ACCEPTED if not apply(text)] == []


def test_kubectl_refuses_what_the_simulator_refuses(apply):
    assert [text for text, _ in REFUSED if apply(text)] == []


@pytest.mark.slow
def test_ambiguous_addresses_are_refused_only_under_strict_validation(apply, request):
    assert [text for text, _ in AMBIGUOUS if not apply(text)] == []
    request.getfixturevalue("_strict_addresses")
    assert [text for text, _ in AMBIGUOUS if apply(text)] == []
    assert [text for text in ACCEPTED if not apply(text)] == []


def test_kubectl_renders_an_overlay_where_there_is_no_kustomize(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/kubectl").symlink_to(shutil.which("kubectl"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    (tmp_path / "kustomization.yaml").write_text("{namePrefix: p-, resources: [service.yaml]}")
    (tmp_path / "service.yaml").write_text(service())
    assert list(load_cluster([tmp_path]).services) == ["default/p-s"]
