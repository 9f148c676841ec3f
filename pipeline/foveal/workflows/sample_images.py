"""The demo's sample collection: random crops of images that installed packages include."""

import io
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance

from foveal.io.location import Location


class _PackageImage(NamedTuple):
    """An image file in an installed package, from which the samples of `concept` are cropped."""

    concept: str
    package: str
    file_name: str
    credit: str

    @property
    def credit_line(self) -> str:
        return f"{self.concept}/: crops of a photograph by {self.credit}\n"


# scikit-learn is always installed, and scikit-image comes with the demo extra.
_PACKAGE_IMAGES = (
    _PackageImage("pagoda", "sklearn", "datasets/images/china.jpg", "danielbuechele, CC BY 2.0"),
    _PackageImage("flower", "sklearn", "datasets/images/flower.jpg", "vultilion, CC BY 2.0"),
    _PackageImage("astronaut", "skimage", "data/astronaut.png", "NASA, public domain"),
    _PackageImage("cat", "skimage", "data/chelsea.png", "Stefan van der Walt, CC0"),
    _PackageImage("coffee", "skimage", "data/coffee.png", "Rachel Michetti, CC0"),
    _PackageImage("galaxies", "skimage", "data/hubble_deep_field.jpg", "NASA, public domain"),
    _PackageImage("retina", "skimage", "data/retina.jpg", "Mikael Häggström, CC0"),
    _PackageImage("rocket", "skimage", "data/rocket.jpg", "SpaceX, public domain"),
)
_CREDITS_NAME = "CREDITS.txt"
_CROP_NAMES = [f"{number:02d}.jpg" for number in range(16)]
_MAX_CROP_SIDE = 320


def write_samples(directory: Location) -> None:
    """Write the credits and the missing crops below `directory`, one subdirectory per concept."""
    paths = {image: path for image in _PACKAGE_IMAGES if (path := _find_package_image(image))}
    # The credits come first, because they identify the directory after an interruption.
    credits = "".join(package_image.credit_line for package_image in paths)
    (directory / _CREDITS_NAME).write_bytes(credits.encode())
    for package_image, path in paths.items():
        with Image.open(path) as image:
            rgb_image = image.convert("RGB")
        for number, name in enumerate(_CROP_NAMES):
            file = directory / package_image.concept / name
            if not file.is_file():
                generator = np.random.default_rng([_PACKAGE_IMAGES.index(package_image), number])
                file.write_bytes(_encode_random_crop(rgb_image, generator))


def has_sample_credits(directory: Location) -> bool:
    """Return whether `directory` has a credits file that starts as that of `write_samples` does."""
    return _read_credits(directory).startswith(_PACKAGE_IMAGES[0].credit_line)


def has_only_samples(directory: Location, names: list[str]) -> bool:
    """Return whether `write_samples` writes each of `names`, and the credits are not edited."""
    sample_names = {f"{image.concept}/{name}" for image in _PACKAGE_IMAGES for name in _CROP_NAMES}
    credit_lines = set(_read_credits(directory).splitlines(keepends=True))
    has_unedited_credits = credit_lines <= {image.credit_line for image in _PACKAGE_IMAGES}
    return has_unedited_credits and set(names) <= sample_names | {_CREDITS_NAME}


def _read_credits(directory: Location) -> str:
    file = directory / _CREDITS_NAME
    return file.read_bytes().decode(errors="replace") if file.is_file() else ""


def _find_package_image(package_image: _PackageImage) -> Path | None:
    spec = find_spec(package_image.package)
    path = Path(spec.origin).parent / package_image.file_name if spec and spec.origin else None
    return path if path and path.exists() else None


def _encode_random_crop(image: Image.Image, generator: np.random.Generator) -> bytes:
    """Return a JPEG file of a random part of `image`, randomly mirrored and brightened."""
    size = np.array(image.size) * generator.uniform(0.45, 0.9, 2)
    corner = (image.size - size) * generator.random(2)
    crop = image.crop((*corner, *(corner + size)))
    crop.thumbnail((_MAX_CROP_SIDE, _MAX_CROP_SIDE))
    if generator.random() < 0.5:
        crop = crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    crop = ImageEnhance.Brightness(crop).enhance(generator.uniform(0.8, 1.2))
    buffer = io.BytesIO()
    crop.save(buffer, "JPEG", quality=88)
    return buffer.getvalue()
