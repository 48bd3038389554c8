"""Ends a TCP flow that has had no answer, without risk to one that is answered meanwhile.

Linux can't delete a flow on a condition, and the answer may come between our look and our
deletion. So the flow is left to expire: an answer renews it, and a repeated SYN doesn't.
"""

from proxy.kernel.conntrack.api import Conntrack, Flow

GRACE_SECONDS = 1
# The kernel's default for an established flow. The flow's next packet sets the node's own value.
_ESTABLISHED_SECONDS = 5 * 24 * 3600


def abandon(conntrack: Conntrack, flow: Flow) -> bool:
    """True if the flow will expire, unless it is answered within `GRACE_SECONDS`."""
    current = conntrack.look_up(flow)
    if current is None or not current.is_opening or current.id != flow.id:
        return False
    conntrack.set_lifetime(flow, GRACE_SECONDS)
    current = conntrack.look_up(flow)
    if current is not None and not current.is_opening:
        # It may have been answered just before we shortened its life, and be idle from now on.
        conntrack.set_lifetime(flow, _ESTABLISHED_SECONDS)
        return False
    return True
