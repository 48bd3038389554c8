"""Makes sure that upstream knows its node's zone, which `settle` can't tell."""

from e2e.lab.lab import Lab

# Upstream must be started with this, or it won't say.
TELL_ZONE = "--vmodule=proxier=4"
_HEARD = "Updated proxier node topology labels"
_MOST_STARTS = 10


def confirm_zones(lab: Lab) -> None:
    """Call it after `settle`. It restarts each proxy that has not logged its zone."""
    zoned = [proxy for node, proxy in lab.proxies.items() if lab.network.facts[node].zone]
    for _ in range(_MOST_STARTS):
        deaf = [proxy for proxy in zoned if _HEARD not in proxy.log]
        for proxy in deaf:
            proxy.restart()
        # Even if none was restarted: the line comes before the sync that uses the zone.
        lab.settle()
        if not deaf:
            return
    raise RuntimeError(f"{deaf[0].name} never logged {_HEARD!r}")
