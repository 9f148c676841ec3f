"""Vocabulary fitting: in each round, workers sample images in parallel and one task fits."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal import recipes
from foveal.execution.executor import Executor, Future, Stage
from foveal.execution.isolation import DecodeWatchdog, run_isolated
from foveal.extraction.features import ExtractionContext
from foveal.extraction.file_decoder import DecodedItem, SourceFile, make_no_items_error
from foveal.extraction.partitioning import (
    estimate_image_counts,
    estimate_seconds_per_image,
    partition_files,
)
from foveal.io.filesystems.base import hash_text
from foveal.recipes.block import Block, NamedArrays
from foveal.recipes.recipe import Recipe
from foveal.storage.failures import Failure
from foveal.storage.manifest import StoredVocabulary
from foveal.storage.vocabularies import Vocabulary, load_vocabulary, store_vocabulary

#: A sample counts as complete if it has this fraction of the requested images.
MIN_SAMPLE_FRACTION = 0.9
# The search for decodable files multiplies its estimate of the required file count by this.
_SEARCH_OVERSAMPLING_FACTOR = 1.2


class ImageSample(NamedTuple):
    """One image's rows for a round, by vocabulary key."""

    #: The ordinal in the sample of the file's first image. It does not depend on the partitions.
    rank: int
    rows: dict[str, NamedArrays]


class PartitionSample(NamedTuple):
    images: list[ImageSample]
    failures: list[Failure]


def get_fitting_blocks(recipe: Recipe) -> dict[str, Block]:
    """Return the first block of each vocabulary key. It fits the arrays for all of them."""
    return {block.vocabulary_key: block for block in reversed(recipe.computed_blocks)}


def get_round_sizes(recipe: Recipe) -> list[int]:
    """Return the number of images that each round of fitting needs."""
    sizes = [block.sample_image_counts for block in get_fitting_blocks(recipe).values()]
    return [max(s[index] for s in sizes if index < len(s)) for index in range(max(map(len, sizes)))]


def load_pretrained_arrays(recipe: Recipe) -> Vocabulary:
    arrays_by_key = {
        k: block.load_pretrained_arrays() for k, block in get_fitting_blocks(recipe).items()
    }
    return {key: arrays for key, arrays in arrays_by_key.items() if arrays}


def order_by_hash(files: pa.Table) -> np.ndarray:
    """Return the row indices of `files` in a pseudorandom order that depends only on their ids."""
    hashes = (hash_text(name) for chunk in files["file"].chunks for name in chunk.to_pylist())
    return np.argsort(np.fromiter(hashes, np.int64))


def select_sample(candidates: pa.Table, image_count: int) -> pa.Table:
    """Return the leading rows of `candidates` that contain about `image_count` images.

    Adds each file's `sampled_frame_count` and `rank`, the ordinal of its first image.
    """
    files = candidates[:image_count]
    image_counts = estimate_image_counts(files)
    frame_counts = np.ceil(image_counts * min(1, image_count / image_counts.sum())).astype(np.int64)
    ranks = frame_counts.cumsum() - frame_counts
    files = files.append_column("sampled_frame_count", [frame_counts]).append_column(
        "rank", [ranks]
    )
    return files.filter(ranks < image_count)


def fit_vocabulary(
    executor: Executor, context: ExtractionContext, files: pa.Table, pretrained: Vocabulary
) -> tuple[StoredVocabulary | None, list[Failure]]:
    """Fit and store the recipe's vocabulary on a sample of the listed `files`.

    Returns the vocabulary, or None if the recipe needs none, and the files that failed.
    """
    stored = store_vocabulary(context.root, pretrained, 0) if pretrained else None
    round_sizes = get_round_sizes(context.recipe)
    if not round_sizes:
        return stored, []
    sampler = _Sampler(executor, files)
    for round_index, image_count in enumerate(round_sizes):
        context = replace(context, vocabulary=stored)
        samples = sampler.sample_round(context, round_index, image_count)
        fit = partial(run_isolated, fit_round, context, round_index)
        stored = executor.get_result(executor.submit(fit, *samples))
        if context.vocabulary:
            (context.root / context.vocabulary.file.name).delete()
    return stored, sampler.failures


class _Sampler:
    """Samples `files` in hash order, and replaces those that fail, such as documents."""

    def __init__(self, executor: Executor, files: pa.Table) -> None:
        self._executor, self._files, self._order = executor, files, order_by_hash(files)
        self.failures: list[Failure] = []

    def sample_round(
        self, context: ExtractionContext, round_index: int, image_count: int
    ) -> list[Future[PartitionSample]]:
        """Return the futures of a `PartitionSample` for each partition of the round's sample."""
        round_count = len(get_round_sizes(context.recipe))
        title = f"Sampling for the vocabulary (round {round_index + 1} of {round_count})"
        while len(self._order):
            sample = select_sample(self._files.take(self._order[:image_count]), image_count)
            has_more_files = len(sample) < len(self._order)
            futures, success_rate = self._decode_sample(context, title, round_index, sample)
            if success_rate >= MIN_SAMPLE_FRACTION or (success_rate and not has_more_files):
                return futures
            # Find enough decodable files first, so that the next attempt is complete.
            search_count = int(_SEARCH_OVERSAMPLING_FACTOR * len(sample) / max(success_rate, 0.01))
            if len(candidates := self._files.take(self._order[:search_count])):
                candidates = select_sample(candidates, search_count)
                self._decode_sample(context, "Searching for decodable files", None, candidates)
        raise make_no_items_error(self.failures)

    def _decode_sample(
        self, context: ExtractionContext, title: str, round_index: int | None, sample: pa.Table
    ) -> tuple[list[Future[PartitionSample]], float]:
        """Run `sample_partition`. Return its futures and the fraction of files that succeeded."""
        executor = self._executor
        frame_counts = sample["sampled_frame_count"].to_numpy()
        seconds = frame_counts * estimate_seconds_per_image(context.recipe)
        partitions = partition_files(sample, seconds, executor.slot_count)
        task = partial(run_isolated, sample_partition, context, round_index)
        futures = []

        def submit_partitions() -> Iterator[Future[list[Failure]]]:
            for partition in partitions:
                futures.append(executor.submit(partial(task, sample.take(partition))))
                yield executor.submit(get_failures, futures[-1])

        stage = Stage(title, "files", [len(partition) for partition in partitions])
        failures = list(chain.from_iterable(executor.iterate_results(submit_partitions(), stage)))
        self.failures += failures
        failed_files = pa.array([failure.file for failure in failures], pa.large_string())
        failed_mask = pc.is_in(sample["file"], failed_files).to_numpy()
        self._order = np.delete(self._order, np.flatnonzero(failed_mask))
        return futures, 1 - failed_mask.mean()


def sample_partition(
    watchdog: DecodeWatchdog, context: ExtractionContext, round_index: int | None, files: pa.Table
) -> PartitionSample:
    """Compute each image's rows for a round. With no `round_index`, only find the failures."""
    vocabulary = load_vocabulary(context.root, context.vocabulary)
    rank_by_file = dict(zip(files["file"].to_pylist(), files["rank"].to_pylist(), strict=True))
    sample = PartitionSample([], [])

    def sample_image(file: SourceFile, item: DecodedItem) -> ImageSample:
        image = recipes.image_context.ImageContext(item.rgb, context.recipe)
        rank = rank_by_file[file.file]
        rows = {
            key: block.sample_rows(image, vocabulary.get(key, {}), round_index)
            for key, block in blocks.items()
            # A partition's first image is the fallback for a block whose sampled files all failed.
            if round_index is not None
            and (rank < block.sample_image_counts[round_index] or not sample.images)
        }
        return ImageSample(rank, rows)

    blocks = _get_round_blocks(context.recipe, round_index or 0)
    for image_sample in context.decoder.process_items(
        watchdog, files, sample_image, sample.failures
    ):
        sample.images.append(image_sample)
    return sample


def get_failures(sample: PartitionSample) -> list[Failure]:
    return sample.failures


def fit_round(
    watchdog: DecodeWatchdog,
    context: ExtractionContext,
    round_index: int,
    *samples: PartitionSample,
) -> StoredVocabulary:
    """Fit one round of every block, and store the vocabulary so far."""
    # The images are sorted by rank, so that the partitions do not affect the result.
    images = sorted((image for s in samples for image in s.images), key=lambda image: image.rank)
    if not images:
        raise make_no_items_error(failure for sample in samples for failure in sample.failures)
    vocabulary = dict(load_vocabulary(context.root, context.vocabulary))
    for key, block in _get_round_blocks(context.recipe, round_index).items():
        block_images = [
            image for image in images if image.rank < block.sample_image_counts[round_index]
        ]
        block_images = block_images or [image for image in images if key in image.rows][:1]
        # Each array is released as soon as it is concatenated.
        image_rows = [image.rows.pop(key) for image in block_images]
        block_rows = {
            name: np.concatenate([arrays.pop(name) for arrays in image_rows])
            for name in list(image_rows[0])
        }
        fitted = vocabulary.get(key, {})
        vocabulary[key] = fitted | block.fit(block_rows, fitted, round_index)
    return store_vocabulary(context.root, vocabulary, len(images))


def _get_round_blocks(recipe: Recipe, round_index: int) -> dict[str, Block]:
    blocks = get_fitting_blocks(recipe).items()
    return {key: block for key, block in blocks if round_index < len(block.sample_image_counts)}
