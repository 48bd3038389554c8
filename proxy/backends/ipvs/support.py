"""Finds out whether a host can run IPVS mode, by trying each thing that it needs."""

import errno
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from proxy.backends import load_mode
from proxy.backends.api import UnsupportedError
from proxy.backends.ipvs.chains import DISCARD
from proxy.kernel.api import Kernel
from proxy.kernel.ipset.api import SetSpec, SetType
from proxy.kernel.ipvs.api import Change, Listener, Verb, VirtualServer
from proxy.kernel.links.api import IPVS_DEVICE
from proxy.net import Family, Transport
from proxy.settings import Settings

_PROBE_SET = "KUBE-PROBE"
_PROBE_DEVICE = "kube-probe0"


def check_support(kernel: Kernel, family: Family, settings: Settings) -> None:
    _try_scheduler(kernel, family, settings.ipvs.scheduler)
    no_sets = "ipset (the modules ip_set and ip_set_hash_ipportnet)"
    with _lacking({errno.EOPNOTSUPP: no_sets, errno.EINVAL: no_sets}):
        # A probe that is there already was left by a start that was cut short.
        with suppress(FileExistsError):
            kernel.ipsets.create(SetSpec(_PROBE_SET, SetType.IP_PORT_NET, family))
        kernel.ipsets.destroy(_PROBE_SET)
    if not kernel.links.exists(IPVS_DEVICE):
        with _lacking({errno.EOPNOTSUPP: "dummy interfaces (the module dummy)"}):
            with suppress(FileExistsError):
                kernel.links.add_dummy(_PROBE_DEVICE)
            kernel.links.delete(_PROBE_DEVICE)
    load_mode("iptables").check_support(kernel, family, settings)


def _try_scheduler(kernel: Kernel, family: Family, scheduler: str) -> None:
    probe = VirtualServer(Listener(DISCARD[family], Transport.TCP, 9), scheduler)
    no_scheduler = f"IPVS scheduler {scheduler!r} (see --ipvs-scheduler)"
    lacks: dict[int | None, str] = {
        errno.EOPNOTSUPP: "IPVS (the module ip_vs)",
        errno.EAFNOSUPPORT: f"IPVS for {family}",
        errno.ENOENT: no_scheduler,
        errno.EINVAL: no_scheduler,
    }
    with _lacking(lacks), suppress(FileExistsError):
        kernel.ipvs.apply([Change(Verb.ADD, probe), Change(Verb.DELETE, probe)])


@contextmanager
def _lacking(meanings: Mapping[int | None, str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in meanings:
            raise
        raise UnsupportedError(f"this kernel has no {meanings[error.errno]}") from error
