"""What other programs do to a fake kernel's rules, for each mode."""

from functools import partial

from proxy.backends.nftables.sets import TABLE_NAME
from proxy.kernel.iptables.api import FILTER, NAT, DeleteChain, SetChain
from proxy.kernel.ipvs.api import Change, Verb
from proxy.kernel.links.api import IPVS_DEVICE
from proxy.kernel.nftables.api import DeleteElements, DeleteTable, FlushChain, TableId
from tests.support import hns


def _edit_nftables(operations_for, kernel, family):
    table_id = TableId(family, TABLE_NAME)
    if table := kernel.nftables.read(table_id):
        kernel.nftables.commit_as_another_program(table_id, operations_for(table))


def _flush_sets(table):
    return [DeleteElements(name, list(held)) for name, held in table.elements.items() if held]


def _flush_iptables(name, kernel, family, deletes_chains=False):
    table = kernel.iptables.read(family, name)
    operations = [
        DeleteChain(chain) if deletes_chains and chain not in table.policies else SetChain(chain)
        for chain in table.chains
    ]
    kernel.iptables.commit(family, name, operations)


def _clear_ipvs(kernel, family):
    kernel.ipvs.apply([Change(Verb.DELETE, each) for each in kernel.ipvs.virtual_servers()])


def _delete_device(kernel, family):
    if kernel.links.exists(IPVS_DEVICE):
        kernel.links.delete(IPVS_DEVICE)


def _flush_ipsets(kernel, family):
    for name in kernel.ipsets.names():
        kernel.ipsets.remove(name, kernel.ipsets.entries(name))


_OF_IPTABLES = [
    partial(_flush_iptables, table, deletes_chains=deletes_chains)
    for table in (NAT, FILTER)
    for deletes_chains in (False, True)
]
# Each takes the kernel and a family.
VANDALS = {
    "nftables": [
        partial(_edit_nftables, lambda table: [DeleteTable()]),
        partial(_edit_nftables, lambda table: list(map(FlushChain, table.chains))),
        partial(_edit_nftables, _flush_sets),
    ],
    "iptables": _OF_IPTABLES,
    "ipvs": [*_OF_IPTABLES, _clear_ipvs, _delete_device, _flush_ipsets],
    "kernelspace": hns.VANDALS,
}
