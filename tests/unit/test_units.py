from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial.errors import BadInput
from seatrial.units import Unit, parse, show

NUMERIC = [unit for unit in Unit if unit is not Unit.TEXT]


@pytest.mark.parametrize(
    ("text", "unit", "value"),
    [
        ("192 GB", Unit.BYTES, 192e9),
        ("192gb", Unit.BYTES, 192e9),
        ("1 GiB", Unit.BYTES, 2**30),
        ("11 GB/s", Unit.BANDWIDTH, 11e9),
        ("100 Gbit/s", Unit.BANDWIDTH, 12.5e9),
        ("50ms", Unit.SECONDS, 0.05),
        ("30min", Unit.SECONDS, 1800),
        ("72 H", Unit.SECONDS, 259200),
        ("0", Unit.SECONDS, 0),
        ("0.1 %", Unit.FRACTION, 0.001),
        ("1e3", Unit.COUNT, 1000),
    ],
)
def test_reads_quantities(text, unit, value):
    assert parse(text, unit) == value


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("192", Unit.BYTES),
        ("2 GB", Unit.SECONDS),
        ("11 Gb/s", Unit.BANDWIDTH),
        ("1,5 s", Unit.SECONDS),
        ("-1 s", Unit.SECONDS),
        ("nan", Unit.COUNT),
    ],
)
def test_refuses_what_is_ambiguous_or_wrong(text, unit):
    with pytest.raises(BadInput, match=text):
        parse(text, unit)


@given(st.floats(1e-4, 1e14), st.sampled_from(NUMERIC))
def test_what_is_shown_reads_back(value, unit):
    assert parse(show(value, unit).replace(",", ""), unit) == pytest.approx(value, rel=0.006)


@given(st.text("0123456789.e+- GBis/%²", max_size=12), st.sampled_from(NUMERIC))
def test_any_text_is_a_finite_number_or_a_clear_error(text, unit):
    with suppress(BadInput):
        assert 0 <= parse(text, unit) < float("inf")


@pytest.mark.parametrize(
    ("text", "unit", "value", "shown"),
    [
        ("500k IOPS", Unit.IOPS, 5e5, "500,000 IOPS"),
        ("600 TFLOP/s", Unit.FLOPS, 6e14, "600 TFLOP/s"),
        ("10 kW", Unit.WATTS, 1e4, "10,000 W"),
        ("2 kWh", Unit.JOULES, 7.2e6, "2,000 Wh"),
        ("85 °C", Unit.CELSIUS, 85, "85 °C"),
        ("32 GT/s", Unit.LANE_SPEED, 32, "32 GT/s"),
    ],
)
def test_hardware_units(text, unit, value, shown):
    assert (parse(text, unit), show(value, unit)) == (value, shown)
