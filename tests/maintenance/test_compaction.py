"""Merging of the small files that repeated indexing runs write."""

import numpy as np

import foveal
from tests.maintenance.stored_maps import read_maps_sorted_by_id
from tests.support.collections import make_jpeg, write_files
from tests.support.reference import assert_same_contents


def test_compact_and_gc_leave_one_segment_equal_to_a_fresh_index(
    index, photos, index_root, tmp_path, minimal_recipe
):
    for number in range(6):
        write_files(
            photos, {f"red/00{number}.jpg": make_jpeg(number), f"{number}.jpg": make_jpeg(9)}
        )
        foveal.index(photos, index_root)
    index = foveal.open(index_root)
    assert (index.compact().files_before, index.compact().files_before) == (7, 1)
    for _ in range(2):
        index.gc(keep_days=0, grace_hours=0)
    foveal.index(photos, tmp_path / "fresh", recipe=minimal_recipe)
    expected = foveal.open(tmp_path / "fresh")
    assert_same_contents(index, expected)
    np.testing.assert_array_equal(read_maps_sorted_by_id(index), read_maps_sorted_by_id(expected))
    for directory in ("rows", "maps"):
        assert len(list((index_root / directory).iterdir())) == 1
