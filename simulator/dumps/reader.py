"""Finds the output of each program in a dump, by its shape, and loads it."""

import re
from collections.abc import Callable, Mapping, Sequence

from simulator.dumps import interfaces, ipset, iptables, ipvs, routes, sockets
from simulator.dumps.dump import Dump
from simulator.dumps.iptables_listings import LISTING_START
from simulator.dumps.limits import MAX_JSON_DOCUMENTS, MAX_STRAY_LINES
from simulator.dumps.lines import Lines, error_at
from simulator.dumps.nft import listing
from simulator.dumps.nft.from_json import read_json
from simulator.dumps.nft.listing import ListedTable
from simulator.dumps.nft.tables import FAMILIES, ids_of, is_walked, load_table
from simulator.inputs.build import collector_paused
from simulator.inputs.reader import STDIN, read_text
from simulator.inputs.wording import Assumptions, some_of

OPENING = "# kube-proxy-sim collect, on host "
CLOSING = "# end of kube-proxy-sim collect"
LEFT_OUT = "# not collected: "
NO_BRIDGE_NETFILTER = "# br_netfilter is not loaded"
WHOLE_NETWORK = "# every link, tunnel end, routing table and policy is listed"

_FORMATS = "nft list ruleset, iptables-save or ipvsadm-save -n"
_SYSCTL = re.compile(r"(net\.[^\s=]+) ?= ?(\d{1,10})$")
_OTHER_FORMATS = {
    r'\[\{"(ifindex|dst)"': "this is from ip -json; leave that option out",
    interfaces.IFCONFIG: "this is from ifconfig; use ip address",
    r"(chain|set|map) \S+ \{|elements = |\}$": "the dump is truncated: this is in no table",
    r"apiVersion: ": "this is a manifest, which -f takes",
}


def read_dump(sources: Sequence[str], node: str = "") -> Dump:
    """Files, or "-", that are all from one node. Raises InputError."""
    return parse_dump({STDIN if each == "-" else each: read_text(each) for each in sources}, node)


@collector_paused()
def parse_dump(texts: Mapping[str, str], node: str = "") -> Dump:
    """Each text is by the name of its file."""
    reader = _Reader(Dump(files=list(texts), node=node))
    for file, text in texts.items():
        reader.read(Lines(text, file))
    return reader.finish()


class _Reader:
    def __init__(self, dump: Dump) -> None:
        self._dump = dump
        self._notes, self._gaps = Assumptions(), Assumptions()
        self._nftables: dict[tuple[str, str], ListedTable] = {}
        self._iptables = iptables.SaveReader(self._notes, self._gaps)
        self._ipvs = ipvs.ServerReader(dump)
        self._ipsets = ipset.SetReader(dump.kernel)
        self._is_open = self._was_collected = False
        self._stray_lines = self._json_documents = 0
        links, routing = interfaces.LinkReader(dump), routes.RouteReader(dump)
        readers: dict[str, Callable[[str, Lines], None]] = {
            listing.TABLE.pattern: self._read_table,
            r'\{\s*("nftables"|$)': self._read_json,
            iptables.START: self._iptables.read,
            LISTING_START: self._iptables.read_listing,
            ipset.LISTING_START: self._ipsets.read_listing,
            ipvs.START: self._ipvs.read,
            interfaces.ADDRESS_START: links.read_address,
            interfaces.NEIGHBOUR_START: links.read_neighbour,
            routes.ROUTE_START: routing.read_route,
            routes.TABLE_START: routing.read_table_row,
            routes.POLICY_START: routing.read_policy,
            sockets.START: sockets.SocketReader(dump.fabric).read,
            _SYSCTL.pattern: self._read_sysctl,
            "|".join(
                (OPENING, CLOSING, LEFT_OUT, NO_BRIDGE_NETFILTER, WHOLE_NETWORK)
            ): self._read_remark,
        }
        self._readers: list[tuple[Callable[[str], object], Callable[[str, Lines], None]]] = [
            (self._ipsets.claims, self._ipsets.read),
            *((re.compile(start).match, read) for start, read in readers.items()),
        ]

    def read(self, lines: Lines) -> None:
        self._iptables.find_warnings(lines)
        for line in lines:
            read = next((read for starts, read in self._readers if starts(line)), self._pass_over)
            read(line, lines)
            if lines.is_at_open_end and read in (self._ipvs.read, self._ipsets.read):
                # These formats have no closing line, and a number may have lost its last digits.
                self._notes.add("The dump is whole, though this line has no end", lines.origin)
        self._iptables.close(lines)
        if self._is_open:
            raise lines.truncated(f"it lacks its last line, `{CLOSING}`")

    def finish(self) -> Dump:
        dump, kernel = self._dump, self._dump.kernel
        legacy = self._iptables.missing_programs()
        if not (self._nftables or self._iptables.tables or self._ipvs.count or self._was_collected):
            expected = " and ".join(legacy) or _FORMATS
            raise error_at(some_of(dump.files), f"no rules are here; expected those of {expected}")
        for program in legacy:
            statement = (
                "The legacy tables that iptables warns of are empty, for lack of the output of"
            )
            self._gaps.add(statement, program)
        for rank, table in enumerate(self._nftables.values()):
            dump.table_ranks |= dict.fromkeys(ids_of(table), rank)
            if not self._iptables.covers(table):
                self._load_nftables(table)
        self._iptables.load(kernel)
        self._ipsets.load()
        self._ipvs.load()
        dump.assumptions += self._notes.sentences()
        dump.gaps += self._gaps.sentences()
        return dump

    def _load_nftables(self, table: ListedTable) -> None:
        is_ip = table.family in FAMILIES
        for name, chain in table.chains.items():
            if chain.attachment and chain.rules and not (is_ip and is_walked(chain.attachment)):
                statement = "Chains outside IP's five hooks let every packet pass"
                self._gaps.add(statement, f"{name} in {table.family} {table.name}")
        if iptables.is_managed(table) and any(chain.rules for chain in table.chains.values()):
            statement = "Took these tables of iptables from nft, which hides some of their matches"
            self._notes.add(f"{statement} (add iptables-save)", f"{table.family} {table.name}")
        load_table(table, self._dump.kernel)

    def _read_table(self, line: str, lines: Lines) -> None:
        self._keep(listing.read_table(line, lines))

    def _read_json(self, line: str, lines: Lines) -> None:
        self._json_documents += 1
        if self._json_documents > MAX_JSON_DOCUMENTS:
            raise lines.error(f"more than the limit of {MAX_JSON_DOCUMENTS} JSON documents")
        for table in read_json(lines):
            self._keep(table)

    def _keep(self, table: ListedTable) -> None:
        first = self._nftables.setdefault((table.family, table.name), table)
        if first is not table:
            raise error_at(table.origin, f"table {table.name} was already given at {first.origin}")

    def _read_sysctl(self, line: str, lines: Lines) -> None:
        name, _, value = line.partition("=")
        self._dump.sysctls[name.strip()] = int(value)

    def _read_remark(self, line: str, lines: Lines) -> None:
        if line.startswith(LEFT_OUT):
            self._gaps.add("What collect could not read holds no rules", line[len(LEFT_OUT) :])
        elif line.startswith(CLOSING):
            self._is_open = False
        elif line.startswith(NO_BRIDGE_NETFILTER):
            self._dump.lacks_bridge_netfilter = True
        elif line.startswith(WHOLE_NETWORK):
            self._dump.fabric.is_complete = True
        elif self._was_collected:
            raise lines.error("a second node's dump starts here; give each its own --dump")
        else:
            self._is_open = self._was_collected = True
            self._dump.host_name = line.removeprefix(OPENING)

    def _pass_over(self, line: str, lines: Lines) -> None:
        self._iptables.take_hint(line)
        if line.startswith("#"):
            return
        for sign, advice in _OTHER_FORMATS.items():
            if re.match(sign, line):
                raise lines.error(advice)
        self._stray_lines += 1
        if self._stray_lines > MAX_STRAY_LINES:
            raise lines.error(f"over {MAX_STRAY_LINES:,} lines so far are not from {_FORMATS}")
        self._notes.add("Passed over lines that are no program's dump", lines.origin)
