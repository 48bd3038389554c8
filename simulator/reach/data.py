"""The map as JSON. Scripts rely on these fields."""

from typing import Any

import msgspec

from simulator.reach.chart import Chart, Row


def as_json(chart: Chart) -> str:
    names = [f"{each.key}:{each.port_label}" for each in chart.targets]
    data = {
        "ports": [
            {"id": name, "service": each.key, "port": each.port, "protocol": each.protocol.name}
            for name, each in zip(names, chart.targets, strict=True)
        ],
        "clients": [_client(row, names) for row in chart.rows],
        "omissions": chart.omissions,
        "without": chart.consequences,
    }
    return msgspec.json.format(msgspec.json.encode(data), indent=2).decode()


def _client(row: Row, names: list[str]) -> dict[str, Any]:
    query = row.failed_query
    return {
        "kind": row.client.kind,
        "name": row.client.key,
        "pods": len(row.client.pods),
        "noDNS": query and {"reason": query.reason, "caveats": query.caveats},
        "reaches": dict(zip(names, row.accesses, strict=True)),
    }
