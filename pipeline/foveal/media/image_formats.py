"""Identification of an image format from a file's first bytes. The file name is never used."""

import re

from foveal.errors import UnknownFormatError

HEADER_BYTES = 64

# HEIF and AVIF use the same container as MP4. The brands that follow `ftyp` distinguish them.
_SIGNATURE_PATTERN = re.compile(
    rb"""
      (?P<JPEG>     \xff\xd8\xff )
    | (?P<PNG>      \x89PNG )
    | (?P<TIFF>     II[*+]\x00 | MM\x00[*+] )
    | (?P<WebP>     RIFF....WEBP )
    | (?P<GIF>      GIF8[79]a )
    | (?P<BMP>      BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\x00\x00\x00 )
    | (?P<JPEG2000> \x00\x00\x00\x0cjP\x20\x20 | \xff\x4f\xff\x51 )
    | (?P<AVIF>     ....ftyp (?: avi[fs] | m[is]f1 (?:....)+? avi[fs] ) )
    | (?P<HEIC>     ....ftyp (?: he[iv][cxms] | m[is]f1 ) )
    | (?P<Netpbm>   P[1-6] \s+ [\d\#] )
    """,
    re.VERBOSE | re.DOTALL,
)

# Content that is often stored under an image's file name, and the message for each kind.
_NON_IMAGE_MESSAGES = {
    rb"\Z": "the file is empty",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)": "an HTML page, not an image",
    rb"(\xef\xbb\xbf)?\s*<(\?xml|svg)": "an XML or SVG document, not a raster image",
    rb"%PDF|%!PS": "a PDF or PostScript document, not an image",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the image with `git lfs pull`",
    rb"\x00+\Z": "the file starts with only zeros, which suggests an incomplete copy",
}


def identify_image_format(header: bytes) -> str:
    """Return the name of the image format of a file whose first `HEADER_BYTES` bytes are `header`.

    Raise UnknownFormatError if the header matches no supported format.
    """
    match = _SIGNATURE_PATTERN.match(header)
    if match and match.lastgroup:
        return match.lastgroup
    for pattern, message in _NON_IMAGE_MESSAGES.items():
        if re.match(pattern, header):
            raise UnknownFormatError(message)
    raise UnknownFormatError("not an image in a supported format")
