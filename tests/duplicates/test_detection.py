import io
import shutil

import numpy as np
import pytest
from PIL import Image

import foveal
from foveal.duplicates import candidate_search, detection
from foveal.errors import InvalidInputError
from tests.benchmarks.edits import EDITS, encode_edited_image
from tests.support.collections import write_files
from tests.support.scenes import make_textured_image

RECIPE = """
size = 160
blocks = [
    { name = "h", descriptor = "hue", area = "whole" },
    { name = "s", descriptor = "saturation", area = "whole" },
    { name = "signature", descriptor = "signature" },
]
"""


def encode_png(rgb):
    file = io.BytesIO()
    Image.fromarray(rgb).save(file, "PNG")
    return file.getvalue()


def encode_jpeg(rgb, quality):
    file = io.BytesIO()
    Image.fromarray(rgb).save(file, "JPEG", quality=quality)
    return file.getvalue()


def make_index(directory, *file_batches):
    """Return an index built by one run for each of `file_batches`, which map names to bytes."""
    recipe = write_files(directory, {"recipe.toml": RECIPE.encode()}) / "recipe.toml"
    for files in file_batches:
        foveal.index(write_files(directory / "photos", files), directory / "index", recipe=recipe)
        recipe = None
    return foveal.open(directory / "index")


def list_groups(table):
    """Return the list of ids of each group, in the order of `table`."""
    grouped = table.group_by("group", use_threads=False).aggregate([("id", "list")])
    return grouped["id_list"].to_pylist()


@pytest.fixture(scope="module")
def files_with_duplicates():
    """Every edit of 0.png, a low-quality JPEG of 1.png, and the unedited 0.png to 19.png."""
    rng, image = np.random.default_rng(0), Image.fromarray(make_textured_image(0))
    files = {f"0-{i:02}.jpg": encode_edited_image(image, name, rng) for i, name in enumerate(EDITS)}
    files["1-compressed.jpg"] = encode_jpeg(make_textured_image(1), quality=50)
    return files | {f"{seed}.png": encode_png(make_textured_image(seed)) for seed in range(20)}


def test_duplicates_reads_only_the_index_and_keeps_the_unedited_images(
    tmp_path, files_with_duplicates
):
    index = make_index(tmp_path, files_with_duplicates)
    shutil.rmtree(tmp_path / "photos")
    table = index.duplicates()
    edited_ids = list(files_with_duplicates)[: len(EDITS)]
    assert table.schema == detection.SCHEMA
    assert list_groups(table) == [["0.png", *edited_ids], ["1.png", "1-compressed.jpg"]]
    assert table.filter(table["keep"]).select(["group", "id"]).to_pydict() == {
        "group": [1, 2],
        "id": ["0.png", "1.png"],
    }


def test_duplicates_is_independent_of_stored_order_tiles_and_workers(
    tmp_path, files_with_duplicates, monkeypatch
):
    expected = make_index(tmp_path / "one-run", files_with_duplicates).duplicates()
    files = list(files_with_duplicates.items())
    index = make_index(tmp_path / "two-runs", dict(files[1::2]), dict(files[::2]))
    # There are then more tiles than one task merges, and several verification tasks.
    monkeypatch.setattr(candidate_search, "MAX_TILE_LENGTH", 4)
    monkeypatch.setattr("foveal.duplicates.verification._MAX_PAIRS_PER_TASK", 24)
    assert index.duplicates() == expected
    assert index.duplicates(workers=2) == expected


def test_duplicates_does_not_group_the_two_ends_of_a_camera_pan(tmp_path):
    panorama = np.hstack([make_textured_image(seed) for seed in range(3)])
    frames = {f"{x:03}.png": encode_png(panorama[:, x : x + 160]) for x in range(0, 320, 8)}
    groups = list_groups(make_index(tmp_path, frames).duplicates())
    offset_ranges = [np.ptp([int(item_id[:3]) for item_id in group]) for group in groups]
    assert len(groups) > 1
    assert max(offset_ranges) < 160


def test_duplicates_puts_many_recompressions_and_crops_in_one_group(tmp_path):
    files = {
        f"{margin}-{quality}.jpg": encode_jpeg(make_textured_image(0)[margin:, margin:], quality)
        for margin in (0, 20)
        for quality in range(60, 96)
    }
    table = make_index(tmp_path, files).duplicates()
    assert [len(group) for group in list_groups(table)] == [len(files)]
    assert table["id"][0].as_py() == "0-95.jpg"


def test_duplicates_groups_uniform_images_only_if_they_are_identical(tmp_path):
    gray_levels = {"a.png": 255, "b.png": 255, "c.png": 254, "d.png": 0}
    files = {
        name: encode_png(np.full((40, 40, 3), level, np.uint8))
        for name, level in gray_levels.items()
    }
    assert list_groups(make_index(tmp_path, files).duplicates()) == [["a.png", "b.png"]]


def test_duplicates_puts_identical_files_in_one_group(tmp_path):
    files = dict.fromkeys(
        (f"{i:03}.png" for i in range(200)), encode_png(make_textured_image(0, 24, 32))
    )
    assert list_groups(make_index(tmp_path, files).duplicates()) == [list(files)]


@pytest.mark.parametrize("item_count", [1, 2, 9])
def test_duplicates_returns_an_empty_table_for_distinct_images(tmp_path, item_count):
    files = {f"{seed}.png": encode_png(make_textured_image(seed)) for seed in range(item_count)}
    assert make_index(tmp_path, files).duplicates() == detection.SCHEMA.empty_table()


def test_duplicates_rejects_a_recipe_without_a_signature_block(index):
    with pytest.raises(InvalidInputError, match=r"no signature block.*`rebuild=True`"):
        index.duplicates()
