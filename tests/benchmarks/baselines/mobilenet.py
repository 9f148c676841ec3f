"""A baseline for indexing speed: the computation of imagededup's CNN encoder.

It decodes images with Pillow and runs MobileNetV3-Small on PyTorch at 224×224. imagededup itself
downloads its weights at start-up. This script uses random weights, which take the same time to run.

Usage: python mobilenet.py IMAGE_DIRECTORY OUTPUT.npy BATCH_SIZE
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import nn


class BottleneckSpec(NamedTuple):
    """One row of the architecture table of Howard et al. (2019)."""

    kernel_size: int
    expanded_channels: int
    out_channels: int
    squeeze_channels: int  # This is 0 if the bottleneck has no squeeze-and-excitation gate.
    activation_type: type
    stride: int


BOTTLENECK_SPECS = [
    BottleneckSpec(3, 16, 16, 8, nn.ReLU, 2),
    BottleneckSpec(3, 72, 24, 0, nn.ReLU, 2),
    BottleneckSpec(3, 88, 24, 0, nn.ReLU, 1),
    BottleneckSpec(5, 96, 40, 24, nn.Hardswish, 2),
    BottleneckSpec(5, 240, 40, 64, nn.Hardswish, 1),
    BottleneckSpec(5, 240, 40, 64, nn.Hardswish, 1),
    BottleneckSpec(5, 120, 48, 32, nn.Hardswish, 1),
    BottleneckSpec(5, 144, 48, 40, nn.Hardswish, 1),
    BottleneckSpec(5, 288, 96, 72, nn.Hardswish, 2),
    BottleneckSpec(5, 576, 96, 144, nn.Hardswish, 1),
    BottleneckSpec(5, 576, 96, 144, nn.Hardswish, 1),
]


def make_conv_layers(in_channels, out_channels, kernel_size=1, stride=1, groups=1):
    """Return a convolution and its batch normalization."""
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, kernel_size // 2, groups=groups, bias=False
    )
    # With the default initialization, activations decay to subnormal numbers, which are slow.
    nn.init.kaiming_normal_(convolution.weight)
    return [convolution, nn.BatchNorm2d(out_channels)]


class Bottleneck(nn.Module):
    """An inverted bottleneck: expansion, depthwise convolution, optional gate and projection."""

    def __init__(self, in_channels, spec):
        super().__init__()
        channels, activation = spec.expanded_channels, spec.activation_type(inplace=True)
        layers = []
        if channels != in_channels:
            layers += [*make_conv_layers(in_channels, channels), activation]
        layers += make_conv_layers(channels, channels, spec.kernel_size, spec.stride, channels)
        self.expansion = nn.Sequential(*layers, activation)
        self.gate = None
        if spec.squeeze_channels > 0:
            self.gate = nn.Sequential(
                nn.AdaptiveAvgPool2d(1),
                nn.Conv2d(channels, spec.squeeze_channels, 1),
                nn.ReLU(),
                nn.Conv2d(spec.squeeze_channels, channels, 1),
                nn.Hardsigmoid(),
            )
        self.projection = nn.Sequential(*make_conv_layers(channels, spec.out_channels))
        self.is_residual = spec.stride == 1 and in_channels == spec.out_channels

    def forward(self, inputs):
        expanded = self.expansion(inputs)
        if self.gate is not None:
            expanded = expanded * self.gate(expanded)
        outputs = self.projection(expanded)
        return outputs + inputs if self.is_residual else outputs


def build_network():
    """Return MobileNetV3-Small up to its global pooling, in evaluation mode."""
    in_channels = 16
    layers = [*make_conv_layers(3, in_channels, kernel_size=3, stride=2), nn.Hardswish()]
    for spec in BOTTLENECK_SPECS:
        layers.append(Bottleneck(in_channels, spec))
        in_channels = spec.out_channels
    layers += [*make_conv_layers(in_channels, 576), nn.Hardswish(), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers).eval()


def load_image(path):
    """Return the central 224×224 crop of the image at `path`, as a normalized tensor."""
    image = Image.open(path).convert("RGB").resize((256, 256), Image.Resampling.BILINEAR)
    pixels = torch.from_numpy(np.array(image.crop((16, 16, 240, 240))))
    return (pixels.permute(2, 0, 1).contiguous() / 255 - 0.45) / 0.225


def main(image_directory, output_path, batch_size):
    torch.set_num_threads(1)
    network = build_network()
    paths = sorted(Path(image_directory).rglob("*.jpg"))
    features = []
    with torch.inference_mode():
        for start in range(0, len(paths), batch_size):
            images = [load_image(path) for path in paths[start : start + batch_size]]
            features.append(network(torch.stack(images)))
        np.save(output_path, torch.cat(features).numpy())


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
