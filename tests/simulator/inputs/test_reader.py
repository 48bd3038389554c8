import io
import json
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from proxy import safe_yaml
from simulator.inputs import EXAMPLE_CLUSTER, load_cluster, parse, read_sources, reader
from simulator.model.cluster import InputError
from tests.support.manifests import service

TEXT = EXAMPLE_CLUSTER.read_text()
OBJECTS = list(yaml.safe_load_all(TEXT))
AS_LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}
SPELLINGS = {
    "byte order mark": TEXT.encode("utf-8-sig"),
    "joined files with marks": TEXT.replace("---\n", "---\n\ufeff").encode(),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "PowerShell": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": TEXT.encode("utf-16-be"),
    "UTF-32": TEXT.encode("utf-32"),
    "Latin-1 comment": f"# café\n{TEXT}".encode("latin-1"),
    "empty documents": TEXT.replace("---\n", "---\n# Source: a.yaml\n---\n{}\n---\n").encode(),
    "YAML List": yaml.safe_dump(AS_LIST).encode(),
    "JSON List": json.dumps(AS_LIST, indent="\t").encode("utf-16"),
    "JSON array": json.dumps(OBJECTS).encode(),
    "JSON lines": "\n".join(map(json.dumps, OBJECTS)).encode(),
    "JSON documents": "\n---\n".join(map(json.dumps, OBJECTS)).encode(),
    "JSON with points": json.dumps(AS_LIST).replace(": 80,", ": 80.0,").encode(),
}


@pytest.fixture(params=["CBaseLoader", "BaseLoader"])
def _either_parser(request, monkeypatch):
    monkeypatch.setattr(safe_yaml, "_Parser", getattr(yaml, request.param))


def values(text):
    return [each.value for each in parse(text, "in.yaml")]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_reads_like_the_clean_file(spelling, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SPELLINGS[spelling])))
    assert load_cluster(["-"]).documents == load_cluster([EXAMPLE_CLUSTER]).documents


@pytest.mark.usefixtures("_either_parser")
def test_scalars_are_read_as_kubernetes_reads_them():
    text = "[yes, 'no', ~, 010, 0x10, 1.5, 1:20, 2024-01-02T03:04:05Z, 10.0.0.1, !!str 5, {80: a}]"
    expected = [True, "no", None, 8, 16, 1.5, "1:20", "2024-01-02T03:04:05Z", "10.0.0.1", "5"]
    assert values(text) == [[*expected, {"80": "a"}]]


def test_rare_spellings_are_kubectls_too_but_not_in_a_scenario():
    text = "a: [y, N, 8_080, 0b11, 0X1f, 1e100, 1e999]\non: {n: 1, 010: 2}"
    read = {"a": [True, False, 8080, 3, 31, int(1e100), "1e999"], "true": {"false": 1, "8": 2}}
    assert values(text) == [read]
    [scenario] = values(f"scenarioVersion: 1\n{text}")
    assert scenario["a"] == ["y", "N", "8_080", "0b11", "0X1f", "1e100", "1e999"]
    assert scenario["on"] == {"n": 1, "010": 2}


def test_the_later_of_two_keys_counts():
    assert values("a: 1\na: 2") == values('{"a": 1, "a": 2}') == [{"a": 2}]


@pytest.mark.usefixtures("_either_parser")
def test_anchors_and_merges_work():
    text = "a: &a {x: 1, w: 1}\nb: &b {w: 2, z: 2}\nc: {<<: [*a, *b], x: 3}"
    assert values(text)[0]["c"] == {"x": 3, "w": 1, "z": 2}


@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers(-(10**9), 10**9)
        | st.text("ab :#-'\"\né\U0001f600"),
        lambda inner: st.lists(inner) | st.dictionaries(st.text("ab :"), inner),
        max_leaves=10,
    )
)
def test_what_was_dumped_is_read_back(value):
    assert values(yaml.safe_dump([value])) == [[value]]
    assert values(json.dumps({"a": value})) == [{"a": value}]


def doubling(levels):
    lines = (f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(levels))
    return "\n".join(["a0: &a0 [x]", *lines])


def deepening(levels):
    return "a0: &a0 []\n" + "\n".join(f"a{n + 1}: &a{n + 1} [*a{n}]" for n in range(levels))


REFUSED = {
    "alias bomb": (doubling(60), "aliases expand to more than"),
    "long text by aliases": (f"- &a {'x' * 100_000}\n" + "- *a\n" * 2000, "aliases expand"),
    "deep by aliases": (deepening(1000), "nested more than 200"),
    "deep flow": ("[" * 1_000_000, "nested more than 200|maximum nesting depth"),
    "deep block": ("- " * 100_000, "nested more than 200"),
    "deep JSON": ('{"a":' * 300 + "1" + "}" * 300, "nested more than 200"),
    "very deep JSON": ('{"a":' * 100_000, "nested more than 200"),
    "cycle": ("&a [*a]", "no finished anchor"),
    "lost separator": ("kind: A\nkind: B", "in.yaml:2: kind: is given twice; is a '---' missing"),
    "in a scenario": ("scenarioVersion: 1\nname: a\nname: b", "in.yaml:3: name: is given twice"),
    "half a character": (r'{"a": "\ud800"}', "lacks its other half"),
    "cut JSON": ('{"a":\n[1, ', "in.yaml:2: not valid JSON"),
    "template": ("a:\n  {{- include 'x' . }}\n  b: 1", "render it first"),
    "template value": ("a: {{ .Values.a }}", "render it first"),
    "tabs": ("a:\n\tb: 1", "in.yaml:2: .* a tab is used"),
    "fence": ("```yaml\na: 1\n```", "Markdown fence"),
    "no-break space": ("a:\xa01\nb: 2", "no-break spaces"),
    "binary": (b"\x1f\x8b\x08\x00\x01", "not valid YAML"),
}


@pytest.mark.usefixtures("_either_parser")
@pytest.mark.parametrize("case", REFUSED)
def test_bad_text_is_refused_with_its_cause(case):
    text, message = REFUSED[case]
    with pytest.raises(InputError, match=message):
        parse(text, "in.yaml")


def test_oversized_input_is_refused(tmp_path, monkeypatch):
    with (tmp_path / "big.yaml").open("wb") as file:
        file.truncate(reader.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 256 MiB"):
        read_sources([tmp_path])
    monkeypatch.setattr(reader, "MAX_BYTES", 1 << 20)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(bytes(9 << 20))))
    with pytest.raises(InputError, match="<stdin>: larger"):
        read_sources(["-"])
    assert sys.stdin.buffer.tell() < 3 << 20


def test_a_folder_is_searched_for_manifests_alone(tmp_path):
    files = {
        "a.json": json.dumps(service("a")),
        "deeper/b.YML": yaml.safe_dump(service("b")),
        ".git/c.yaml": yaml.safe_dump(service("c")),
        "values.yaml": "replicas: 3",
        "Chart.yaml": "apiVersion: v2\nname: shop",
        "patch.yaml": "- {op: add, path: /a}",
        "scenario.yaml": "scenarioVersion: 1",
        "README.md": "[",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    cluster = load_cluster([tmp_path])
    assert list(cluster.services) == ["default/a", "default/b"]
    assert cluster.origins["Service", "default/b"] == str(tmp_path / "deeper/b.YML")


def test_nothing_to_read_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(InputError, match="<stdin>: holds no objects"):
        read_sources(["-"])
    with pytest.raises(InputError, match="name is empty"):
        read_sources([""])
    with pytest.raises(InputError, match=r"holds no \.yaml"):
        read_sources([tmp_path])
    (tmp_path / "shop.yaml").write_text("# nothing\n---\n")
    with pytest.raises(InputError, match="holds no objects"):
        read_sources([tmp_path / "shop.yaml"])
    with pytest.raises(InputError, match=r"no such file.*did you mean '.*shop\.yaml'"):
        read_sources([tmp_path / "shop.yml"])


def test_what_is_cut_out_moves_no_line_and_spares_the_rest():
    text = (
        "apiVersion: example.com/v1\nstatus:\n  a: 'b\nc d'\nkind: Thing\n---\n"
        "kind: CustomResourceDefinition\nspec:\n  a: b\n---\n"
        "apiVersion: example.com/v1\nstatus: &a {b: c}\nspec: *a\n---\n"
        "apiVersion: networking.k8s.io/v1\nstatus: {a: b}\n"
    )
    thing, definition, aliased, built_in = parse(text, "a.yaml")

    assert (thing.get("status"), thing.line("kind"), definition.get("spec")) == (None, 5, None)
    assert aliased.get("spec") == {"b": "c"}
    assert (built_in.get("status"), built_in.line("status")) == ({"a": "b"}, 16)


def test_a_repeated_document_is_parsed_once_and_keeps_its_own_place():
    memory, shared = {}, "---\nkind: Thing\n"
    [first], [_, second] = (
        parse(text, "a", memory=memory) for text in (f"#\n{shared}", f"a: 1\nb: 2\n{shared}")
    )

    assert first.value is second.value
    assert (first.line("kind"), second.line("kind")) == (3, 4)
