"""Decoding of PNG and TIFF files, which may have more than 8 bits per sample.

Pillow keeps only the high byte of 16-bit color samples, which makes 12-bit images black, and it
cannot read floating-point color. OpenCV returns incorrect pixels for planar high-bit-depth TIFF
files. Such files are decoded with imagecodecs and tifffile instead, and 8-bit files with Pillow.
"""

import logging
from typing import BinaryIO

import imagecodecs
import numpy as np
import tifffile
from PIL import PngImagePlugin
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from foveal.errors import DecodeError, UnknownFormatError
from foveal.media import decoded_image
from foveal.media.decoded_image import LAB_SIGN_BITS, DecodedImage, validate_image_size
from foveal.media.decoder_errors import translate_image_errors
from foveal.media.pillow_decoder import decode_with_pillow, read_orientation
from foveal.media.pixels import composite_on_white, scale_to_uint8

# Without a handler, Python prints these libraries' log messages about corrupt files to stderr.
for _logger_name in ("tifffile", "imagecodecs", "PIL"):
    logging.getLogger(_logger_name).addHandler(logging.NullHandler())

_PNG_BIT_DEPTH_OFFSET = 24
_COLOR_MODE_BY_PHOTOMETRIC: dict[int, str] = {
    PHOTOMETRIC.MINISBLACK: "L",
    PHOTOMETRIC.MINISWHITE: "L",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.CIELAB: "LAB",
}


def decode_png(file: BinaryIO, max_side_length: int | None, max_pixels: int) -> DecodedImage:
    """Decode a PNG file of any bit depth. The parameters are those of `read_image`."""
    file.seek(_PNG_BIT_DEPTH_OFFSET)
    if file.read(1) != bytes([16]):
        return decode_with_pillow(file, "PNG", max_side_length, max_pixels)
    file.seek(0)
    header = PngImagePlugin.PngImageFile(file)
    validate_image_size(header.width, header.height, max_pixels)
    orientation = read_orientation(header) if "exif" in header.info else 1
    file.seek(0)
    pixels = composite_on_white(imagecodecs.png_decode(file.read()))
    mode = "L" if pixels.ndim == 2 else "RGB"
    return DecodedImage(pixels, mode, header.info.get("icc_profile"), orientation, *header.size)


def decode_tiff(file: BinaryIO, max_side_length: int | None, max_pixels: int) -> DecodedImage:
    """Decode the first page of a TIFF file. The parameters are those of `read_image`."""
    file.seek(8)
    is_canon_raw = file.read(3) == b"CR\x02"
    file.seek(0)
    with tifffile.TiffFile(file, name="image") as tiff:
        page = tiff.pages.first
        if is_canon_raw or page.is_dng or (page.is_reduced and page.subifds):
            raise UnknownFormatError("a camera raw file; export it as JPEG or TIFF")
        color_mode = _COLOR_MODE_BY_PHOTOMETRIC.get(page.photometric, "")
        is_multiband = color_mode == "L" and page.samplesperpixel > 1
        if np.max(page.bitspersample) <= 8 and not is_multiband:
            return decode_with_pillow(file, "TIFF", max_side_length, max_pixels)
        width, height = page.imagewidth, page.imagelength
        validate_image_size(width, height, max_pixels)
        if page.size > 4 * max_pixels:
            subject = f"an image of {page.samplesperpixel} bands"
            raise decoded_image.make_pixel_limit_error(subject, max_pixels)
        if np.add(page.dataoffsets, page.databytecounts).max() > tiff.filehandle.size:
            raise DecodeError("the TIFF file is truncated")  # tifffile would pad it with black.
        with translate_image_errors("TIFF", width * height):
            # The shape is (plane count, H, W, samples per pixel in each plane).
            planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        samples = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
        pixels = _convert_tiff_samples(samples, page, color_mode)
        orientation = int(page.tags.valueof("Orientation", 1))
        return DecodedImage(pixels, color_mode, page.iccprofile, orientation, width, height)


def _convert_tiff_samples(samples: np.ndarray, page: tifffile.TiffPage, mode: str) -> np.ndarray:
    """Convert the (H, W, C) `samples` of `page` to opaque uint8 pixels in the Pillow `mode`."""
    channel_count = len(mode)  # A mode has one letter per channel.
    if not 0 < channel_count <= samples.shape[2]:
        raise ValueError(f"{samples.shape[2]} samples with photometric {int(page.photometric)}")
    if mode == "CMYK":
        return scale_to_uint8(samples[..., :4])
    if mode == "LAB":
        return (samples[..., :3] >> 8).astype(np.uint8) ^ LAB_SIGN_BITS
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        return ~scale_to_uint8(samples[..., 0])
    alpha_type = page.extrasamples[0] if page.extrasamples else EXTRASAMPLE.UNSPECIFIED
    if alpha_type != EXTRASAMPLE.UNSPECIFIED:
        channel_count += 1
    return composite_on_white(samples[..., :channel_count], alpha_type == EXTRASAMPLE.ASSOCALPHA)
