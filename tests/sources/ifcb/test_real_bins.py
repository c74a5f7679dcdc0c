"""Expected values come from pyifcb and ifcbkit."""

import hashlib

import pytest

from planktonray.sources.ids import parse_bin_id
from planktonray.sources.ifcb.adc import parse_adc
from planktonray.sources.ifcb.bins import read_bin, read_rois
from planktonray.sources.ifcb.header import parse_header
from planktonray.sources.ifcb.volume import analysed_volume
from planktonray.sources.listing import list_source
from planktonray.sources.locations import Reader
from tests.support.world import DATA, needs_data

pytestmark = needs_data


def files_of(bin_id):
    return next(found.files for found in list_source(str(DATA / "ifcb-bins"), ()) if found.files.id.text == bin_id)


@pytest.mark.parametrize(
    ("bin_id", "count", "digest", "ml", "dashboard"),
    [
        ("IFCB5_2012_028_081515", 5, "28b5303c555f150f", 0.003391471, 0.003391471),
        ("D20130526T095207_IFCB013", 19, "7997caf70de2f9ff", 4.885058846, 4.885069904),
        ("D20220522T003051_IFCB134", 2, "3a46e47c2db57c95", 2.981272289, 2.981272289),
        ("D20180712T065600_IFCB114", 2, "6f3c9c341a7f783e", 0.985494938 * 5, 0.386219954),
        ("D20220101T221311_IFCB114", 255, "fc45223516ed579f", 4.8814342, 4.878619229),
        ("D20220519T124533_IFCB134", 17, "11dea5e502564d08", 4.174795627, 4.174795627),
        ("D20150411T205456_IFCB012", 0, "e3b0c44298fc1c14", 0.002431921, None),
        ("IFCB5_2017_001_033645", 0, "e3b0c44298fc1c14", None, None),
    ],
)
def test_counts_pixels_and_volumes(bin_id, count, digest, ml, dashboard):
    content = read_bin(files_of(bin_id), Reader())
    assert len(content.images) == count
    assert hashlib.sha256(b"".join(image.tobytes() for image in content.images.values())).hexdigest()[:16] == digest
    assert (content.volume.ml_analyzed, content.volume.ml_dashboard) == pytest.approx((ml, dashboard), abs=1e-8)
    assert (content.warnings, content.shortfall) == ((), None)


def test_a_stitched_roi_can_be_picked_alone():
    picked = read_rois(files_of("IFCB5_2012_028_081515"), [3, 4, 6], Reader())
    assert {number: (image.shape, image.sum()) for number, image in picked.items()} == {
        3: ((86, 263), 4604363),
        6: ((45, 197), 1842603),
    }


@pytest.mark.parametrize(
    ("bin_id", "count", "ml"),
    [
        ("D20220522T000439_IFCB134", 7, 4.860635326),
        ("D20230810T113059_IFCB134", 33, 4.931480433),
        ("D20210523T053149_IFCB114", 4611, 3.301722096),
    ],
)
def test_bins_without_pixels(bin_id, count, ml):
    hdr, adc = ((DATA / "ifcb-partial" / f"{bin_id}.{suffix}").read_bytes() for suffix in ("hdr", "adc"))
    lines = parse_adc(adc, old_style=False)
    assert lines.has_image.sum() == count
    assert analysed_volume(parse_bin_id(bin_id), parse_header(hdr), lines).ml_analyzed == pytest.approx(ml, abs=1e-8)


def test_old_headers():
    def settings(name):
        return parse_header((DATA / "ifcb-partial" / f"{name}.hdr").read_bytes()).settings

    assert settings("IFCB1_2006_157_181359") == {}
    assert settings("IFCB1_2006_214_150922") == {"binarize_threshold": 20, "pmt_a_voltage": 0.4, "pmt_b_voltage": 0.75}
