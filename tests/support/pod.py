"""Starts a DaemonSet's containers on a lab node, as the kubelet would."""

import re
import shlex
import sys

from e2e.kind import manifests
from e2e.lab.lab import PROGRAMS
from proxy.status import probe
from tests.support.daemon_lab import NODE

SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
FIELDS = {"spec.nodeName": NODE, "status.hostIP": "192.168.0.1"}
IN_THE_IMAGE = {
    "/usr/local/bin/kube-proxy": PROGRAMS["ours"],
    "/usr/local/bin/kube-proxy-sim": (sys.executable, "-m", "simulator.cli"),
    "/usr/local/bin/kube-proxy-probe": (sys.executable, "-IS", probe.__file__),
}


class Pod:
    """Its mounts, environment and privileges come from the manifests. Its files are this host's."""

    def __init__(self, lab, documents, folder, name="kube-proxy-py", programs=IN_THE_IMAGE):
        self.lab, self.folder, self.programs = lab, folder / name, programs
        self.spec = manifests.named("DaemonSet", name, documents)["spec"]["template"]["spec"]
        self.maps = {x["metadata"]["name"]: x["data"] for x in documents if "data" in x}
        account = f"kube-system/serviceaccounts/{self.spec['serviceAccountName']}"
        path = f"/api/v1/namespaces/{account}/token"
        token = lab.api.request("POST", path, {"spec": {}})["status"]["token"]
        authority = lab.control_plane.certificate.read_text()
        self.credentials = self._write("credentials", {"token": token, "ca.crt": authority})

    def start(self, container, command=None):
        """Its own command, or else one that is run in it."""
        env = {each["name"]: self._value(each) for each in container["env"]}
        program, *arguments = (
            re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], word)
            for word in command or [*container["command"], *container.get("args", ())]
        )
        script = f'{" && ".join(map(shlex.join, self._mounts(container)))} && exec "$@"'
        prefix = ["unshare", "--mount", "sh", "-c", script, "sh", *confinement(container)]
        return self.lab.start(
            NODE, [*prefix, *self.programs[program], *arguments], container["name"], env
        )

    def readiness(self):
        """Whether the readiness probe passes, and what it says."""
        [container] = self.spec["containers"]
        process = self.start(container, container["readinessProbe"]["exec"]["command"])
        return process.wait() == 0, process.log

    def _value(self, variable):
        if not (source := variable.get("valueFrom")):
            return variable["value"]
        if reference := source.get("configMapKeyRef"):
            return self.maps[reference["name"]][reference["key"]]
        return FIELDS[source["fieldRef"]["fieldPath"]]

    def _mounts(self, container):
        volumes = {volume["name"]: volume for volume in self.spec["volumes"]}
        sources = {SERVICE_ACCOUNT: self.credentials}
        for mount in container["volumeMounts"]:
            if mount["mountPath"] == "/lib/modules":
                continue
            sources[mount["mountPath"]] = self._volume(volumes[mount["name"]])
        # Mount points are made in memory, over the host's folders.
        for top in ("/run", "/var/lib"):
            yield "mount", "-t", "tmpfs", "tmpfs", top
        for target, source in sources.items():
            yield ("mkdir", "-p", target) if source.is_dir() else ("touch", target)
            yield "mount", "--bind", str(source), target
        security = container["securityContext"]
        if security.get("readOnlyRootFilesystem"):
            yield from (("mount", "-o", "remount,bind,ro", x) for x in ("/", "/run", "/var/lib"))
        if not security.get("privileged"):
            yield "mount", "--bind", "-o", "ro", "/proc/sys", "/proc/sys"

    def _volume(self, volume):
        if "configMap" in volume:
            return self._write(volume["name"], self.maps[volume["configMap"]["name"]])
        if "emptyDir" in volume:
            return self._write(volume["name"], {})
        if volume["hostPath"].get("type") != "FileOrCreate":
            return self._write(volume["name"], {})
        return self._write(volume["name"], {"file": ""}) / "file"

    def _write(self, name, files):
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        for file, text in files.items():
            (self.folder / name / file).write_text(text)
        return self.folder / name


def confinement(container):
    security = container["securityContext"]
    if security.get("privileged"):
        return []
    assert security["capabilities"]["drop"] == ["ALL"]
    kept = "".join(f",+{name.lower()}" for name in security["capabilities"]["add"])
    return ["setpriv", "--no-new-privs", f"--bounding-set=-all{kept}"]
