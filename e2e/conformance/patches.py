"""All that is changed in Kubernetes' source before it is built. No check on a proxy is loosened."""

import re
from typing import NamedTuple


class Patch(NamedTuple):
    file: str
    pattern: str
    replacement: str
    # What a file that needs the patch holds, and a patched one doesn't.
    sign: str

    def applied_to(self, text: str) -> str:
        if self.sign in text:
            text = re.sub(self.pattern, self.replacement, text, flags=re.DOTALL)
        if self.sign in text:
            raise SystemExit(f"{self.file} has changed: once patched, it still has {self.sign}.")
        return text


PATCHES = (
    # Each Networking spec starts by fetching a public web page, which it then has no use for.
    Patch(
        "test/e2e/network/networking.go",
        r'\n\tginkgo\.BeforeEach\(.*?\n\t}\)\n|\t"net/http"\n',
        "",
        "http.Get",
    ),
    # One spec takes a list of addresses for a list of nodes, and so panics on dual-stack nodes.
    Patch(
        "test/e2e/network/service.go",
        r"ips := e2enode\.CollectAddresses\(nodes, v1\.NodeInternalIP\)",
        "var ips []string; for i := range nodes.Items "
        "{ ips = append(ips, e2enode.GetAddresses(&nodes.Items[i], v1.NodeInternalIP)[0]) }",
        "ips := e2enode.CollectAddresses",
    ),
    # Some specs throw away the error that says that a Service didn't answer, and so can't fail.
    *(
        Patch(
            f"test/e2e/network/{name}.go",
            r"\t(config\.Dial[^\n]*)",
            r"\tframework.ExpectNoError(\1)",
            "\tconfig.Dial",
        )
        for name in ("dual_stack", "networking")
    ),
    # Pods here have no volumes, and see the node's files already.
    Patch("test/e2e/storage/utils/host_exec.go", "/rootfs/proc/1/", "/proc/self/", "/rootfs/proc"),
    # This server's spec fails only if the server ends, yet it merely logs the fault.
    Patch(
        "test/images/regression-issue-74839/main.go",
        r'log\.Println(?=\("ERROR: RST)',
        "log.Fatal",
        'log.Println("ERROR',
    ),
)
