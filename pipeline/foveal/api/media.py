"""The public functions that work on images and videos without an index."""

from typing import TYPE_CHECKING

import numpy as np

from foveal import extraction, media, primitives, recipes
from foveal.execution.context import DEFAULT_WAIT_SECONDS, AnyClient, computing
from foveal.io.location import Location, PathLike

if TYPE_CHECKING:
    from foveal.extraction.saliency_files import SaliencyReport
    from foveal.extraction.shot_records import ShotRecord


def saliency_map(image: np.ndarray, method: str = "mb", *, mask: bool = False) -> np.ndarray:
    """Compute the saliency map or the foreground mask of one image.

    Parameters
    ----------
    image
        An (H, W, 3) RGB, (H, W, 4) RGBA or (H, W) grayscale array.
    method
        The name of a detector. A built-in recipe or a TOML file selects that recipe's fused map.
    mask
        Return the foreground mask instead of the map.

    Returns
    -------
    numpy.ndarray
        The (H, W) float32 map in [0, 1], or the (H, W) bool mask.

    Examples
    --------
    >>> foveal.saliency_map(np.zeros((300, 400, 3), np.uint8), "mr").shape
    (300, 400)
    """
    recipe = extraction.saliency_methods.load_method_recipe(method)
    rgb = media.pixels.convert_to_rgb(np.asarray(image))
    height, width = rgb.shape[:2]
    reduced_rgb = np.ascontiguousarray(primitives.resize.downscale_image(rgb, recipe.size))
    context = recipes.image_context.ImageContext(reduced_rgb, recipe)
    if mask:
        return context.render_mask(height, width) > 0
    return primitives.resize.resize_image(context.saliency, height, width).clip(0, 1)


def write_saliency(
    pictures: PathLike,
    out: PathLike,
    method: str = "mb",
    *,
    mask: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    client: AnyClient = None,
    wait: float = DEFAULT_WAIT_SECONDS,
) -> "SaliencyReport":
    """Write the saliency map of each image as an 8-bit PNG file of the image's size.

    Parameters
    ----------
    pictures
        An image file, or a directory of them.
    out
        The output directory. Each map keeps its image's subdirectory and stem. If one would
        replace anything but an earlier map, nothing is written and SafetyCheckError is raised.
    method, mask
        As for `saliency_map`.
    workers, scheduler, client, wait
        Where the job runs; see `computing`.

    Returns
    -------
    dict
        The number of files `written`, the directory `out`, and the `failures`, each with its `id`
        and `reason`.

    Examples
    --------
    >>> foveal.write_saliency("photos", "masks", "sfmf", mask=True)["written"]
    1200
    """
    recipe = extraction.saliency_methods.load_method_recipe(method)
    locations = Location.from_string(pictures), Location.from_string(out)
    with computing(workers=workers, scheduler=scheduler, client=client, wait=wait) as execution:
        return extraction.saliency_files.write_saliency_maps(execution, *locations, recipe, mask)


def shots(
    video: PathLike, *, shot_list: PathLike | None = None, keyframes: PathLike | None = None
) -> "list[ShotRecord]":
    """Divide a video into shots.

    Parameters
    ----------
    video
        The video file.
    shot_list
        A table of shots to use instead of detecting them.
    keyframes
        A directory in which to write each shot's keyframe as a JPEG file. If one would replace
        anything but an earlier keyframe, nothing is written and SafetyCheckError is raised.

    Returns
    -------
    list of dict
        For each shot, its number `shot` from 1, the frame indices `first_frame`, `last_frame` and
        `keyframe` from 0, the seconds `start` and `end`, and its `name` if `shot_list` has one.

    Examples
    --------
    >>> [shot["start"] for shot in foveal.shots("news.mp4")]
    [0.0, 4.2, 9.96]
    """
    return extraction.shot_records.list_shots(
        Location.from_string(video),
        Location.from_string(shot_list) if shot_list else None,
        Location.from_string(keyframes) if keyframes else None,
    )
