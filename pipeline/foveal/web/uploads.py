"""Reading and decoding of an uploaded image, within limits on size and time."""

import asyncio

import numpy as np
from fastapi import HTTPException, Request

from foveal.errors import DecodeError
from foveal.reports.thumbnails import decode_isolated

MAX_UPLOAD_BYTES = 32 << 20
MAX_UPLOAD_PIXELS = 64_000_000
#: The number of request bodies that may be in memory at the same time.
MAX_CONCURRENT_UPLOADS = 4
_UPLOAD_TIMEOUT_SECONDS = 60


async def read_upload(request: Request) -> bytes:
    """Read the body of `request`. Stop when its declared or received length exceeds the limit."""
    size_error = HTTPException(413, f"the upload exceeds the limit of {MAX_UPLOAD_BYTES >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
        raise size_error
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise HTTPException(415, "send the image file as the request body, not a multipart form")
    body = bytearray()
    try:
        async with asyncio.timeout(_UPLOAD_TIMEOUT_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_UPLOAD_BYTES:
                    raise size_error
    except TimeoutError:
        raise HTTPException(
            408, f"the upload timed out after {_UPLOAD_TIMEOUT_SECONDS} seconds"
        ) from None
    return bytes(body)


def decode_upload(body: bytes, max_side_length: int) -> np.ndarray:
    """Decode the image file `body` to (H, W, 3) uint8 with no side above `max_side_length`."""
    try:
        return decode_isolated(body, max_side_length, MAX_UPLOAD_PIXELS)
    except DecodeError as error:
        # An HTTP client cannot change the pixel limit.
        reason = str(error).removesuffix("; raise `max_pixels=` to read it")
        raise HTTPException(422, f"cannot decode the upload: {reason}") from error
