"""Saliency maps of the images in a directory, computed without an index."""

import os
import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypedDict, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal import extraction, media, recipes
from foveal.errors import InvalidInputError, SafetyCheckError
from foveal.execution.context import ExecutionContext
from foveal.execution.isolation import DecodeWatchdog
from foveal.extraction.file_decoder import (
    DecodedItem,
    FileDecoder,
    SourceFile,
    make_no_items_error,
    map_partitions,
)
from foveal.extraction.image_outputs import ImageOutput
from foveal.extraction.media_files import open_media_file
from foveal.extraction.partitioning import estimate_file_seconds
from foveal.extraction.saliency_methods import BUILT_IN_METHODS, load_method_recipe
from foveal.io import names
from foveal.io.location import Location
from foveal.recipes.recipe import Recipe
from foveal.sources.directory import DirectorySource
from foveal.sources.source import LISTING_SCHEMA, Source, match_paths
from foveal.storage.failures import Failure, Outcome

Result = TypeVar("Result")

# A map at the size of its image takes about this many times as long as indexing the image.
_RELATIVE_MAP_COST = 3


class FailedFile(TypedDict):
    id: str
    reason: str


class SaliencyReport(TypedDict):
    #: The number of PNG files written.
    written: int
    #: The output directory.
    out: str
    failures: list[FailedFile]


@dataclass(frozen=True)
class SaliencyJob:
    """Computes the saliency maps of `recipe`, or its foreground masks, for images of `source`."""

    source: Source
    recipe: Recipe
    renders_masks: bool

    def render_map(self, item: DecodedItem) -> np.ndarray:
        """Return the map or mask of `item` as a uint8 image with the size of the input image."""
        context = recipes.image_context.ImageContext(item.rgb, self.recipe)
        render = context.render_mask if self.renders_masks else context.render_saliency
        return render(item.height, item.width)

    def process_images(
        self,
        execution: ExecutionContext,
        title: str,
        process: Callable[["SaliencyJob", str, SourceFile, DecodedItem], Result | Failure],
        files: pa.Table,
    ) -> tuple[list[Result], list[Failure]]:
        """Call `process(job, paired_file, file, item)` for each image, in decoder subprocesses.

        Parameters
        ----------
        execution
            Provides the executor.
        title
            The name of the progress stage.
        process
            Returns the result for one image, or a Failure.
        files
            Rows of a listing, with the further column `paired_file`: the image's output or mask.

        Returns
        -------
        results, failures
            Each row of `files` is in one of these lists.
        """
        seconds = _RELATIVE_MAP_COST * estimate_file_seconds(files, self.recipe)
        executor = execution.get_executor(seconds.sum(), self.source.root)
        partitions = map_partitions(
            executor, title, _process_partition, (self, process), files, seconds
        )
        outcomes = [outcome for partition in partitions for outcome in partition]
        results = [outcome for outcome in outcomes if not isinstance(outcome, Failure)]
        return results, [outcome for outcome in outcomes if isinstance(outcome, Failure)]


def write_saliency_maps(
    execution: ExecutionContext,
    images: Location,
    output_directory: Location,
    recipe: Recipe,
    renders_masks: bool,
) -> SaliencyReport:
    """Write the map or mask of each of `images` as a PNG file below `output_directory`."""
    output = ImageOutput(output_directory, "saliency")
    output.validate_directory()
    source, files = list_images(images, output_directory)
    job = SaliencyJob(source, recipe, renders_masks)
    image_names = files["file"].to_pylist()
    png_names = _make_png_names(image_names)
    files = files.append_column("paired_file", [png_names])

    failures: list[Failure] = []
    if output_directory.is_directory():
        inputs = {_normalize_location(source.root / name) for name in image_names}
        inputs.add(_normalize_location(images))
        for location in (output_directory, *(output_directory / name for name in png_names)):
            if _normalize_location(location) in inputs:
                raise SafetyCheckError(f"{location} is an input; choose another output directory")
        if unmarked_names := output.find_unmarked_files(png_names):
            unmarked_files = files.filter(pc.field("paired_file").isin(unmarked_names))
            validate = partial(_validate_unmarked_map, output)
            _, failures = job.process_images(execution, "Checking maps", validate, unmarked_files)
    if failures:  # The files that these images would replace have not been checked.
        files = files.filter(~pc.field("file").isin([failure.file for failure in failures]))
    if not len(files):
        raise make_no_items_error(failures)

    write = partial(_write_map, output)
    written, write_failures = job.process_images(execution, "Computing maps", write, files)
    failed_files = list_failed_files(failures + write_failures, len(written))
    return SaliencyReport(written=len(written), out=output_directory.url, failures=failed_files)


def list_images(location: Location, skipped_directory: Location) -> tuple[Source, pa.Table]:
    """List the file at `location`, or the files below it except videos and `skipped_directory`."""
    if not location.is_directory():
        file = location.stat()
        files = pa.Table.from_pylist([{"file": file.name, "size": file.size}], LISTING_SCHEMA)
        return DirectorySource(url=location.parent.url), files
    source = DirectorySource(url=location.url)
    files = source.list_files(skipped_directory).files
    files = files.filter(pc.invert(match_paths(files, names.VIDEO_PATTERN)))
    if not len(files):
        raise InvalidInputError(f"the directory {location} contains no images")
    return source, files


def list_failed_files(failures: list[Failure], result_count: int) -> list[FailedFile]:
    """Return the `failures` to report to the user. Raise if `result_count` is 0."""
    if not result_count:
        raise make_no_items_error(failures)
    return [
        FailedFile(id=failure.file, reason=failure.reason)
        for failure in failures
        if failure.outcome != Outcome.NOT_MEDIA
    ]


def _process_partition(
    watchdog: DecodeWatchdog, job: SaliencyJob, process: Callable[..., Result], files: pa.Table
) -> list[Result | Failure]:
    paired_files = {row["file"]: row["paired_file"] for row in files.to_pylist()}
    decoder = FileDecoder(job.source, job.recipe.size, decodes_videos=False)
    failures: list[Failure] = []
    results = decoder.process_items(
        watchdog,
        files,
        lambda file, item: process(job, paired_files[file.file], file, item),
        failures,
    )
    return [*results, *failures]


def _write_map(
    output: ImageOutput, job: SaliencyJob, png_name: str, file: SourceFile, item: DecodedItem
) -> None:
    output.write_image(png_name, extraction.image_encoding.encode_png(job.render_map(item)))


def _validate_unmarked_map(
    output: ImageOutput, job: SaliencyJob, png_name: str, file: SourceFile, item: DecodedItem
) -> None:
    """Raise unless the file `png_name` is the requested map, or a built-in method's map or mask."""
    encoding = extraction.image_encoding

    def iterate_reproductions() -> Iterator[bytes]:
        yield encoding.encode_png(job.render_map(item))
        # A ground-truth mask that is empty or has a simple shape can equal some method's mask by
        # chance. Other methods are therefore compared only with a non-uniform file that has the
        # encoding of `encode_png`.
        if not encoding.has_default_png_encoding((output.directory / png_name).read_bytes()):
            return
        for recipe in (job.recipe, *map(load_method_recipe, BUILT_IN_METHODS)):
            with open_media_file(job.source.locate_file(file.file, None)) as stream:
                rgb = media.images.read_image(stream, recipe.size).rgb
            context = recipes.image_context.ImageContext(rgb, recipe)
            for render in (context.render_saliency, context.render_mask):
                pixels = render(item.height, item.width)
                if pixels.min() < pixels.max():
                    yield encoding.encode_png(pixels)

    output.validate_unmarked_file(png_name, iterate_reproductions())


def _make_png_names(image_names: Iterable[str]) -> list[str]:
    """Replace each extension with ".png", or append ".png" where two names would then collide."""
    stems = {name: posixpath.splitext(name)[0] for name in image_names}
    use_counts = Counter(stems.values()) + Counter(name for name in stems if name != stems[name])
    return [f"{stem if use_counts[stem] == 1 else name}.png" for name, stem in stems.items()]


def _normalize_location(location: Location) -> str:
    """Return a string that is equal for two names of one file, also where case is ignored."""
    return (os.path.realpath(location.path) if location.is_local else location.url).lower()
