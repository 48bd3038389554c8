"""`close-connections`, when slices are deleted and the watch of Services has yet to say why."""

import pytest

from e2e.lab.objects import endpoint, endpoint_slice, service
from e2e.lab.waiting import wait_until
from tests.support.daemon_lab import WEB, complaints, metric, start

PASSES = "conntrack_reconciler_sync_duration_seconds_count"


@pytest.mark.parametrize(("is_deleted", "verdict"), [(True, "delivered"), (False, "rejected")])
def test_the_loss_of_a_slice_resets_only_a_live_services_connections(lab, is_deleted, verdict):
    web = service("web", "10.96.0.10")
    web["metadata"]["annotations"] = {"kube-proxy-py/close-connections": "true"}
    # The Service stays in the proxy's view, as in a foreground deletion.
    web["metadata"]["finalizers"] = ["example.com/hold"]
    lab.apply(web, endpoint_slice("web", [endpoint("10.244.2.11", "node-2")]))
    proxy = start(lab)
    wait_until(lambda: metric(lab, PASSES) == 1, "the first search")
    with lab.flow(WEB) as flow:
        assert flow.ask().verdict == "delivered"
        if is_deleted:
            lab.api.delete("Service", "default/web")
        lab.api.delete("EndpointSlice", "default/web-ipv4")
        wait_until(lambda: metric(lab, PASSES) == 2, "the next search")
        assert flow.ask().verdict == verdict
    assert complaints(proxy) == []
