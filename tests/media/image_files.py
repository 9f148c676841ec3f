"""A synthetic test image, encoded in many formats, bit depths and color spaces."""

from io import BytesIO
from typing import NamedTuple

import cv2
import imagecodecs
import numpy as np
import pillow_heif
import tifffile
from PIL import ExifTags, Image, ImageCms


class ImageVariant(NamedTuple):
    """The bytes of an image file, and the pixels that an image viewer displays for it."""

    data: bytes
    expected_rgb: np.ndarray


def make_smooth_image(height=48, width=64):
    """Return an RGB image of smooth gradients that has no rotational or mirror symmetry."""
    coarse = np.random.default_rng(0).integers(40, 216, (4, 5, 3), dtype=np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_LINEAR)


def encode_image(image, format_name, **save_options):
    """Return the bytes of `image`, an array or a Pillow image, in a Pillow format or "HEIF"."""
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    file = BytesIO()
    if format_name == "HEIF":
        pillow_heif.from_pillow(image).save(file, **save_options)
    else:
        image.save(file, format_name, **save_options)
    return file.getvalue()


def encode_tiff(samples, photometric="rgb", **tifffile_options):
    """Return the bytes of a TIFF file written by tifffile, which supports any bit depth."""
    file = BytesIO()
    tifffile.imwrite(file, samples, photometric=photometric, **tifffile_options)
    return file.getvalue()


def make_exif(orientation, byte_order="<"):
    """Return an EXIF block that contains only `orientation`."""
    tags = Image.Exif()
    tags.endian = byte_order
    tags[ExifTags.Base.Orientation] = orientation
    return tags.tobytes()


def make_srgb_profile():
    return ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def make_swapped_profile():
    """Return an ICC profile in which the first channel is green and the second is red."""
    head, tail = make_srgb_profile().split(b"gXYZ")
    return head.replace(b"rXYZ", b"gXYZ") + b"rXYZ" + tail


def make_image_variants(rgb):
    """Return an `ImageVariant` of the uint8 image `rgb` for each kind of file, keyed by name."""
    gray = rgb[..., 1].copy()
    alpha = np.broadcast_to(np.linspace(0, 255, rgb.shape[1]).astype(np.uint8), gray.shape)
    rgba, opacity = np.dstack([rgb, alpha]), alpha[..., None] / 255
    rgb_on_white = np.rint(rgb * opacity + 255 * (1 - opacity)).astype(np.uint8)
    groups = [
        (_encode_color_files(rgb), rgb),
        (_encode_gray_files(gray, extra_bands=rgba), np.dstack([gray] * 3)),
        (_encode_transparent_files(rgba), rgb_on_white),
    ]
    return {
        name: ImageVariant(data, expected_rgb)
        for files, expected_rgb in groups
        for name, data in files.items()
    }


def _encode_two_frames(rgb, format_name, **save_options):
    """Return the bytes of a file whose first frame is `rgb` and whose second is its negative."""
    negative = Image.fromarray(~rgb)
    return encode_image(rgb, format_name, save_all=True, append_images=[negative], **save_options)


def _encode_color_files(rgb):
    image, rgb16 = Image.fromarray(rgb), rgb.astype(np.uint16) * 257
    lab = ImageCms.profileToProfile(
        image, ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB"), outputMode="LAB"
    )
    grb, grb16, grb_profile = rgb[..., [1, 0, 2]], rgb16[..., [1, 0, 2]], make_swapped_profile()
    return {
        "jpeg": encode_image(rgb, "JPEG", quality=95),
        "progressive jpeg": encode_image(rgb, "JPEG", quality=95, progressive=True),
        "cmyk jpeg": encode_image(image.convert("CMYK"), "JPEG", quality=95),
        "jpeg with a profile": encode_image(grb, "JPEG", quality=95, icc_profile=grb_profile),
        "jpeg with a corrupt profile": encode_image(
            rgb, "JPEG", quality=95, icc_profile=b"no" * 99
        ),
        "mpo": _encode_two_frames(rgb, "MPO", quality=95),
        "png": encode_image(rgb, "PNG"),
        "png with a profile": encode_image(grb, "PNG", icc_profile=grb_profile),
        "palette png": encode_image(image.quantize(), "PNG"),
        "animated png": _encode_two_frames(rgb, "PNG"),
        "16-bit png": imagecodecs.png_encode(rgb16),
        "12-bit png": imagecodecs.png_encode(rgb16 >> 4),
        "tiff": encode_image(rgb, "TIFF", compression="tiff_lzw"),
        "multi-page tiff": _encode_two_frames(rgb, "TIFF"),
        "lab tiff": encode_image(lab, "TIFF"),
        "16-bit lab tiff": encode_tiff(np.array(lab).astype(np.uint16) << 8, "cielab"),
        "16-bit tiff": encode_tiff(rgb16, compression="lzw", byteorder=">"),
        "16-bit tiff with a profile": encode_tiff(grb16, iccprofile=grb_profile),
        "16-bit planar tiff": encode_tiff(rgb16.transpose(2, 0, 1), planarconfig="separate"),
        "16-bit cmyk tiff": encode_tiff(np.pad(~rgb16, [(0, 0), (0, 0), (0, 1)]), "separated"),
        "12-bit tiff": encode_tiff(rgb16 >> 4),
        "float tiff": encode_tiff((rgb / 255).astype(np.float32), bigtiff=True),
        "webp": encode_image(rgb, "WEBP", quality=95),
        "lossless webp": encode_image(rgb, "WEBP", lossless=True),
        "webp with a profile": encode_image(grb, "WEBP", lossless=True, icc_profile=grb_profile),
        "animated webp": _encode_two_frames(rgb, "WEBP", lossless=True),
        "animated gif": _encode_two_frames(rgb, "GIF"),
        "bmp": encode_image(rgb, "BMP"),
        "ppm": encode_image(rgb, "PPM"),
        "jpeg 2000": encode_image(rgb, "JPEG2000"),
        "avif": encode_image(rgb, "AVIF", quality=95),
        "heic": encode_image(rgb, "HEIF", quality=90),
    }


def _encode_gray_files(gray, extra_bands):
    gray16, bands = gray.astype(np.uint16) * 257, np.dstack([gray, extra_bands])
    # This is the inverse of the sRGB transfer function.
    linear = np.where(gray > 10, ((gray / 255 + 0.055) / 1.055) ** 2.4, gray / 255 / 12.92)
    linear_gray = np.rint(255 * linear).astype(np.uint8)
    linear_profile = imagecodecs.cms_profile("gray", gamma=1.0)
    return {
        "gray jpeg": encode_image(gray, "JPEG", quality=95),
        "gray png": encode_image(gray, "PNG"),
        "linear gray png": encode_image(linear_gray, "PNG", icc_profile=linear_profile),
        "16-bit gray png": encode_image(gray16, "PNG"),
        "16-bit gray jpeg 2000": encode_image(gray16, "JPEG2000"),
        "16-bit pgm": encode_image(gray16, "PPM"),
        "12-bit gray tiff": encode_tiff(gray16 >> 4, "minisblack"),
        "inverted gray tiff": encode_tiff(~gray16, "miniswhite"),
        "float gray tiff": encode_tiff(gray.astype(np.float32), "minisblack"),
        "five-band tiff": encode_tiff(bands, "minisblack", planarconfig="contig"),
    }


def _encode_transparent_files(rgba):
    rgba16, opacity = rgba.astype(np.uint16) * 257, rgba[..., 3:] / 255
    premultiplied = np.dstack([rgba16[..., :3] * opacity, 65535 * opacity]).astype(np.uint16)
    return {
        "transparent png": encode_image(rgba, "PNG"),
        "transparent 16-bit png": imagecodecs.png_encode(rgba16),
        "transparent webp": encode_image(rgba, "WEBP", lossless=True),
        "transparent tiff": encode_image(rgba, "TIFF"),
        "premultiplied 16-bit tiff": encode_tiff(premultiplied, extrasamples=["assocalpha"]),
    }
