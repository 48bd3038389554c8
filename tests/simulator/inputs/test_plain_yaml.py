"""Whatever the quick reader answers must be what the full one would."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from e2e.bench.simulator import files
from proxy import safe_yaml
from simulator.inputs import plain_yaml

KEYS = ["a:", "b:", "c:", "d.e/f:", ".:", 'k:{"a":1}:', "on:", "010:", '"q":', "<<:", "? a", ":"]
VALUES = [
    *("", "x", "x y", "1", "0x1f", "1.0", "yes", "null", "~", "a:b", "a: b", "a:", "a #b", "a#b"),
    *('"x"', '"1"', "''", "'it''s'", r'"\n"', '"open', 'shut"', "{}", "[]", "[a,", "b]", "{a: 1}"),
    *(
        "|",
        "|+",
        ">-",
        "|2",
        "&a x",
        "&a",
        "*a",
        "!!str 1",
        "# note",
        "é",
        "x ",
        "\tx",
        "-1",
        "- x",
    ),
    *("---", "...", "x\rb: 1", "x\x85a: 1", "\ufeff", "\0"),
]
lines = st.builds(
    lambda indent, dash, key, value: " " * indent + dash + f"{key} {value}".strip(" "),
    st.sampled_from([0, 0, 0, 1, 2, 2, 2, 3, 4, 4, 6]),
    st.sampled_from(["", "", "", "- ", "- ", "-", "-  "]),
    st.sampled_from(["", *KEYS[:3]]) | st.sampled_from(KEYS),
    st.sampled_from(VALUES[:3]) | st.sampled_from(VALUES),
)
values = st.recursive(
    st.sampled_from([None, True, 1, "x", *VALUES]) | st.text("ab :#-'\"\n", max_size=120),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("abc", min_size=1), inner),
    max_leaves=12,
)


def assert_agrees(text):
    if (value := plain_yaml.load(text)) is not None:
        # Unlike ==, this tells 1 from True, and sees the order of keys.
        assert repr(safe_yaml.load_all(text, safe_yaml.Limits(200))) == repr(
            [safe_yaml.Document(value, ())]
        )
    return value


@given(st.lists(lines, max_size=6), st.sampled_from(["\n", "\r\n"]))
def test_any_lines(chosen, ending):
    assert_agrees("".join(line + ending for line in chosen))


@given(values, st.sampled_from([2, 4]), st.integers(0, 30), lines)
def test_what_was_dumped_is_read_and_so_is_any_damage_to_it(value, indent, place, line):
    text = yaml.safe_dump({"top": value}, indent=indent)
    assert assert_agrees(text) or "..." in text or "?" in text or "&id" in text
    rows = text.split("\n")
    rows.insert(place % len(rows), line)
    assert_agrees("\n".join(rows))


def test_libyaml_is_asked_only_about_the_block_in_each_service(tmp_path, monkeypatch):
    text = files.cached(tmp_path, "export-7x3-on-3.yaml").read_text()
    assert assert_agrees(text)
    asked, load_all = [], safe_yaml.load_all
    monkeypatch.setattr(safe_yaml, "load_all", lambda *all: asked.append(all[0]) or load_all(*all))
    plain_yaml.load(text)
    assert [each.count("\n") for each in asked] == [3] * 7


@pytest.mark.parametrize("empty", ["{}", "[]"])
def test_no_two_readings_share_a_value_that_could_be_changed(empty):
    text = f"a: {empty}\nb:\n- {empty}\n"
    one, other = plain_yaml.load(text), plain_yaml.load(text)
    assert one["a"] is not other["a"]
    assert one["b"][0] is not other["b"][0]
