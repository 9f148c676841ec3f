"""Decoding and feature extraction for query images that are not items of the index."""

import os
from collections.abc import Sequence

import numpy as np

from foveal import media
from foveal.distances.kernels import Panels
from foveal.errors import InvalidInputError
from foveal.extraction.media_files import open_media_file
from foveal.io.location import Location, PathLike
from foveal.media.images import MAX_PIXELS, read_image
from foveal.media.pixels import convert_to_rgb
from foveal.primitives.resize import downscale_image
from foveal.recipes.block import Block
from foveal.recipes.extractor import FeatureExtractor
from foveal.storage.snapshot import Snapshot

#: A file's location, its bytes, or an array of pixels.
QueryImage = PathLike | Location | bytes | np.ndarray


def extract_query_features(
    snapshot: Snapshot, blocks: Sequence[Block], images: Sequence[QueryImage], at: float | None
) -> Panels:
    """Compute the `blocks` of `images` with the recipe and the vocabulary of `snapshot`.

    If `at` is not None, the images are videos, and the frame at that time in seconds is used.
    """
    recipe, manifest = snapshot.recipe, snapshot.manifest
    if any(block.sample_image_counts for block in blocks) and not manifest.vocabulary:
        raise InvalidInputError(
            f"{snapshot.root} was imported without its vocabulary; search it with `id=`"
        )
    extractor = FeatureExtractor(recipe.replace(blocks=tuple(blocks)), snapshot.load_vocabulary())
    for image in images:
        if isinstance(image, str | os.PathLike):
            image = snapshot.resolve_location(image)
        extractor.add_image(read_query_image(image, recipe.size, at, manifest.max_pixels))
    metrics = [block.distance for block in blocks]
    return Panels.from_blocks(list(extractor.get_blocks().values()), metrics)


def read_query_image(
    image: QueryImage, max_side_length: int, at: float | None = None, max_pixels: int | None = None
) -> np.ndarray:
    """Return a query as a (height, width, 3) uint8 RGB array.

    Parameters
    ----------
    image : path, Location, bytes or array-like
    max_side_length : int
        A larger image is reduced until its longer side has this many pixels.
    at : float, optional
        The time in seconds of the frame to read, if `image` is a video.
    max_pixels : int, optional
        The largest image file to decode. The default is `MAX_PIXELS`.
    """
    if not isinstance(image, str | os.PathLike | bytes | Location):
        return np.ascontiguousarray(
            downscale_image(convert_to_rgb(np.asarray(image)), max_side_length)
        )
    if at is not None:
        with open_media_file(image) as file:
            return media.video.read_frame_at(file, at, max_side_length)
    with open_media_file(
        image, "; to search by a video, give the time of a frame with `at=`"
    ) as file:
        return read_image(file, max_side_length, max_pixels or MAX_PIXELS).rgb
