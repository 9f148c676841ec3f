"""Scoring of a saliency method against ground-truth masks."""

import posixpath
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal import media
from foveal.errors import FovealError, InvalidInputError
from foveal.execution.context import ExecutionContext
from foveal.extraction.file_decoder import DecodedItem, SourceFile
from foveal.extraction.media_files import open_media_file
from foveal.extraction.saliency_files import FailedFile, SaliencyJob, list_failed_files, list_images
from foveal.io.location import Location
from foveal.metrics.saliency import compute_level_histograms, compute_saliency_metrics
from foveal.recipes.recipe import Recipe
from foveal.storage.failures import Failure, Outcome

_F_MEASURE_CONVENTION = (
    "Borji et al. 2015: precision and recall are averaged over images, then F with β² = 0.3"
)
_FOREGROUND_LEVEL_THRESHOLD = 128


class SaliencyScores(TypedDict):
    """The result of an evaluation. `compute_saliency_metrics` defines the first three keys."""

    max_f: float
    adaptive_f: float
    mae: float
    #: The number of images that were scored, and the number that have no mask.
    images: int
    without_mask: int
    failures: list[FailedFile]
    convention: str  #: A description of how the F-measure is averaged.


def evaluate_saliency_maps(
    execution: ExecutionContext,
    images: Location,
    masks: Location,
    recipe: Recipe,
    renders_masks: bool,
) -> SaliencyScores:
    """Score the saliency maps of `recipe`, or with `renders_masks` its foreground masks.

    Each file below `images` is paired with the file below `masks` that has the same subdirectory
    and stem. If both are one directory, as in MSRA10K, its PNG files are the masks.
    """
    source, files = list_images(images, masks)
    if images.is_same_file(masks):
        has_png_extension = pc.ends_with(files["file"], ".png", ignore_case=True)
        mask_source, mask_files = source, files.filter(has_png_extension)
        files = files.filter(pc.invert(has_png_extension))
    else:
        mask_source, mask_files = list_images(masks, images)
    mask_url_by_stem = {
        posixpath.splitext(name)[0]: mask_source.locate_file(name, None).url
        for name in mask_files["file"].to_pylist()
    }
    stems = (posixpath.splitext(name)[0] for name in files["file"].to_pylist())
    mask_urls = pa.array(map(mask_url_by_stem.get, stems), pa.string())
    if mask_urls.null_count == len(mask_urls):
        raise InvalidInputError(
            f"no mask in {masks} has the subdirectory and stem of an image in {images}"
        )
    files = files.append_column("paired_file", mask_urls).filter(mask_urls.is_valid())
    job = SaliencyJob(source, recipe, renders_masks)
    histograms, failures = job.process_images(execution, "Scoring maps", _score_map, files)
    failed_files = list_failed_files(failures, len(histograms))
    scores = compute_saliency_metrics(histograms)
    return SaliencyScores(
        max_f=scores["max_f"],
        adaptive_f=scores["adaptive_f"],
        mae=scores["mae"],
        images=len(histograms),
        without_mask=mask_urls.null_count,
        failures=failed_files,
        convention=_F_MEASURE_CONVENTION,
    )


def _score_map(
    job: SaliencyJob, mask_url: str, file: SourceFile, item: DecodedItem
) -> np.ndarray | Failure:
    """Return the histograms of the map's levels outside and inside the mask at `mask_url`."""
    try:
        with open_media_file(Location(mask_url)) as stream:
            levels = media.images.read_image(stream, None).rgb.max(axis=2)
    except FovealError as error:
        return Failure(*file[:3], Outcome.UNDECODABLE, f"its mask is unusable: {error}")
    height, width = levels.shape
    if (width, height) != (item.width, item.height):
        reason = f"it is {item.width}×{item.height}, but its mask {mask_url} is {width}×{height}"
        return Failure(*file[:3], Outcome.UNDECODABLE, reason)
    # Some datasets store masks as 0 and 1 instead of 0 and 255.
    threshold = _FOREGROUND_LEVEL_THRESHOLD if levels.max() > _FOREGROUND_LEVEL_THRESHOLD else 0
    return compute_level_histograms(job.render_map(item), levels > threshold)
