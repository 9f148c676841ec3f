"""Detection and repair of missing and corrupt objects."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import foveal
from foveal.errors import CorruptDataError
from tests.maintenance.stored_maps import read_maps_sorted_by_id
from tests.support.collections import make_jpeg, write_files
from tests.support.reference import assert_same_contents


def flip_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 0xFF
    path.write_bytes(data)


@pytest.mark.parametrize("corrupt_file", [flip_byte, Path.unlink], ids=["corrupt", "missing"])
@pytest.mark.parametrize(
    "pattern",
    ["rows/*", "maps/*/saliency/c/0/0/0", "maps/*/mask/zarr.json", "deletions/*", "failures/*"],
)
def test_verify_finds_corruption_and_index_repairs_it(
    index, photos, index_root, pattern, corrupt_file
):
    foveal.index(write_files(photos, {"red/000.jpg": make_jpeg(1), "empty.jpg": b""}), index_root)
    expected = foveal.open(shutil.copytree(index_root, index_root.with_name("expected")))
    assert not expected.verify().damaged
    largest_file = max(index_root.glob(pattern), key=lambda path: path.stat().st_size)
    corrupt_file(largest_file)
    [corrupt_name] = foveal.open(index_root).verify().damaged
    assert str(largest_file.relative_to(index_root)).startswith(corrupt_name)
    assert foveal.index(photos, index_root).failed == 1
    assert not list(index_root.glob("damage/*"))
    repaired = foveal.open(index_root)
    assert not repaired.verify().damaged
    assert_same_contents(repaired, expected)
    np.testing.assert_array_equal(*map(read_maps_sorted_by_id, (repaired, expected)))


def test_index_rebuilds_a_missing_vocabulary_and_model(photos, index_root):
    foveal.index(photos, index_root)
    index = foveal.open(index_root)
    index.train("colors")
    expected, manifest = index.score("colors")["score"], index.stored_snapshot.manifest
    for file in (manifest.vocabulary.file, manifest.models["colors"].arrays):
        (index_root / file.name).unlink()
    foveal.index(photos, index_root)
    np.testing.assert_allclose(
        foveal.open(index_root).score("colors")["score"], expected, atol=1e-3
    )


def test_maps_raises_for_a_missing_shard_instead_of_returning_zeros(index, index_root):
    next(index_root.glob("maps/*/saliency/c/0/0/0")).unlink()
    with pytest.raises(CorruptDataError, match="is missing"):
        read_maps_sorted_by_id(index)
