"""Makes decoded slices share the values that most have in common, to save memory."""

from functools import lru_cache

from msgspec.structs import force_setattr

from proxy.cluster.objects import EndpointSlice


# Room for the names of the largest cluster's nodes and namespaces.
@lru_cache(maxsize=1 << 14)
def _shared(value: object) -> object:
    """The first that was seen of all that equal it."""
    return value


def share_values(decoded: object) -> None:
    """Each value is swapped for an equal one, so a frozen object stays what it was."""
    if not isinstance(decoded, EndpointSlice):
        return  # Only slices are both many and kept.
    force_setattr(decoded, "ports", _shared(decoded.ports))
    force_setattr(decoded, "address_type", _shared(decoded.address_type))
    force_setattr(decoded.metadata, "namespace", _shared(decoded.metadata.namespace))
    for each in decoded.endpoints or ():
        force_setattr(each, "conditions", _shared(each.conditions))
        force_setattr(each, "node_name", _shared(each.node_name))
