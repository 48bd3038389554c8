"""The collector runs rarely, and counts neither bytes nor API objects, so cycles cost dearly."""

import errno
import gc
import weakref

from proxy.daemon import app
from simulator.inputs.reader import collector_paused
from tests.support.loop_rig import LoopRig
from tests.support.planning import endpoints, service


class Batch:
    pass


@collector_paused()
def test_a_failed_sync_lets_go_of_what_it_built():
    batches = weakref.WeakSet()

    def send():
        batches.add(batch := Batch())
        raise OSError(errno.ENOMEM, f"no room for {batch}")

    def commit(*_):
        try:
            send()
        except OSError as error:
            raise OSError("refused") from error

    rig = LoopRig()
    rig.kernel.nftables.commit = commit
    rig.deliver(service("web", "10.96.0.10"), endpoints("web", "10.244.2.1"))
    rig.run_for(20)
    assert sum(bool(result.error) for _, result in rig.syncs) > 4
    rig.syncs.clear()
    assert not batches


def test_the_collector_is_on_again_after_the_first_sync(monkeypatch):
    rig, seen = LoopRig(), []
    rig.kernel.faults.fail_at_random(1)
    rig.deliver(service("web", "10.96.0.10"))

    def wait():
        seen.append(gc.isenabled())
        rig.clock.now = rig.loop.due_at()
        rig.kernel.faults.fail_at_random(len(seen) < 3)

    monkeypatch.setattr(rig.loop, "wait", wait)
    monkeypatch.setattr(gc, "freeze", lambda: seen.append("frozen"))
    app._sync_at_first(rig.loop)
    assert seen == [False] * (len(seen) - 1) + ["frozen"]
    assert gc.isenabled()
