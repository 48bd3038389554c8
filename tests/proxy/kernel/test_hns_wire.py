"""HNS's replies at their least tidy, and its outages."""

import json

import pytest

from e2e.windows.documents import DocumentHns
from fakes.hns import FakeHns
from proxy.kernel.hns import wire
from proxy.kernel.hns.api import Balancer, Code, Endpoint, HnsError
from proxy.kernel.hns.client import HnsClient
from tests.support.hns import subnets


def test_fields_may_be_absent_null_or_malformed():
    assert wire.read_balancer('{"PortMappings":null,"SourceVIP":"0.0.0.0"}') == Balancer(
        frozenset(), (), ()
    )
    odd = {"MacAddress": "?", "IpConfigurations": [{}], "Policies": [{"Type": "ProviderAddress"}]}
    assert wire.read_endpoint(json.dumps(odd)) == Endpoint("", ())


def test_a_networks_routes_are_read_whatever_their_case():
    route = {"DestinationPrefix": "10.244.2.0/24", "ProviderAddress": "192.0.2.2"}
    policies = [{"Type": "remotesubnetroute", "Settings": each} for each in (route, {}, [])]

    found = wire.read_network(json.dumps({"ID": "AB", "Type": "overlay", "Policies": policies}))

    assert (found.id, found.is_overlay) == ("ab", True)
    assert found.remote_subnets == subnets(n2="10.244.2.0/24")


@pytest.mark.parametrize("text", ["", "null", "{}", '["a"', "\ud800"])
def test_a_reply_that_is_no_list_is_an_error_and_not_an_empty_list(text):
    with pytest.raises(HnsError, match="unreadable"):
        wire.read_ids(text)


@pytest.mark.parametrize(
    ("result", "record", "code", "words"),
    [
        (-2147023179, "", Code.SERVICE_DOWN, "service down"),
        (
            0,
            '{"Success":false,"Error":"Taken. ","ErrorCode":2151350291}',
            Code.PORT_TAKEN,
            "Taken.",
        ),
        (0, "not JSON", Code.FAILED, "not JSON"),
    ],
)
def test_an_error_is_read_from_the_result_or_the_record(result, record, code, words):
    error = wire.read_error("HcnCall", result, record)
    assert (error.code, str(error)) == (code, f"HcnCall: {words} (0x{code:08X})")


@pytest.mark.parametrize("code", [Code.SERVICE_DOWN, Code.FAILED])
def test_a_failure_to_read_what_exists_is_not_absence(code):
    fake = FakeHns()
    key = fake.add_balancer(Balancer(frozenset(), (), ()))
    fake.fail_next("balancer", code, times=2)
    client = HnsClient(DocumentHns(fake), fake.host_mac)

    for call in (client.balancer, client.delete_balancer):
        with pytest.raises(HnsError):
            call(key)
