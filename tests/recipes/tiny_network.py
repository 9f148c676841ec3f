"""A small MobileNetV4 with random weights and timm's tensor names, so that tests run offline."""

import hashlib

import numpy as np
import safetensors.numpy

from foveal.recipes.recipe import Recipe

# Each row is (name, output channel count, kernel size, stride), in execution order.
LAYERS = [
    ("conv_stem", 8, 3, 2),
    ("blocks.0.0.conv", 8, 3, 2),
    ("blocks.1.0.conv", 8, 3, 2),
    ("blocks.2.0.dw_start.conv", 8, 5, 1),
    ("blocks.2.0.pw_exp.conv", 16, 1, 1),
    ("blocks.2.0.dw_mid.conv", 16, 5, 2),
    ("blocks.2.0.pw_proj.conv", 12, 1, 1),
    ("blocks.3.0.pw_exp.conv", 16, 1, 1),
    ("blocks.3.0.dw_mid.conv", 16, 3, 2),
    ("blocks.3.0.pw_proj.conv", 12, 1, 1),
    ("blocks.3.1.pw_exp.conv", 16, 1, 1),
    ("blocks.3.1.pw_proj.conv", 12, 1, 1),
    ("blocks.4.0.conv", 24, 1, 1),
    ("conv_head", 32, 1, 1),
]
# The random tensors of each batch normalization are drawn around these means.
BATCH_NORM_MEANS = {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}


def get_batch_norm_name(layer):
    """Return timm's name for the batch normalization that follows the convolution `layer`."""
    if layer.startswith("conv_"):
        return {"conv_stem": "bn1", "conv_head": "norm_head"}[layer]
    is_bottleneck_layer = ".dw_" in layer or ".pw_" in layer
    return layer.removesuffix("conv") + ("bn" if is_bottleneck_layer else "bn1")


def make_state_dict():
    """Return seeded random float32 tensors for `LAYERS` and a classifier, by name."""
    rng = np.random.default_rng(0)
    state_dict, input_channel_count = {}, 3
    for layer, channel_count, kernel_size, _ in LAYERS:
        group_size = 1 if ".dw_" in layer else input_channel_count
        shape = (channel_count, group_size, kernel_size, kernel_size)
        state_dict[f"{layer}.weight"] = rng.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape)
        batch_norm = get_batch_norm_name(layer)
        for suffix, mean in BATCH_NORM_MEANS.items():
            state_dict[f"{batch_norm}.{suffix}"] = rng.normal(mean, 0.1, channel_count)
        input_channel_count = channel_count
    state_dict["classifier.weight"] = rng.normal(size=(50, input_channel_count))
    return {name: tensor.astype(np.float32) for name, tensor in state_dict.items()}


def make_tiny_hybrid_recipe(model_directory, state_dict=None):
    """Write `state_dict` to `model_directory`, and return a `hybrid` recipe that loads it."""
    checkpoint = safetensors.numpy.save(state_dict or make_state_dict())
    (model_directory / "model.safetensors").write_bytes(checkpoint)
    sha256 = hashlib.sha256(checkpoint).hexdigest()
    overrides = {
        "network": {"model": str(model_directory), "sha256": sha256},
        "fisher": {"length": 8},
    }
    hybrid = Recipe.from_built_in("hybrid")
    blocks = (block.replace(**overrides.get(block.descriptor, {})) for block in hybrid.blocks)
    return hybrid.replace(blocks=tuple(blocks))
