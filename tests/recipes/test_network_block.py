"""Tests of the `network` block and the conversion of its checkpoint to ONNX."""

import sys
from unittest import mock

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
import skimage.data
from numpy.lib.stride_tricks import sliding_window_view

from foveal.descriptors.dead_leaves import generate_image
from foveal.descriptors.mobilenet import convert_checkpoint
from foveal.descriptors.network import Backbone
from foveal.errors import InvalidInputError, MissingExtraError, NotFoundError, TransientError
from foveal.recipes.image_context import ImageContext
from foveal.recipes.recipe import Recipe
from tests.recipes.in_memory import extract_features, fit_vocabularies
from tests.recipes.tiny_network import (
    LAYERS,
    get_batch_norm_name,
    make_state_dict,
    make_tiny_hybrid_recipe,
)
from tests.saliency.images import make_noise_image

HYBRID_RECIPE = Recipe.from_built_in("hybrid")
NETWORK_BLOCK = HYBRID_RECIPE.get_block("net")
IMAGES = [generate_image(1000 + seed)[0] for seed in range(6)]
IMAGENET_DOMESTIC_CAT_CLASSES = range(281, 286)


def apply_reference_layer(activations, state_dict, layer, kernel_size, stride):
    """Apply a convolution, batch norm and ReLU to (height, width, channel) `activations`."""
    padded = np.pad(activations, [(kernel_size // 2,), (kernel_size // 2,), (0,)])
    windows = sliding_window_view(padded, (kernel_size, kernel_size), (0, 1))[::stride, ::stride]
    subscripts = "yxcij,coij->yxc" if ".dw_" in layer else "yxcij,ocij->yxo"
    convolved = np.einsum(subscripts, windows, state_dict[f"{layer}.weight"])
    gain, bias, mean, variance = (
        state_dict[f"{get_batch_norm_name(layer)}.{suffix}"]
        for suffix in ("weight", "bias", "running_mean", "running_var")
    )
    normalized = (convolved - mean) / np.sqrt(variance + 1e-5) * gain + bias
    return normalized if "dw_start" in layer or "pw_proj" in layer else np.maximum(normalized, 0)


def test_converted_graph_matches_numpy_forward_pass():
    state_dict, rgb, expected = make_state_dict(), make_noise_image(64, 96), {}
    activations = (rgb / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    for layer, _, kernel_size, stride in LAYERS:
        activations = apply_reference_layer(activations, state_dict, layer, kernel_size, stride)
        expected[layer] = activations
        if layer == "blocks.3.1.pw_proj.conv":  # This block has the only residual connection.
            activations = activations + expected["blocks.3.0.pw_proj.conv"]

    arrays = convert_checkpoint(safetensors.numpy.save(state_dict))
    feature_map = Backbone(arrays["graph"]).compute_feature_map(rgb, 64 * 96).transpose(1, 2, 0)

    np.testing.assert_allclose(feature_map, expected["blocks.4.0.conv"], atol=1e-4)
    head_output = np.maximum(feature_map @ arrays["head"] + arrays["head_bias"], 0)
    np.testing.assert_allclose(head_output, expected["conv_head"], atol=1e-4)


def test_network_blocks_share_weights_and_forward_pass(tmp_path):
    recipe = make_tiny_hybrid_recipe(tmp_path)
    vocabularies = fit_vocabularies(recipe, IMAGES)
    # A worker has the vocabulary but not the checkpoint.
    (tmp_path / "model.safetensors").unlink()

    with mock.patch.object(Backbone, "compute_feature_map") as compute_feature_map:
        compute_feature_map.return_value = np.ones((24, 5, 7), np.float32)
        extract_features(recipe, vocabularies, IMAGES)

    assert compute_feature_map.call_count == len(IMAGES)
    assert sum("graph" in vocabulary for vocabulary in vocabularies.values()) == 1


def test_network_block_fits_on_one_image(tmp_path):
    recipe = make_tiny_hybrid_recipe(tmp_path)
    images = [
        *IMAGES,
        make_noise_image(1, 1),
        make_noise_image(1, 200),
        np.zeros((9, 9, 3), np.uint8),
    ]
    blocks = extract_features(recipe, fit_vocabularies(recipe, IMAGES[:1]), images)
    for block in recipe.get_ranking_blocks():
        assert blocks[block.name].shape == (len(images), block.size)
        np.testing.assert_allclose(np.linalg.norm(blocks[block.name], axis=1), 1, rtol=1e-5)
    assert np.linalg.matrix_rank(blocks["net"], tol=1e-3) == len(images)


def test_load_pretrained_rejects_wrong_sha256(tmp_path):
    block = make_tiny_hybrid_recipe(tmp_path).get_block("net").replace(sha256="0" * 64)
    with pytest.raises(InvalidInputError, match=f"expects {'0' * 64}; download the file again"):
        block.load_pretrained_arrays()


def test_load_pretrained_rejects_other_architecture(tmp_path):
    block = make_tiny_hybrid_recipe(tmp_path, {"other": np.zeros(3)}).get_block("net")
    with pytest.raises(
        InvalidInputError, match="not a checkpoint of timm's mobilenetv4_conv_small"
    ):
        block.load_pretrained_arrays()


def test_load_pretrained_rejects_directory_without_checkpoint(tmp_path):
    with pytest.raises(NotFoundError, match=r"has no model\.safetensors"):
        NETWORK_BLOCK.replace(model=str(tmp_path)).load_pretrained_arrays()


def test_load_pretrained_rejects_missing_directory(tmp_path):
    with pytest.raises(NotFoundError, match="is not a directory"):
        NETWORK_BLOCK.replace(model=str(tmp_path / "missing")).load_pretrained_arrays()


def test_load_pretrained_suggests_local_directory_if_hub_is_unreachable(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(TransientError, match=r"not be downloaded .* copy the file to a directory"):
        NETWORK_BLOCK.load_pretrained_arrays()


@pytest.mark.parametrize("module_name", ["huggingface_hub", "onnx", "onnxruntime", "safetensors"])
def test_load_pretrained_names_extra_if_library_is_missing(module_name, monkeypatch):
    monkeypatch.setitem(sys.modules, module_name, None)
    with pytest.raises(MissingExtraError, match=r"\[hybrid\]"):
        NETWORK_BLOCK.load_pretrained_arrays()


def test_published_weights_classify_cat_image():
    try:
        huggingface_hub.hf_hub_download(NETWORK_BLOCK.model, "model.safetensors")
    except OSError:
        pytest.skip("the weights cannot be downloaded from the Hugging Face Hub")
    arrays = NETWORK_BLOCK.load_pretrained_arrays()
    context = ImageContext(skimage.data.chelsea(), HYBRID_RECIPE)
    pooled = NETWORK_BLOCK.extract_features(context, arrays)
    scores = arrays["classes"] @ np.maximum(pooled @ arrays["head"] + arrays["head_bias"], 0)
    assert scores.argmax() in IMAGENET_DOMESTIC_CAT_CLASSES
