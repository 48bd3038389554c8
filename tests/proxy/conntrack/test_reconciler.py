import errno
from itertools import permutations

import pytest

from fakes.kernel import FakeKernel
from proxy.conntrack.frontends import Stray
from proxy.conntrack.handshakes import GRACE_SECONDS
from proxy.conntrack.reconciler import FlowReconciler
from proxy.kernel.conntrack.api import Direction, Flow
from proxy.net import Family, Transport, parse_address
from tests.support.errors import refused
from tests.support.planning import changes, endpoint, endpoints, planner, service

PORT = {"name": "", "protocol": "UDP"}
DNS = service("dns", "10.96.0.10", ports=[PORT | {"port": 53, "nodePort": 30053}])
OLD, NEW, CLIENT = "10.244.1.1", "10.244.1.2", parse_address("10.244.1.9")
CLUSTER_IP, NODE_PORT = ("10.96.0.10", 53), ("192.0.2.1", 30053)


def backed_by(*entries, port=5353):
    return endpoints("dns", *entries, ports=[PORT | {"port": port}])


class Node:
    def __init__(self, *objects):
        self.kernel = FakeKernel()
        self.kernel.links.add_interface("eth0", [parse_address(NODE_PORT[0])])
        self.planner = planner()
        self.plan = self.planner.plans[Family.IPV4]
        # What the API server would say of any Service, and the Services that it was asked about.
        self.answer, self.asked = lambda: True, []
        self.reconciler = FlowReconciler(self.kernel, Family.IPV4, is_live=self._is_live)
        self.ports = iter(range(40000, 50000))
        self.sync(*objects)

    def _is_live(self, key, _):
        self.asked.append(key)
        return self.answer()

    def sync(self, *objects, deleted=()):
        update = self.planner.update(changes(*objects, deleted=deleted))
        self.reconciler.note(self.plan, update.changed[Family.IPV4])
        return self.reconciler.run_pass()

    def flow(self, to, reached=None, protocol=Transport.UDP, **state):
        port, (host, target) = next(self.ports), reached or to
        original = Direction(CLIENT, port, parse_address(to[0]), to[1])
        flow = Flow(
            protocol, original, Direction(parse_address(host), target, CLIENT, port), **state
        )
        self.kernel.conntrack.track(flow, seconds=60)
        return flow

    def has(self, flow):
        return self.kernel.conntrack.find(flow.protocol, flow.original) is not None


@pytest.mark.parametrize("frontend", [CLUSTER_IP, NODE_PORT])
@pytest.mark.parametrize(
    "change",
    [
        {"objects": [backed_by(NEW)]},
        {"objects": [backed_by()]},
        {"objects": [backed_by(OLD, port=1053)]},
        {"deleted": [DNS]},
    ],
    ids=["replaced", "scaled to zero", "port changed", "deleted"],
)
def test_a_flow_to_an_endpoint_that_went_is_deleted(frontend, change):
    node = Node(DNS, backed_by(OLD))
    flow = node.flow(frontend, (OLD, 5353))
    assert node.sync(*change.get("objects", ()), deleted=change.get("deleted", ())) == 1
    assert not node.has(flow)


@pytest.mark.parametrize("frontend", [CLUSTER_IP, NODE_PORT])
def test_a_client_that_came_before_the_first_endpoint_gets_a_new_flow(frontend):
    node = Node(DNS)
    flow = node.flow(frontend)
    node.sync(backed_by(NEW))
    assert not node.has(flow)


@pytest.mark.parametrize("other_services", [0, 20], ids=["filtered dumps", "one dump"])
def test_only_flows_to_the_address_and_port_go(other_services):
    node = Node(DNS, backed_by(OLD, NEW))
    spared = [
        node.flow(CLUSTER_IP, (NEW, 5353)),
        node.flow(CLUSTER_IP, (OLD, 5353), Transport.TCP),
        node.flow(("10.96.0.11", 53), (OLD, 5353)),
        node.flow(("10.96.0.10", 54), (OLD, 5353)),
        node.flow(("198.51.100.1", 30053)),
        node.flow((OLD, 5353)),
    ]
    node.flow(CLUSTER_IP, (OLD, 5353))
    others = [
        service(f"s{n}", f"10.96.1.{n}", ports=[PORT | {"port": 53}]) for n in range(other_services)
    ]
    assert node.sync(backed_by(NEW), *others) == 1
    assert all(map(node.has, spared))


def test_a_draining_endpoint_keeps_its_flows():
    node = Node(DNS, backed_by(OLD))
    flow = node.flow(CLUSTER_IP, (OLD, 5353))
    node.sync(backed_by(endpoint(OLD, ready=False, terminating=True), NEW))
    assert node.has(flow)


def test_an_address_frontend_owns_its_flows_even_on_a_node_port_number():
    ports = [PORT | {"port": 30053}]
    squatter = service("b", "10.96.0.2", ports=ports, externalIPs=[NODE_PORT[0]])
    node = Node(DNS, backed_by(OLD), squatter, endpoints("b", "10.244.2.2", ports=ports))
    flow = node.flow(NODE_PORT, ("10.244.2.2", 30053))
    node.sync(backed_by(NEW))
    assert node.has(flow)


def test_a_restart_clears_only_what_went_stale_meanwhile():
    node = Node()
    healthy, stale = (node.flow(CLUSTER_IP, (pod, 5353)) for pod in (NEW, OLD))
    node.sync(DNS, backed_by(NEW))
    assert (node.has(healthy), node.has(stale)) == (True, False)


def test_a_pass_that_fails_is_made_again():
    node = Node(DNS, backed_by(OLD))
    node.flow(CLUSTER_IP, (OLD, 5353))
    node.kernel.faults.fail_next()
    with refused(errno.ENOMEM):
        node.sync(backed_by(NEW))
    assert node.reconciler.run_pass() == 1


def test_passes_that_keep_failing_back_off(monkeypatch):
    node, pauses = Node(DNS, backed_by(OLD)), []

    def sleep(seconds):
        pauses.append(seconds)
        if len(pauses) == 7:
            raise SystemExit
        node.kernel.faults.fail_next()

    monkeypatch.setattr("proxy.conntrack.reconciler.time.sleep", sleep)
    node.kernel.faults.fail_next()
    node.reconciler.note(node.plan, [], recheck_all=True)
    with pytest.raises(SystemExit):
        node.reconciler.run()
    assert pauses == [1, 2, 4, 8, 16, 30, 30]


def test_flows_that_began_while_the_rules_were_missing_are_cleared_on_request():
    node = Node(DNS, backed_by(OLD))
    node.flow(CLUSTER_IP)
    assert node.sync(backed_by(OLD, NEW)) == 0
    node.reconciler.note(node.plan, [], recheck_all=True)
    assert node.reconciler.run_pass() == 1


WEB = service("web", "10.96.0.10", ports=[{"name": "", "port": 53, "nodePort": 30053}])


def web_on(*entries):
    return endpoints("web", *entries, ports=[{"name": "", "port": 8080}])


@pytest.mark.parametrize("frontend", [CLUSTER_IP, NODE_PORT])
@pytest.mark.parametrize(
    ("before", "reached", "change"),
    [
        ([], None, {"objects": [WEB, web_on(NEW)]}),
        ([WEB], None, {"objects": [web_on(NEW)]}),
        ([WEB, web_on(OLD)], (OLD, 8080), {"objects": [web_on(NEW)]}),
        (
            [WEB, web_on(OLD)],
            (OLD, 8080),
            {"objects": [web_on(endpoint(OLD, ready=False, terminating=True), NEW)]},
        ),
        ([WEB, web_on(OLD)], (OLD, 8080), {"deleted": [WEB]}),
    ],
    ids=["no Service", "no endpoint", "replaced", "draining", "deleted"],
)
def test_an_unanswered_tcp_flow_is_cleared_and_an_open_one_never(frontend, before, reached, change):
    node = Node(*before)
    stuck, working = (
        node.flow(frontend, reached, Transport.TCP, is_opening=each) for each in (True, False)
    )
    elsewhere = node.flow(("10.96.0.11", 53), reached, Transport.TCP, is_opening=True)
    assert node.sync(*change.get("objects", ()), deleted=change.get("deleted", ())) == 1
    node.kernel.clock.now += GRACE_SECONDS
    assert [node.has(each) for each in (stuck, working, elsewhere)] == [False, True, True]


def test_a_tcp_flow_may_go_on_waiting_for_an_endpoint_that_is_still_there():
    node = Node(WEB, web_on(OLD, NEW))
    node.flow(CLUSTER_IP, (NEW, 8080), Transport.TCP, is_opening=True)
    assert node.sync(web_on(NEW)) == 0


def test_a_change_that_only_adds_endpoints_searches_for_nothing():
    node = Node(WEB, web_on(OLD))
    node.kernel.conntrack.flows = None
    assert node.sync(web_on(OLD, NEW)) == 0


def test_udp_does_not_wait_while_the_search_for_tcp_flows_rests():
    node = Node(WEB, web_on(OLD), DNS, backed_by(OLD))
    node.reconciler.note(node.plan, [], recheck_all=True)
    passes = []

    def run_pass(protocols):
        passes.append(protocols)
        raise SystemExit

    node.reconciler.run_pass = run_pass
    with pytest.raises(SystemExit):
        node.reconciler.run()
    assert passes == [[Stray.DATAGRAMS, Stray.CONNECTIONS]]


def test_inherited_frontends_lose_only_the_flows_that_no_service_serves_now():
    node = Node(DNS, backed_by(OLD))
    gone = "10.96.0.11", 53
    spared = [node.flow(NODE_PORT, (OLD, 5353)), node.flow(gone)]
    stale = node.flow(gone, (OLD, 5353))
    node.reconciler.inherit({(parse_address(gone[0]), 53), (None, NODE_PORT[1])})
    assert node.reconciler.run_pass() == 1
    assert [node.has(each) for each in (stale, *spared)] == [False, True, True]


def closing(port_name=""):
    ports = [{"name": port_name, "port": 53, "nodePort": 30053}]
    return service("web", "10.96.0.10", ports=ports, extras={"close-connections": "true"})


FIRST, SECOND = endpoints("web", OLD, name="first"), endpoints("web", NEW, name="second")


def connected(*objects):
    node = Node(*objects)
    for frontend in (CLUSTER_IP, NODE_PORT):
        for pod in (OLD, NEW):
            node.flow(frontend, (pod, 8080), Transport.TCP)
    return node


@pytest.mark.parametrize("order", list(permutations([closing(), FIRST, SECOND])))
def test_a_deleted_service_keeps_its_connections_in_whichever_order_the_news_comes(order):
    node = connected(*order)
    node.answer = lambda: False
    for each in order:
        assert node.sync(deleted=[each]) == 0
        node.reconciler.note(node.plan, [], recheck_all=True)
        assert node.reconciler.run_pass() == 0


@pytest.mark.parametrize(("is_live", "closed"), [(True, 2), (False, 0)])
def test_a_restart_may_list_a_service_that_has_gone_since(is_live, closed):
    node = connected()
    node.answer = lambda: is_live
    assert node.sync(closing(), SECOND) == closed


def test_a_live_service_loses_a_deleted_slices_connections_after_one_question():
    node = connected(closing(), FIRST, SECOND)
    assert node.sync(deleted=[FIRST]) == 2
    assert node.sync(endpoints("web", name="second")) == 2
    assert node.asked == ["ns/web"]


def test_nothing_is_asked_without_a_connection_to_close():
    node = Node(closing(), FIRST, SECOND)
    node.sync(deleted=[FIRST])
    assert node.asked == []


def test_an_answer_does_not_cover_a_slice_that_goes_while_it_is_awaited():
    node = connected(closing(), FIRST, SECOND)

    def answer():
        node.answer = lambda: False
        node.reconciler.note(
            node.plan, node.planner.update(changes(deleted=[SECOND])).changed[Family.IPV4]
        )
        return True

    node.answer = answer
    assert node.sync(deleted=[FIRST]) == 2
    assert node.reconciler.run_pass() == 0


@pytest.mark.parametrize(("heard", "closed"), [([], 2), ([closing()], 0)])
def test_without_an_answer_the_watches_decide(heard, closed):
    node = connected(closing(), FIRST, SECOND)

    def answer():
        update = node.planner.update(changes(deleted=heard))
        node.reconciler.note(node.plan, update.changed[Family.IPV4])
        raise TimeoutError

    node.answer = answer
    assert node.sync(deleted=[FIRST]) == closed


def test_a_renamed_port_keeps_its_connections_while_the_slices_have_the_old_name():
    assert connected(closing(), FIRST, SECOND).sync(closing("http")) == 0
