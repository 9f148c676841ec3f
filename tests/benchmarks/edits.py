"""Image edits that produce duplicates, with several variants of each kind of edit."""

import io

import numpy as np
from PIL import ImageOps
from PIL.Image import Resampling

RESIZE_FILTERS = [Resampling.LANCZOS, Resampling.BILINEAR, Resampling.BICUBIC, Resampling.BOX]
GRAY_LEVELS = np.arange(256.0)


def halve_image(image, rng):
    return image.resize((image.width // 2, image.height // 2), int(rng.choice(RESIZE_FILTERS)))


def make_crop_edit(side_fraction, is_centered):
    def crop_image(image, rng):
        width, height = (round(length * side_fraction) for length in image.size)
        # Because of the clipping, about half of the off-center crops touch an edge.
        x, y = (0.5, 0.5) if is_centered else rng.uniform(-0.25, 1.25, 2).clip(0, 1)
        left, top = round(x * (image.width - width)), round(y * (image.height - height))
        return image.crop((left, top, left + width, top + height))

    return crop_image


def add_letterbox(image, rng, color):
    return ImageOps.expand(image, (0, round(rng.uniform(0.08, 0.3) * image.height)), color)


def add_pillarbox(image, rng):
    color = str(rng.choice(["black", "white"]))
    return ImageOps.expand(image, (round(rng.uniform(0.08, 0.3) * image.width), 0), color)


def apply_tone_curve(image, output_levels):
    """Replace each value v in each channel of `image` with `output_levels[v]`, clipped to 255."""
    return image.point(np.rint(output_levels).clip(0, 255).astype(int).tolist() * 3)


# Each edit takes a Pillow RGB image and a NumPy random generator, and returns a Pillow image.
EDITS = {
    "JPEG quality 30": lambda image, rng: image,
    "half size": halve_image,
    "crop to 80% of the sides, centered": make_crop_edit(0.8, is_centered=True),
    "crop to 80% of the sides, off center": make_crop_edit(0.8, is_centered=False),
    "crop to 80% of the area, centered": make_crop_edit(0.8**0.5, is_centered=True),
    "crop to 80% of the area, off center": make_crop_edit(0.8**0.5, is_centered=False),
    "mirror": lambda image, rng: ImageOps.mirror(image),
    "grayscale": lambda image, rng: image.convert("L"),
    "letterbox, black": lambda image, rng: add_letterbox(image, rng, "black"),
    "letterbox, white": lambda image, rng: add_letterbox(image, rng, "white"),
    "pillarbox, black or white": add_pillarbox,
    "brighter, gain 1.2 to 1.5": lambda image, rng: apply_tone_curve(
        image, GRAY_LEVELS * rng.uniform(1.2, 1.5)
    ),
    "brighter, offset 20 to 50": lambda image, rng: apply_tone_curve(
        image, GRAY_LEVELS + rng.uniform(20, 50)
    ),
    "brighter, gamma 0.55 to 0.8": lambda image, rng: apply_tone_curve(
        image, 255 * (GRAY_LEVELS / 255) ** rng.uniform(0.55, 0.8)
    ),
}


def encode_edited_image(image, edit_name, rng):
    """Apply `EDITS[edit_name]` to the Pillow RGB `image`, and return the result as JPEG bytes."""
    file = io.BytesIO()
    quality = 30 if edit_name == "JPEG quality 30" else int(rng.integers(75, 96))
    EDITS[edit_name](image, rng).save(file, "JPEG", quality=quality)
    return file.getvalue()
