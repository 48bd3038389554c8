"""The names of the chains that come and go, and the comments on their rules."""

import base64
import hashlib
import re

from proxy.kernel.iptables.rules import MAX_COMMENT_BYTES, Comment

# Upstream deletes a nat chain with one of these prefixes that it has no use for, so every such
# chain of ours bears one, and going back to upstream is only a change of image.
CLUSTER_POOL = "KUBE-SVC-"
LOCAL_POOL = "KUBE-SVL-"
EXTERNAL = "KUBE-EXT-"
FIREWALL = "KUBE-FW-"
ENDPOINT = "KUBE-SEP-"

_UNFIT_FOR_COMMENT = re.compile(r"[^ -~]|^[-!]")


def digest(text: str) -> str:
    """As upstream's, so that either proxy finds the other's affinity lists."""
    return base64.b32encode(hashlib.sha256(text.encode()).digest()[:10]).decode()


def comment(text: str) -> Comment:
    # iptables-restore takes some words that start with a dash for options, even in quotes.
    return Comment(_UNFIT_FOR_COMMENT.sub("?", text)[:MAX_COMMENT_BYTES])
