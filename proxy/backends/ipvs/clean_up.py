"""Removes what IPVS mode, ours or upstream's, left on a node."""

import errno
from collections.abc import Callable, Collection

from proxy.backends import xtables
from proxy.backends.ipvs.servers import is_excluded, virtual_servers
from proxy.backends.ipvs.sets import Role, recorded_frontends, upstream_set_names
from proxy.kernel.api import Kernel
from proxy.kernel.ipset.api import Ipsets
from proxy.kernel.ipvs.api import Change, Listener, Verb
from proxy.kernel.links.api import IPVS_DEVICE
from proxy.net import Family
from proxy.settings import Settings


def clean_up(kernel: Kernel, family: Family, settings: Settings, heir: str | None) -> list[str]:
    if heir == "ipvs":
        return []
    ours = recorded_frontends(kernel.ipsets, family)
    if has_device := kernel.links.exists(IPVS_DEVICE):
        _delete_servers(kernel, family, lambda x: x in ours or not is_excluded(x, settings.ipvs))
        _release_device(kernel, family)
    # Without the device, a virtual server that our sets don't list is another program's.
    # Not asking also keeps the kernel from loading IPVS on every node of another mode.
    elif ours:
        _delete_servers(kernel, family, lambda listener: listener in ours)
    names = upstream_set_names(family) | {role.set_name(family) for role in Role}
    if not has_device and names.isdisjoint(kernel.ipsets.names()):
        return []
    return xtables.remove_chains(kernel, family, heir) + destroy_sets(kernel.ipsets, names)


def destroy_sets(ipsets: Ipsets, names: Collection[str]) -> list[str]:
    """Destroy those that exist, and return warnings."""
    warnings = []
    for name in ipsets.names():
        try:
            if name in names:
                ipsets.destroy(name)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            warnings.append(f"kept the ipset {name}, since another program's rule refers to it")
    return warnings


def _delete_servers(kernel: Kernel, family: Family, is_doomed: Callable[[Listener], bool]) -> None:
    try:
        found = virtual_servers(kernel.ipvs, family)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return
    kernel.ipvs.apply(Change(Verb.DELETE, each) for each in found if is_doomed(each.listener))


def _release_device(kernel: Kernel, family: Family) -> None:
    """The families share it, and the last to leave deletes it."""
    if any(kernel.links.bound(IPVS_DEVICE, other) for other in Family if other is not family):
        kernel.links.unbind(IPVS_DEVICE, kernel.links.bound(IPVS_DEVICE, family))
    else:
        kernel.links.delete(IPVS_DEVICE)
