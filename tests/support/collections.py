"""Small generated collections whose classes have clearly different colors."""

import io

import numpy as np
from PIL import Image

CLASS_COLORS = {"red": (200, 40, 30), "green": (40, 170, 60), "blue": (40, 60, 210)}

# This recipe needs no vocabulary, so any two indexes of the same files have the same values.
MINIMAL_RECIPE = """
size = 96
detectors = ["mb"]
blocks = [
    { name = "fg_h", descriptor = "hue", area = "foreground", concepts = true },
    { name = "bg_s", descriptor = "saturation", area = "background", bins = 10 },
    { name = "fg_lbp", descriptor = "lbp", area = "foreground", weight = 3 },
    { name = "cm", descriptor = "cm", grid = 2, weight = 0.5, concepts = true },
]
"""


def make_image(seed, color=None, size=(64, 80)):
    """Return a (height, width, 3) uint8 image of a disk on a noisy background."""
    generator = np.random.default_rng(seed)
    color = generator.integers(0, 256, 3) if color is None else color
    y, x = np.mgrid[: size[0], : size[1]]
    center = generator.uniform(0.35, 0.65, 2) * size
    disk_mask = np.hypot(y - center[0], x - center[1]) < generator.uniform(0.18, 0.3) * min(size)
    pixels = np.where(disk_mask[..., None], color, generator.integers(90, 160, 3))
    noise = generator.normal(0, generator.uniform(2, 14), pixels.shape)
    return (pixels + noise).clip(0, 255).astype(np.uint8)


def make_jpeg(seed, color=None, size=(64, 80)):
    file = io.BytesIO()
    Image.fromarray(make_image(seed, color, size)).save(file, "JPEG", quality=92)
    return file.getvalue()


def make_class_files(images_per_class):
    return {
        f"{name}/{number:03d}.jpg": make_jpeg(1000 * class_index + number, color)
        for class_index, (name, color) in enumerate(CLASS_COLORS.items())
        for number in range(images_per_class)
    }


def write_files(directory, files):
    """Write `files`, which maps relative paths to bytes, and return `directory`."""
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data)
    return directory
