"""Short ways to write config files and load options."""

from pathlib import Path

from proxy.config.command_line import parse_command_line
from proxy.config.options import load_options

HEADER = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n"
# From `kubeadm config print init-defaults --component-configs KubeProxyConfiguration`, 1.34.3.
KUBEADM = Path(__file__).with_name("kubeadm-config.yaml").read_text()


def options(*argv):
    return load_options(parse_command_line(argv))


def config_flag(folder, content):
    """Write a file, with the header unless it has one or is bytes, and return the flag for it."""
    if isinstance(content, str):
        content = (content if "apiVersion" in content else HEADER + content).encode()
    (folder / "config.conf").write_bytes(content)
    return f"--config={folder / 'config.conf'}"
