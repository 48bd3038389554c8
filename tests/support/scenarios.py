"""A small scenario to vary."""

import yaml

from simulator.inputs import parse
from simulator.scenarios.loader import scenario_from


def web(name="web", **spec):
    spec = {"type": "LoadBalancer", "ports": [{"name": "http", "port": 80}], **spec}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def send(expect, source="client", to="svc/web:80", **more):
    return {"send": {"from": source, "to": to, **more}, "expect": expect}


def scenario_text(*steps, **fields):
    document = {
        "scenarioVersion": 1,
        "pods": {"client": "node-1", "web-1": "node-1", "web-2": "node-2"},
        "objects": [web()],
        "endpoints": {"web": ["web-1", "web-2"]},
        "steps": list(steps) or [send("delivered")],
    }
    return yaml.safe_dump(document | fields)


def scenario(*steps, **fields):
    [source] = parse(scenario_text(*steps, **fields), "story.yaml")
    return scenario_from(source)
