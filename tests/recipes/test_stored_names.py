"""Tests that recipes, blocks and vocabularies keep the keys and hashes of release 0.1.0.

Existing indexes store these values. If a test here fails, restore the key, its position or its
default in the source; do not update the expected value.
"""

import hashlib
import json

import pytest

from foveal.descriptors.dead_leaves import generate_image
from foveal.recipes.recipe import Recipe
from tests.recipes.in_memory import fit_vocabularies
from tests.recipes.tiny_network import make_tiny_hybrid_recipe

# Each value is (`Recipe.identity`, the SHA-256 of `Recipe.model_dump_json()`).
RELEASED_HASHES = {
    "hybrid": (
        "c59c9366f67865d251b95e27b3aa6d606fb91be77106da2057270b6c835dc68a",
        "63bbde42362185ef9b71193ac70f741fdfadb714ff5c81873917e1f1fa287a49",
    ),
    "sacm": (
        "cfdb7cc065ab6958267242627b4844eeb27dd717111fe1a59a08819ecc6093d0",
        "93196a350ef0913500c7e68d5c7bcd3a324fb158f005e18be0b7e6414d2a1faf",
    ),
    "sfmf": (
        "da4247439b5b720c2fcce09a18e0914fa1e4ee876bea13624dcaedefca31a0b9",
        "b261b21062f854807525a05ffa0e3deb98da18a5870ba03949086c2e814bc8b4",
    ),
    "standard": (
        "239817472095fc0792455926466ed8f56f54e97bb2b4c017ad5f84ae7a6b1e2c",
        "b2c8f1fa71f01ea17a33b7ca2cfbab62557ab0ba05db3dce3af44463457e1bf4",
    ),
}
# These settings have no default.
REQUIRED_SETTINGS = {
    "network": {"model": "directory", "sha256": "0" * 64},
    "attached": {"length": 2, "table": "vectors.parquet", "column": "vector", "revision": "abc"},
}
# Each row is (descriptor, default distance, default weight, descriptor settings in stored order).
RELEASED_BLOCKS = [
    ("cm", "l2", 1.0, {"grid": 5}),
    ("sacm", "l2", 1.0, {"grid": 5}),
    ("gamma", "l2", 1.0, {"grid": 5}),
    ("hue", "chi2", 1.0, {"area": "whole", "bins": 40}),
    ("saturation", "chi2", 1.0, {"area": "whole", "bins": 40}),
    ("lbp", "chi2", 1.0, {"area": "whole", "bins": 256}),
    ("words", "chi2", 1.0, {"area": "whole", "words": 30}),
    ("edges", "chi2", 1.0, {"salient": False}),
    ("fisher", "cosine", 1.0, {"length": 128}),
    (
        "network",
        "cosine",
        1.0,
        {"area": "whole", **REQUIRED_SETTINGS["network"], "pixels": 24576, "length": 128},
    ),
    ("signature", "l2", 0.0, {}),
    ("attached", "cosine", 1.0, REQUIRED_SETTINGS["attached"]),
]


@pytest.mark.parametrize("name", RELEASED_HASHES)
def test_built_in_recipe_keeps_released_identity_and_json(name):
    recipe = Recipe.from_built_in(name)
    json_hash = hashlib.sha256(recipe.model_dump_json().encode()).hexdigest()
    assert (recipe.identity, json_hash) == RELEASED_HASHES[name]


def test_recipe_json_keeps_released_keys_and_defaults():
    assert Recipe(name="empty").model_dump_json() == (
        '{"name":"empty","size":400,"detectors":["mb"],"fusion":"mean","cut":"threshold",'
        '"margin":0.0,"blocks":[]}'
    )


@pytest.mark.parametrize(
    ("descriptor", "distance", "weight", "descriptor_settings"), RELEASED_BLOCKS
)
def test_block_json_keeps_released_keys_and_defaults(
    descriptor, distance, weight, descriptor_settings
):
    settings = {"name": "block", "descriptor": descriptor}
    recipe = Recipe(name="custom", blocks=[settings | REQUIRED_SETTINGS.get(descriptor, {})])
    expected = (
        settings | {"distance": distance, "weight": weight, "concepts": False} | descriptor_settings
    )
    assert recipe.blocks[0].model_dump_json() == json.dumps(expected, separators=(",", ":"))


def test_vocabularies_keep_released_array_keys(tmp_path):
    hybrid = make_tiny_hybrid_recipe(tmp_path)
    words_block = Recipe.from_built_in("sfmf").get_block("fg_words")
    recipe = hybrid.replace(blocks=(*hybrid.blocks, words_block))

    vocabularies = fit_vocabularies(recipe, [generate_image(1000)[0]])

    mixture_keys = [
        f"{patch_type}_{suffix}"
        for patch_type in ("colour", "fine", "medium", "coarse")
        for suffix in ("axes", "origin", "means", "variances", "log_density")
    ]
    network_key = f"network-{hybrid.get_block('net').sha256[:16]}-24576-128"
    assert {key: list(arrays) for key, arrays in vocabularies.items()} == {
        "fisher": [*mixture_keys, "matrix", "offset"],
        network_key: ["graph", "head", "head_bias", "classes", "matrix", "offset"],
        "signature": [],
        "fg_words": ["centres"],
    }
