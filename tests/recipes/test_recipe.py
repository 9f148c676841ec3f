"""Tests of recipe parsing, validation and the descriptor registry."""

import subprocess
import sys

import numpy as np
import pytest

from foveal import FovealError
from foveal.indexing.options import load_recipe
from foveal.recipes.recipe import BUILT_IN_RECIPES, DESCRIPTORS, Recipe
from tests.recipes.in_memory import extract_features

HUE_BLOCK_TOML = '{ name = "h", descriptor = "hue" }'


@pytest.mark.parametrize("name", BUILT_IN_RECIPES)
def test_recipe_round_trips_through_json(name):
    recipe = Recipe.from_built_in(name)
    restored = Recipe.model_validate_json(recipe.model_dump_json())
    assert (restored, restored.identity) == (recipe, recipe.identity)


def test_sacm_recipe_has_published_block_sizes():
    recipe = Recipe.from_built_in("sacm")
    assert recipe.get_block("cm").size == recipe.get_block("sacm").size == 225


def test_sfmf_recipe_has_published_size_and_weights():
    blocks = Recipe.from_built_in("sfmf").blocks
    assert sum(block.size for block in blocks) == 702
    nondefault_weights = {block.name: block.weight for block in blocks if block.weight != 1}
    assert nondefault_weights == {"fg_lbp": 3, "bg_lbp": 2}


def test_identity_depends_on_settings_but_not_on_weights():
    recipe = Recipe.from_built_in("sfmf")
    assert recipe.replace_weights({"fg_h": 7}).identity == recipe.identity
    assert recipe.replace(size=100).identity != recipe.identity


@pytest.mark.parametrize(
    ("toml", "expected_message"),
    [
        (f'detector = ["sr"]\nblocks = [{HUE_BLOCK_TOML}]', "did you mean 'detectors'"),
        (f'detectors = ["gvbs"]\nblocks = [{HUE_BLOCK_TOML}]', "did you mean 'gbvs'"),
        ('blocks = [{ name = "h", descriptor = "hue", bin = 4 }]', "did you mean 'bins'"),
        ('blocks = [{ name = "h", descriptor = "lpb" }]', "did you mean 'lbp'"),
        ('blocks = [{ name = "m", descriptor = "cm", distance = "chi2" }]', "distance"),
        ('blocks = [{ name = "h", descriptor = "hue", weight = -1 }]', "weight"),
        ('blocks = [{ name = "id", descriptor = "hue" }]', "is that of a metadata column"),
        (f"blocks = [{HUE_BLOCK_TOML}, {HUE_BLOCK_TOML}]", "two blocks"),
        ("blocks = [", "not valid TOML"),
    ],
)
def test_load_recipe_reports_invalid_setting(tmp_path, toml, expected_message):
    (tmp_path / "custom.toml").write_text(toml)
    with pytest.raises(FovealError, match=expected_message):
        load_recipe(tmp_path / "custom.toml")


def test_load_recipe_accepts_byte_order_mark_and_crlf(tmp_path):
    toml = f"\ufeffsize = 64\r\nblocks = [{HUE_BLOCK_TOML}]\r\n"
    (tmp_path / "custom.toml").write_bytes(toml.encode())
    assert load_recipe(tmp_path / "custom.toml").size == 64


def test_reading_recipes_imports_no_heavy_library():
    script = """
import pkgutil, sys
from foveal.recipes import recipe
for name in recipe.BUILT_IN_RECIPES:
    recipe.Recipe.from_built_in(name).identity
for class_path in recipe.DESCRIPTORS.values():
    pkgutil.resolve_name(class_path)
print(*sys.modules)
"""
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"cv2", "numba", "onnx", "onnxruntime", "sklearn"} & set(module_names)


def test_new_descriptor_needs_one_file_and_one_registry_entry(monkeypatch):
    monkeypatch.setitem(DESCRIPTORS, "mean_color", "tests.recipes.mean_color_block:MeanColorBlock")
    toml = b'blocks = [{ name = "mean", descriptor = "mean_color", salient = true }]'
    recipe = Recipe.from_toml(toml, "custom.toml", name="custom")
    rgb = np.zeros((60, 80, 3), np.uint8)
    rgb[20:40, 30:50] = (255, 0, 0)

    restored = Recipe.model_validate_json(recipe.model_dump_json())
    [[red, green, blue]] = extract_features(restored, {}, [rgb])["mean"]

    assert restored == recipe
    assert red > 0.8  # The mean over the whole image is 1/12.
    assert green == blue == 0
