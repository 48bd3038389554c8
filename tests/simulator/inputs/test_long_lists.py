"""A List that is read an item at a time gives what it would if it were read whole."""

import json
import sys
import tracemalloc

import pytest
import yaml

from e2e.bench.simulator import clusters, files
from simulator.cli import main, progress
from simulator.inputs import long_lists, read_file, read_sources, reader
from simulator.inputs.long_lists import lines
from simulator.model.cluster import InputError


def export():
    """Its Services have faults that are found through their pods' packed fields."""
    items = json.loads(json.dumps(list(clusters.documents(clusters.Shape("export", 4, 2, 2)))))
    items[2]["spec"]["ports"][0]["targetPort"] = "web"
    items[4]["spec"]["ports"][0]["targetPort"] = 8081
    items[4]["metadata"]["annotations"]["note"] = "café ☕"
    items[-1]["spec"]["containers"][0]["ports"][0]["containerPort"] = "80"
    return {"apiVersion": "v1", "items": items, "kind": "List"}


JSON = json.dumps(export(), indent=4, ensure_ascii=False) + "\n"
YAML = yaml.safe_dump(export(), allow_unicode=True)
HEAD, _, REST = YAML.partition("items:\n")
ITEMS, _, TAIL = REST.partition("kind: List")
PORT = "      port: 80\n"
# These take the quick way.
USUAL = {
    "JSON": JSON.encode(),
    "YAML": YAML.encode(),
    "compact JSON": json.dumps(export()).encode(),
    "kind first": json.dumps({"kind": "List", "metadata": {}} | export(), indent=1).encode(),
    "indented items": f"items:\n  {ITEMS.replace(chr(10), chr(10) + '  ')[:-2]}kind: List".encode(),
    "items last": f"# note\n---\nkind: List\nitems:\n{ITEMS[:-1]}".encode(),
    "repeated key": YAML.replace(PORT, f"      port: 1\n{PORT}").encode(),
    "comments": YAML.replace("\n- ", "\n\n# next\n- ").encode(),
    "JSON with points": JSON.replace(": 80,", ": 80.0,").encode(),
    "Latin-1": JSON.encode("latin-1", "replace"),
} | {
    f"{name} in {encoding} with CRLF": text.replace("\n", "\r\n").encode(encoding)
    for name, text in {"JSON": JSON, "YAML": YAML}.items()
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32")
}
UNUSUAL = {
    "two JSON Lists": JSON + JSON,
    "two YAML Lists": f"{YAML}---\n{YAML}",
    "CR alone": JSON.replace("\n", "\r"),
    "trailing comma": JSON.replace('"List"', '"List",'),
    "broken JSON": JSON.replace('"port": 80,', '"port": 80]', 1),
    "broken YAML": YAML.replace(PORT, "      port: 80: 1\n", 1),
    "cut in quotes": YAML[: YAML.rindex("'True") + 3],
    "half a character": JSON.replace("café", r"\ud800"),
    "not a number": JSON.replace('"priority": 0', '"priority": NaN'),
    "deep JSON": JSON.replace('"priority": 0', f'"priority": {"[" * 197}{"]" * 197}'),
    "deep YAML": YAML.replace("priority: 0", f"priority: {'[' * 197}{']' * 197}"),
    "aliases": YAML.replace("port: 80\n", "port: &p 80\n", 1).replace("port: 80\n", "port: *p\n"),
    "dash in quotes": YAML.replace("café ☕", '"a\n- b"'),
    "items in quotes": f'note: "\nitems:\n- 0\n"\n{YAML}',
    "other items first": JSON.replace("{", '{"metadata": {"items": [1]},', 1),
    "items twice": JSON.replace("{", '{"items": [{}],', 1),
    "no List": YAML.replace("kind: List", "kind: Basket"),
}


@pytest.fixture
def _any_list_is_long(monkeypatch):
    monkeypatch.setattr(long_lists, "_FEWEST_BYTES", 0)
    monkeypatch.setattr(lines, "_BLOCK", 1000)
    monkeypatch.setattr(reader, "_CHUNK", 1001)


def checked_both_ways(content, tmp_path, capsys, request):
    (path := tmp_path / "export.yaml").write_bytes(content)
    runs = [["check", "-o", "json", str(each)] for each in (path, tmp_path)]
    whole = [(main(each), *capsys.readouterr()) for each in runs]
    request.getfixturevalue("_any_list_is_long")
    assert [(main(each), *capsys.readouterr()) for each in runs] == whole
    return path, whole[0][1]


@pytest.mark.parametrize("form", USUAL)
def test_findings_and_their_lines_are_the_same(form, tmp_path, capsys, request):
    path, output = checked_both_ways(USUAL[form], tmp_path, capsys, request)
    findings = json.loads(output)["findings"]
    assert len(findings) >= 3
    assert all(each["line"] for each in findings)
    assert isinstance(read_file(path)[0].tracer, lines.ListTracer)


@pytest.mark.parametrize("form", UNUSUAL)
def test_so_is_whatever_comes_of_an_unusual_file(form, tmp_path, capsys, request):
    checked_both_ways(UNUSUAL[form].encode(), tmp_path, capsys, request)


@pytest.mark.usefixtures("_any_list_is_long")
def test_a_pod_given_again_unpacked_is_the_same_pod(tmp_path, capsys):
    path = files.cached(tmp_path, "export-2x2-on-2.json")
    (tmp_path / "pod.json").write_text(json.dumps(json.loads(path.read_text())["items"][-1]))
    assert main(["verify", "-f", str(path), str(tmp_path / "pod.json")]) == 0
    assert "twice" not in capsys.readouterr().err


@pytest.mark.usefixtures("_any_list_is_long")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JSON[:5000], f"big:{JSON[:5000].count(chr(10)) + 1}: not valid JSON: it is cut short"),
        (JSON.replace('"v1"', "v1", 2).replace("v1", '"v1"', 1), "big:5: not valid JSON: invalid"),
        (UNUSUAL["aliases"], "big: larger than the limit of 0 MiB"),
        (JSON * 20, "big: larger than the limit of 1 MiB"),
    ],
    ids=["cut", "broken", "unusual", "too long"],
)
def test_only_a_list_may_pass_the_usual_limit(text, message, tmp_path, monkeypatch):
    monkeypatch.setattr(long_lists, "MAX_BYTES", 4000)
    monkeypatch.setattr(reader, "MAX_BYTES", 4000)
    monkeypatch.setattr(reader, "MAX_LIST_BYTES", 1 << 20)
    (path := tmp_path / "big").write_bytes(JSON.encode())
    assert read_sources([path])
    path.write_bytes(text.encode())
    with pytest.raises(InputError, match=message):
        read_sources([path])


def test_an_export_is_held_in_less_than_its_own_size(tmp_path):
    path = files.cached(tmp_path, "export-60x3-on-3.json")
    tracemalloc.start()
    try:
        documents = read_file(path)
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(documents[0].value["items"]) == 303
    assert kept < path.stat().st_size
    assert peak < 2.3 * path.stat().st_size


@pytest.mark.usefixtures("_any_list_is_long")
@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_shown_on_a_terminal_alone(is_terminal, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_FEWEST_WORTH_A_BAR", 10)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    (tmp_path / "[b].json").write_bytes(JSON.encode())
    main(["check", "-q", "[b].json"])
    shown = capsys.readouterr().err
    for words in ("Reading [b].json", "Building the cluster", "Checking"):
        assert (words in shown) is is_terminal
