"""Tests of the image signatures that duplicate detection compares."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foveal.descriptors.signature import (
    compute_signature,
    get_content_fractions,
    has_color,
    unpack_signatures,
)
from foveal.recipes.signature_block import SignatureBlock
from tests.support.scenes import make_textured_image


def make_record(rgb):
    """Return the unpacked signature of `rgb`, as a structured array of length 1."""
    return unpack_signatures(compute_signature(rgb)[None])


@given(st.integers(1, 70), st.integers(1, 70), st.integers(0, 255))
def test_signature_keeps_level_of_uniform_image_of_any_shape(height, width, level):
    rgb = np.full((height, width, 3), level, np.uint8)
    packed = compute_signature(rgb)
    assert packed.dtype == np.float32
    assert packed.shape == (SignatureBlock(name="signature", descriptor="signature").size,)
    record = make_record(rgb)
    assert (record["luma"] == level).all()
    assert not record["bars"].any()
    assert not has_color(record)


@pytest.mark.parametrize("bar_level", [0, 255])
@pytest.mark.parametrize(
    ("bar_widths", "expected_fractions"),
    [(((20, 20), (0, 0)), [0.75, 1]), (((0, 0), (30, 130)), [1, 0.5])],
)
def test_signature_measures_and_crops_bars(bar_level, bar_widths, expected_fractions):
    record = make_record(
        np.pad(make_textured_image(0), (*bar_widths, (0, 0)), constant_values=bar_level)
    )
    assert (record["luma"] == make_record(make_textured_image(0))["luma"]).all()
    assert get_content_fractions(record)[0] == pytest.approx(expected_fractions, abs=0.005)


def test_signature_checksum_changes_with_one_pixel():
    blank = np.full((200, 200, 3), 255, np.uint8)
    modified = blank.copy()
    modified[100, 100] = 250
    assert make_record(blank)["checksum"] != make_record(modified)["checksum"]
