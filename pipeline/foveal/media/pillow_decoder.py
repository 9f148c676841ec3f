"""Decoding of the first frame of an image with Pillow, for formats without a dedicated decoder."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile

from foveal.errors import MissingExtraError, StorageError
from foveal.media import decoded_image
from foveal.media.decoded_image import DecodedImage, compute_reduction_factor, validate_image_size
from foveal.media.decoder_errors import raise_if_allocation_error, translate_image_errors
from foveal.media.pixels import composite_on_white
from foveal.primitives.batching import make_batch_slices

# The module and class of each format's plugin. Using the class directly skips Pillow's format
# detection and makes its other plugins, such as EPS, unreachable.
_PLUGINS = {
    "JPEG": ("PIL.JpegImagePlugin", "JpegImageFile"),
    "PNG": ("PIL.PngImagePlugin", "PngImageFile"),
    "TIFF": ("PIL.TiffImagePlugin", "TiffImageFile"),
    "WebP": ("PIL.WebPImagePlugin", "WebPImageFile"),
    "GIF": ("PIL.GifImagePlugin", "GifImageFile"),
    "BMP": ("PIL.BmpImagePlugin", "BmpImageFile"),
    "JPEG2000": ("PIL.Jpeg2KImagePlugin", "Jpeg2KImageFile"),
    "AVIF": ("PIL.AvifImagePlugin", "AvifImageFile"),
    "HEIC": ("pillow_heif", "HeifImageFile"),
    "Netpbm": ("PIL.PpmImagePlugin", "PpmImageFile"),
}
_PIXEL_BATCH_SIZE = 2**20


@contextmanager
def suppress_pillow_warnings() -> Iterator[None]:
    """Ignore Pillow's warnings, since every file is either decoded or rejected with an error."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"PIL\.|pillow_heif")
        yield


def decode_with_pillow(
    file: BinaryIO, format_name: str, max_side_length: int | None, max_pixels: int
) -> DecodedImage:
    """Decode `file`, downscaled by a power of two to a longer side of at least `max_side_length`.

    `format_name` is a result of `identify_image_format`. See `read_image` for the rest.
    """
    image = _open_image(file, format_name, max_pixels)
    width, height = image.size
    if format_name == "JPEG":
        factor = compute_reduction_factor(width, height, max_side_length)
        image.draft(None, (max(1, width // factor), max(1, height // factor)))
    with translate_image_errors(format_name, width * height):
        image.load()
    if image.mode.startswith(("I", "F")):  # These modes have more than 8 bits per sample.
        pixels = composite_on_white(np.asarray(image))
    else:
        pixels = _reduce_in_batches(image, compute_reduction_factor(*image.size, max_side_length))
    color_mode = "L" if pixels.ndim == 2 else "RGB"
    if image.mode in ("CMYK", "LAB"):
        color_mode = image.mode
    icc_profile = image.info.get("icc_profile")
    return DecodedImage(pixels, color_mode, icc_profile, read_orientation(image), width, height)


def read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation of `image`, or 1 (upright) if it is absent or corrupt."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except StorageError:
        raise
    except Exception as error:
        raise_if_allocation_error(error)
        return 1


def _open_image(file: BinaryIO, format_name: str, max_pixels: int) -> ImageFile.ImageFile:
    """Parse the header of `file` and validate the image size, without decoding any pixels."""
    module_name, class_name = _PLUGINS[format_name]
    try:
        # These two plugins disable themselves for the rest of the process if their extension module
        # fails to load, even for lack of memory. Loading it first lets the next call try again.
        if format_name in ("AVIF", "WebP"):
            import_module(f"PIL._{format_name.lower()}")
        image_class = getattr(import_module(module_name), class_name)
    except ImportError as error:
        raise_if_allocation_error(error)
        raise MissingExtraError(format_name, format_name.lower()) from None
    # Pillow rejects images above twice `MAX_IMAGE_PIXELS`. That limit is global to the process, so
    # it is raised only as far as necessary.
    if Image.MAX_IMAGE_PIXELS and max_pixels > 2 * Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = (max_pixels + 1) // 2
    # Unlike the other plugins, the WebP plugin allocates the whole image when it opens the file.
    width, height = _read_webp_size(file) if format_name == "WebP" else (0, 0)
    validate_image_size(width, height, max_pixels)
    file.seek(0)
    with translate_image_errors(format_name, width * height):
        try:
            image = image_class(file)
        except Image.DecompressionBombError:
            raise decoded_image.make_pixel_limit_error("the image", max_pixels) from None
    validate_image_size(image.width, image.height, max_pixels)
    return image


def _read_webp_size(file: BinaryIO) -> tuple[int, int]:
    """Return the width and height from the first chunk of a WebP file."""
    file.seek(0)
    header = file.read(30)
    chunk_type = header[12:16]
    if chunk_type == b"VP8X":  # The extended format stores each side minus 1 in 24 bits.
        width, height = (int.from_bytes(header[i : i + 3], "little") for i in (24, 27))
        return width + 1, height + 1
    if chunk_type == b"VP8L":  # The lossless format stores each side minus 1 in 14 bits.
        bits = int.from_bytes(header[21:25], "little")
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    width, height = struct.unpack_from("<HH", header, 26)
    return width & 0x3FFF, height & 0x3FFF


def _reduce_in_batches(image: Image.Image, factor: int) -> np.ndarray:
    """Apply `_reduce_image` to batches of rows, so that no second full-size copy is allocated."""
    batch_row_count = max(1, _PIXEL_BATCH_SIZE // (image.width * factor)) * factor
    if batch_row_count >= image.height:
        return _reduce_image(image, factor)
    row_slices = make_batch_slices(image.height, batch_row_count)
    crops = (image.crop((0, rows.start, image.width, rows.stop)) for rows in row_slices)
    return np.concatenate([_reduce_image(crop, factor) for crop in crops])


def _reduce_image(image: Image.Image, factor: int) -> np.ndarray:
    """Return the opaque uint8 pixels of `image`, averaged over `factor` × `factor` squares."""
    mode = image.mode
    if mode not in ("CMYK", "LAB"):
        mode = "L" if mode in ("1", "L", "LA") else "RGB"
        mode += "A" if image.has_transparency_data else ""
    if image.mode != mode:
        image = image.convert(mode)
    if factor > 1:
        image = Image.Image.reduce(image, factor)  # The JPEG 2000 plugin overrides `reduce`.
    pixels = np.array(image)
    if mode == "LAB":
        return pixels ^ decoded_image.LAB_SIGN_BITS
    return pixels if mode == "CMYK" else composite_on_white(pixels)
