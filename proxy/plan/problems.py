"""What a node tells an object's owner when it can't honour all of that object."""

from msgspec import Struct

from proxy.cluster.objects import Key

# The reasons of the Events that a Problem may call for.
ADDRESS_CONFLICT = "AddressConflict"
AFFINITY_FULL = "AffinityFull"
ENDPOINT_REFUSED = "EndpointRefused"
HNS_REFUSED = "HnsRefused"
INVALID_ANNOTATION = "InvalidAnnotation"
RULES_REFUSED = "RulesRefused"
UNSUPPORTED = "UnsupportedFeature"


class Problem(Struct, frozen=True, order=True):
    """A part of an object that this node doesn't honour."""

    kind: str
    key: Key
    field: str
    message: str
    # The reason of the Event that tells the object's owner, if one is posted.
    event: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.key}: {self.field}: {self.message}"
