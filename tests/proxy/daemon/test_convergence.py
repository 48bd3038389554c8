from random import Random

import pytest

from proxy.backends import mode_names
from tests.support.loop_rig import LoopRig
from tests.support.planning import endpoints, service


def random_object(random):
    n = random.randrange(1, 6)
    if random.random() < 0.4:
        ports = [{"port": 80, "nodePort": random.choice([0, 30000 + n])}]
        return service(f"s{n}", f"10.96.0.{n}", f"fd00:10:96::{n}", type="NodePort", ports=ports)
    family, prefix = random.choice([("IPv4", "10.244.2."), ("IPv6", "fd00:10:244:2::")])
    hosts = random.sample(range(1, 9), random.randrange(4))
    return endpoints(f"s{n}", *(f"{prefix}{host}" for host in hosts), family=family)


@pytest.mark.parametrize("mode", mode_names())
def test_after_failing_kernel_calls_a_restart_finds_nothing_to_mend(mode):
    random, objects = Random(0), {}
    rig = LoopRig(f"--proxy-mode={mode}")
    rig.kernel.faults.fail_at_random(0.1)
    for _ in range(200):
        each = random_object(random)
        if random.random() < 0.2:
            objects.pop((type(each), each.key), None)
            rig.deliver(deleted=[each])
        else:
            objects[type(each), each.key] = each
            rig.deliver(each)
        rig.run_for(random.choice([0, 0.5, 2]))
    assert any(result.error for _, result in rig.syncs)
    rig.kernel.faults.fail_at_random(0)
    rig.run_for(10)

    restarted = LoopRig(f"--proxy-mode={mode}", kernel=rig.kernel)
    restarted.deliver(*objects.values())
    assert [(result.error, result.differed) for _, result in restarted.syncs] == [(None, False)] * 2
