import os
import shutil

import numpy as np
import pytest

import foveal
from foveal import SafetyCheckError
from tests.indexing.reports import get_file_counts, read_ids
from tests.support.collections import MINIMAL_RECIPE, make_jpeg, write_files
from tests.support.reference import read_contents


def read_weight(index_root, block_name):
    return foveal.open(index_root).recipe.get_block(block_name).weight


def test_filters_are_stored_until_cleared(photos, index_root, minimal_recipe):
    foveal.index(photos, index_root, recipe=minimal_recipe, include="00[01].jpg", exclude=["blue"])
    write_files(
        photos,
        {"blue/x/000.jpg": make_jpeg(1), "x/001.jpg": make_jpeg(2), "x/002.jpg": make_jpeg(3)},
    )
    assert get_file_counts(foveal.index(photos, index_root)) == {"added": 1, "unchanged": 4}
    assert foveal.index(photos, index_root, include=[""], exclude=[]).items == 27


def test_new_exclude_pattern_adds_to_stored_patterns(photos, index_root, minimal_recipe):
    def read_directories():
        return {item_id.partition("/")[0] for item_id in read_ids(index_root)}

    foveal.index(photos, index_root, recipe=minimal_recipe, exclude="blue")
    foveal.index(photos, index_root, exclude="red")
    assert read_directories() == {"green"}
    assert foveal.open(index_root).info()["exclude"] == ["blue", "red"]
    foveal.index(photos, index_root, exclude=["", "red"])
    assert read_directories() == {"green", "blue"}


def test_other_source_is_refused_without_moved(index, photos, index_root, tmp_path):
    moved_photos = photos.rename(tmp_path / "moved")
    with pytest.raises(SafetyCheckError, match="moved=True"):
        foveal.index(moved_photos, index_root)
    assert get_file_counts(foveal.index(moved_photos, index_root, moved=True)) == {"unchanged": 24}
    assert all(map(os.path.exists, foveal.open(index_root).table()["uri"].to_pylist()))


def test_other_recipe_needs_rebuild_which_retrains_models(index, photos, index_root):
    index.train("colors")
    with pytest.raises(SafetyCheckError, match="rebuild=True"):
        foveal.index(photos, index_root, recipe="sacm")
    report = foveal.index(photos, index_root, recipe="sacm", rebuild=True)
    assert (get_file_counts(report), report.snapshot) == ({"changed": 24}, 3)
    top_rows = foveal.open(index_root).score("colors", top=1).to_pylist()
    assert [row["id"].split("/")[0] for row in top_rows] == ["blue", "green", "red"]


def test_stored_weight_is_kept_until_it_changes_in_recipe_file(photos, index_root, tmp_path):
    recipe = tmp_path / "custom.toml"
    recipe.write_text(MINIMAL_RECIPE)
    foveal.index(photos, index_root, recipe=recipe)
    foveal.open(index_root).set_weights({"fg_lbp": 9, "fg_h": 7})
    foveal.index(photos, index_root, recipe=recipe)
    assert read_weight(index_root, "fg_lbp") == 9
    recipe.write_text(MINIMAL_RECIPE.replace("weight = 3", "weight = 4"))
    assert get_file_counts(foveal.index(photos, index_root, recipe=recipe)) == {"unchanged": 24}
    assert (read_weight(index_root, "fg_lbp"), read_weight(index_root, "fg_h")) == (4, 7)


@pytest.mark.parametrize("first_recipe", [None, "standard"])
def test_rebuild_with_built_in_recipe_keeps_stored_weights(photos, index_root, first_recipe):
    foveal.index(photos, index_root, recipe=first_recipe)
    foveal.open(index_root).set_weights({"fg_lbp": 9})
    assert foveal.index(photos, index_root, recipe="standard", rebuild=True).changed == 24
    assert read_weight(index_root, "fg_lbp") == 9


@pytest.mark.parametrize("size", [96, 80])
def test_rebuild_with_recipe_file_keeps_stored_weights(photos, index_root, tmp_path, size):
    recipe = tmp_path / "custom.toml"
    recipe.write_text(MINIMAL_RECIPE)
    foveal.index(photos, index_root, recipe=recipe)
    foveal.open(index_root).set_weights({"fg_lbp": 9})
    recipe.write_text(MINIMAL_RECIPE.replace("size = 96", f"size = {size}"))
    foveal.index(photos, index_root, recipe=recipe, rebuild=True)
    assert (foveal.open(index_root).recipe.size, read_weight(index_root, "fg_lbp")) == (size, 9)


def test_like_copies_vocabulary_and_models(photos, index_root, tmp_path):
    foveal.index(photos, index_root)
    foveal.open(index_root).train("colors")
    for _ in range(2):
        assert foveal.index(photos / "red", tmp_path / "reds", like=index_root).snapshot == 1
    template, copy = foveal.open(index_root), foveal.open(tmp_path / "reds")
    np.testing.assert_allclose(
        read_contents(copy)[1]["fisher"], read_contents(template)[1]["fisher"][16:], atol=1e-4
    )
    shutil.rmtree(index_root)
    assert len(copy.score("colors")) == 24
