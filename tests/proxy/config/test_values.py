import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.config import values


@pytest.mark.parametrize(
    ("text", "seconds", "formatted"),
    [
        ("0", 0, "0s"),
        ("1h", 3600, "1h0m0s"),
        ("90m", 5400, "1h30m0s"),
        ("1m1.5s", 61.5, "1m1.5s"),
        (".25s", 0.25, "250ms"),
        ("1500us", 0.0015, "1.5ms"),
        ("2\N{MICRO SIGN}s", 2e-6, "2\N{MICRO SIGN}s"),
        ("-10s", -10, "-10s"),
    ],
)
def test_durations_are_spelled_as_in_go(text, seconds, formatted):
    assert values.parse_duration(text) == seconds
    assert values.format_duration(seconds) == formatted


@given(st.integers(-(10**15), 10**15))
def test_a_duration_survives_being_written(nanoseconds):
    seconds = values.parse_duration(f"{nanoseconds}ns")
    assert values.parse_duration(values.format_duration(seconds)) == seconds


@pytest.mark.parametrize(
    "text", ["", "30", "1d", "s", "1 s", "1S", "1h-1m", "2562048h", "9" * 9999]
)
def test_a_malformed_duration_is_refused(text):
    with pytest.raises(ValueError, match="duration"):
        values.parse_duration(text)


@pytest.mark.parametrize(
    ("text", "size"), [("512", 512), ("1.5k", 1500), ("2Mi", 2**21), ("1e3", 1000)]
)
def test_sizes_take_decimal_and_binary_units(text, size):
    assert values.quantity_bytes(text) == size
