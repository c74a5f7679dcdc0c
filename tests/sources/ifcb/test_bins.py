from contextlib import suppress
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planktonray.errors import UnreadableError
from planktonray.sources.ids import parse_bin_id, parse_name
from planktonray.sources.ifcb.adc import MAX_LINES, parse_adc
from planktonray.sources.ifcb.bins import parse_bin
from planktonray.sources.ifcb.header import parse_header

OLD, NEW = parse_bin_id("IFCB1_2009_100_120000"), parse_bin_id("D20200101T120000_IFCB101")


def line(style, trigger, box=(0, 0, 0, 0), start=0, clock=0.0, run=0.0, inhibit=0.0):
    place = ",".join(map(str, (*box, start)))
    if style.old_style:
        return f"{trigger},0,0,0,0,0,0,{clock},{run},{place},0,\n"
    return f"{trigger},{clock},{'0,' * 11}{place},0,0,0,0,{run},{inhibit}\n"


def crops(style, *items):
    """Each item is a trigger, a box and a grey value."""
    adc, roi = "", b""
    for trigger, box, grey in items:
        adc += line(style, trigger, box, len(roi))
        roi += bytes([grey]) * (box[2] * box[3])
    return parse_bin(style, b"", adc.encode(), roi)


def volume(header, count=200, run=1200.0, offset=0.0, last_inhibit=None):
    """Evenly spaced triggers that inhibit for 0.1 s each."""
    lines = [
        line(NEW, n, clock=run * n / count, run=offset + run * n / count, inhibit=offset / 10 + n / 10)
        for n in range(1, count + 1)
    ]
    if last_inhibit is not None:
        lines[-1] = line(NEW, count, clock=run, run=run, inhibit=last_inhibit)
    return parse_bin(NEW, header.encode(), "".join(lines).encode(), b"").volume


@given(st.datetimes(datetime(1990, 1, 1), datetime(2090, 1, 1)), st.integers(1, 9999), st.integers(1, 999_999))
def test_ids_of_both_generations_round_trip(time, instrument, roi):
    for text in (f"IFCB{instrument}_{time:%Y_%j_%H%M%S}", f"D{time:%Y%m%dT%H%M%S}_IFCB{instrument:03d}"):
        facts = parse_name(f"{text}_{roi:05d}")
        assert (facts.bin.text, facts.bin.instrument, facts.roi) == (text, f"IFCB{instrument}", roi)
        assert facts.time == time.replace(microsecond=0)


@pytest.mark.parametrize(
    "text",
    ["IFCB1_2009_000_120000", "IFCB1_2009_366_120000", "D20200230T120000_IFCB101", "D20200101T240000_IFCB101", "x"],
)
def test_impossible_ids(text):
    assert parse_bin_id(text) is None


@pytest.mark.parametrize(
    ("stem", "time"),
    [
        ("D20250307T075440_IFCB202_323_332", datetime(2025, 3, 7, 7, 54, 40)),
        ("D20240501T080756_IFC_12_Chaetoceros sp", datetime(2024, 5, 1, 8, 7, 56)),
        ("cast 2019-06-30_10-20-30 a", datetime(2019, 6, 30, 10, 20, 30)),
        ("fish_004236866932_13400", None),
        ("20120304", None),
    ],
)
def test_times_in_other_names(stem, time):
    assert (parse_name(stem).time, parse_name(stem).roi) == (time, None)


def test_roi_numbers_are_line_numbers():
    adc = line(NEW, 1) + "garbage\n" + line(NEW, 3, (0, 0, 2, 1))
    content = parse_bin(NEW, b"", adc.replace("\n", "\r\n").encode(), b"ab")
    assert {number: image.tolist() for number, image in content.images.items()} == {3: [[97, 98]]}
    assert content.warnings == (".adc line 2 does not parse",)


def test_stitching_draws_the_second_over_the_first_and_fills_with_the_border():
    (image,) = crops(OLD, (1, (10, 10, 6, 4), 100), (1, (13, 11, 6, 4), 200)).images.values()
    assert image.shape == (5, 9)
    assert (image[1, 2], image[1, 3]) == (100, 200)
    assert image[0, 8] == image[4, 0] == 150  # four border pixels of each crop


@pytest.mark.parametrize(
    ("style", "second", "numbers"),
    [
        (OLD, (1, (13, 11, 6, 4), 9), [1]),
        (OLD, (1, (14, 11, 6, 4), 9), [1, 2]),  # 2 px are no overlap
        (OLD, (2, (13, 11, 6, 4), 9), [1, 2]),
        (NEW, (1, (13, 11, 6, 4), 9), [1, 2]),
    ],
)
def test_what_is_a_pair(style, second, numbers):
    assert list(crops(style, (1, (10, 10, 6, 4), 9), second).images) == numbers


def test_a_chain_of_three_keeps_the_first_two():
    content = crops(OLD, *((1, (x, 0, 6, 4), 9) for x in (0, 3, 6)))
    assert {number: image.shape for number, image in content.images.items()} == {1: (4, 9)}


def test_crops_at_one_position_are_flagged():
    assert "adc.mod" in crops(OLD, (1, (5, 5, 6, 4), 9), (1, (5, 5, 4, 4), 9)).warnings[0]


def test_cut_files():
    with pytest.raises(UnreadableError, match=r"\.roi file is cut"):
        parse_bin(NEW, b"", line(NEW, 1, (0, 0, 4, 4)).encode(), bytes(15))
    with pytest.raises(UnreadableError, match=r"\.adc file is cut"):
        parse_bin(NEW, b"roiCount: 2", line(NEW, 1, (0, 0, 4, 4)).encode(), bytes(32))
    with pytest.raises(UnreadableError, match="more than"):
        parse_adc(b"\n" * (MAX_LINES + 1), False)


@pytest.mark.parametrize(
    ("header", "options", "ml", "method"),
    [
        ("runTime: 1205\ninhibitTime: 20.1", {}, 1184.9 / 240, "header"),
        ("runTime: 7800\ninhibitTime: 20", {}, 1180 / 240, "combined"),
        ("runTime: 1200", {"last_inhibit": 0}, 1180 / 240, "adc"),
        ("", {"offset": 500}, (1200 - 19.6) / 240, "adc"),
        ("runTime: 1200\ninhibitTime: 0.3", {"count": 3, "run": 600}, 1199.7 / 240, "header (sparse adc)"),
        ("runTime: 7800\ninhibitTime: 0.3", {"count": 1}, None, None),
        ("runTime: 260\ninhibitTime: 20\nrunSampleFast: True\nRunFastFactor: 4", {"run": 260}, 4, "header"),
        ("runTime: 260\ninhibitTime: 20\nrunSampleFast: 0\nRunFastFactor: 4", {"run": 260}, 1, "header"),
        ("run time = 1200 s  inhibit time = 20 s", {}, 1180 / 240, "header"),
    ],
)
def test_volume_corner_cases(header, options, ml, method):
    found = volume(header, **options)
    assert (found.ml_analyzed, found.ml_method) == (pytest.approx(ml), method)


@pytest.mark.parametrize(("name", "busy"), [("IFCB5_2015_151_000000", 0.073), ("IFCB5_2015_152_000000", 0.05)])
def test_ifcb5_became_faster_in_june_2015(name, busy):
    adc = line(OLD, 1, clock=0, run=10) + line(OLD, 2, clock=10.01, run=20)
    assert parse_bin(parse_bin_id(name), b"", adc.encode(), b"").volume.ml_analyzed == pytest.approx(
        (20 - 2 * busy) / 240
    )


@pytest.mark.parametrize(
    ("header", "beads"),
    [
        ("runBeads: True", True),
        ("RUNBEADS: 1\t\r", True),
        ("sampleType: Beads", True),
        ("runBeads: False\nBeadsSampleVolume: 2", False),
    ],
)
def test_bead_runs(header, beads):
    assert parse_header(header.encode()).is_bead_run == beads


FIELD = st.sampled_from(["0", "1", "3", "-1", "7", ".5", "nan", "inf", "1e300", "", "x", "99999999999"])


@given(
    st.binary(max_size=200),
    st.lists(st.lists(FIELD, min_size=12, max_size=26), max_size=6),
    st.sampled_from([OLD, NEW]),
)
def test_any_bytes_give_a_bin_or_a_named_error(header, lines, style):
    with suppress(UnreadableError):
        content = parse_bin(style, header, "\n".join(map(",".join, lines)).encode(), bytes(64))
        assert all(image.dtype == np.uint8 and image.size for image in content.images.values())
        assert content.volume.ml_analyzed is None or 0 < content.volume.ml_analyzed <= 5.25


@pytest.mark.filterwarnings("error")
def test_an_absurd_clock_costs_its_line_and_not_the_volume():
    assert volume("", last_inhibit=1e308).ml_analyzed == pytest.approx((1194 - 19.9) / 240)
