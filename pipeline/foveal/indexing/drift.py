"""The decision whether a vocabulary still represents the collection.

A vocabulary's projection centers the vectors of the sample that it was fitted on. If content of
another kind arrives, the mean vector of the collection moves away from zero. The *drift* is the
squared norm of that mean, as a fraction of the mean squared norm. On scenes extended by Corel
images, a drift of 0.003 lowered precision at 12 by one percentage point, and 0.01 by three.

A refit extracts every file again. It also needs a *turnover* (images added, changed or removed
since the last fit) of a fixed fraction of the collection, so its amortized cost is linear, and an
unchanged collection is never refitted.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from foveal import recipes
from foveal.execution.context import ExecutionContext
from foveal.execution.isolation import DecodeWatchdog
from foveal.extraction import vocabulary
from foveal.extraction.features import ExtractionContext
from foveal.extraction.file_decoder import map_partitions
from foveal.extraction.partitioning import estimate_image_counts, estimate_seconds_per_image
from foveal.indexing.planning import Plan
from foveal.recipes.block import Block
from foveal.storage.failures import Failure, Outcome, select_outcomes
from foveal.storage.manifest import StoredVocabulary
from foveal.storage.snapshot import Snapshot
from foveal.storage.vocabularies import load_vocabulary

_MAX_DRIFT = 0.003
_MIN_TURNOVER_IMAGES, _MIN_TURNOVER_FRACTION = 100, 0.1
# Where the drift cannot be measured, this turnover causes a refit.
_MAX_UNMEASURED_TURNOVER_FRACTION = 0.5
# A collection this many times larger than the sample does not need `_MIN_TURNOVER_IMAGES`.
_GROWTH_FACTOR_THRESHOLD = 10
# The drift is measured once for each such fraction of turnover, so that most runs skip it.
_MEASUREMENT_INTERVAL_FRACTION = 0.02
_NEW_SAMPLE_SIZE, _STORED_SAMPLE_SIZE = 256, 4096


class _Turnover(NamedTuple):
    """Estimated image counts after a run: changed since the last fit, and in the collection."""

    changed_count: float
    collection_size: float

    @classmethod
    def from_plan(cls, stored: StoredVocabulary, plan: Plan, added_count: float) -> "_Turnover":
        changed_count = stored.turnover + plan.removed_image_count + added_count
        return cls(changed_count, max(1, plan.unchanged_image_count + added_count))

    def is_sufficient(self, stored: StoredVocabulary) -> bool:
        """Return whether enough has changed to justify the cost of a refit."""
        has_outgrown_sample = self.collection_size >= _GROWTH_FACTOR_THRESHOLD * stored.sample_size
        is_large = self.changed_count >= _MIN_TURNOVER_IMAGES or has_outgrown_sample
        return is_large and self.changed_count >= _MIN_TURNOVER_FRACTION * self.collection_size


def find_refit_reason(
    execution: ExecutionContext, context: ExtractionContext, snapshot: Snapshot, plan: Plan
) -> str | None:
    """Return why the vocabulary must be fitted again, or None. This writes nothing.

    `plan` is the incremental plan for `snapshot`. A sample of its files may be decoded.
    """
    stored, round_sizes = context.vocabulary, vocabulary.get_round_sizes(context.recipe)
    if not (stored and round_sizes) or stored.is_borrowed or snapshot.manifest.pin_vocabulary:
        return None

    # First assume that every new file is an image, which needs no decoding.
    added_count = float(estimate_image_counts(plan.work).sum())
    turnover = _Turnover.from_plan(stored, plan, added_count)
    if not turnover.is_sufficient(stored):
        return None
    # An outage in the previous run may have prevented a refit that was due then.
    follows_outage = len(select_outcomes(snapshot.read_failures(), Outcome.UNREACHABLE)) > 0
    interval = _MEASUREMENT_INTERVAL_FRACTION * turnover.collection_size
    if not follows_outage and turnover.changed_count // interval == stored.turnover // interval:
        return None

    blocks = _get_centered_blocks(snapshot)
    new_vectors, success_rate = _extract_sample(execution, context, blocks, plan.work)
    added_count *= success_rate
    turnover = _Turnover.from_plan(stored, plan, added_count)
    has_changed = turnover.changed_count > stored.turnover
    if not ((has_changed or follows_outage) and turnover.is_sufficient(stored)):
        return None
    complete_sample_size = min(turnover.collection_size, max(round_sizes))
    is_undersampled = stored.sample_size < vocabulary.MIN_SAMPLE_FRACTION * complete_sample_size
    turnover_fraction = turnover.changed_count / turnover.collection_size
    if (is_undersampled or not blocks) and turnover_fraction >= _MAX_UNMEASURED_TURNOVER_FRACTION:
        return (
            f"about {turnover.changed_count:,.0f} images were added, changed or removed since it "
            f"was fitted, in a collection of about {turnover.collection_size:,.0f}"
        )
    added_fraction = added_count / turnover.collection_size
    stored_vectors = _read_unchanged_sample(snapshot, plan, blocks)
    for old, new in zip(stored_vectors, new_vectors, strict=True):
        drift = _estimate_drift([(old, 1 - added_fraction), (new, added_fraction)])
        if drift > _MAX_DRIFT:
            return f"it no longer represents the collection (drift {drift:.3f})"
    return None


def _read_unchanged_sample(snapshot: Snapshot, plan: Plan, blocks: list[Block]) -> list[np.ndarray]:
    """Return the `blocks` of a seeded sample of the items that `plan` leaves unchanged."""
    changed_positions = np.concatenate([plan.removed_positions, plan.stale_positions])
    positions = np.setdiff1d(np.arange(len(snapshot)), changed_positions)
    sample = np.sort(np.random.default_rng(0).permutation(positions)[:_STORED_SAMPLE_SIZE])
    return snapshot.read_blocks([block.name for block in blocks], sample)


def _get_centered_blocks(snapshot: Snapshot) -> list[Block]:
    """Return the blocks whose projection was centered on the vectors of that same block."""
    arrays_by_key = snapshot.load_vocabulary()
    return [
        block
        for block in snapshot.recipe.computed_blocks
        if "offset" in arrays_by_key.get(block.vocabulary_key, {})
        and getattr(block, "area", "whole") == "whole"
    ]


def _estimate_drift(strata: list[tuple[np.ndarray, float]]) -> float:
    """Estimate the drift of a collection from an (n, size) sample and a weight per stratum."""
    strata = [(vectors, weight) for vectors, weight in strata if len(vectors)]
    mean = sum(weight * vectors.mean(axis=0) for vectors, weight in strata)
    # The squared norm of a sample's mean exceeds that of the true mean by its variance.
    variance = sum(
        weight**2 * vectors.var(axis=0).sum() / len(vectors) for vectors, weight in strata
    )
    mean_squared_norm = sum(
        weight * np.square(vectors).sum(axis=1).mean() for vectors, weight in strata
    )
    return (
        float((np.square(mean).sum() - variance) / mean_squared_norm) if mean_squared_norm else 0.0
    )


def _extract_sample(
    execution: ExecutionContext, context: ExtractionContext, blocks: list[Block], files: pa.Table
) -> tuple[list[np.ndarray], float]:
    """Return the `blocks` of a sample of `files`, and the fraction of it that could be decoded."""
    if not len(files):
        return [np.empty((0, block.size)) for block in blocks], 0
    candidates = files.take(vocabulary.order_by_hash(files)[:_NEW_SAMPLE_SIZE])
    sample = vocabulary.select_sample(candidates, _NEW_SAMPLE_SIZE)
    seconds = sample["sampled_frame_count"].to_numpy() * estimate_seconds_per_image(context.recipe)
    executor = execution.get_executor(seconds.sum(), context.root, context.decoder.source.root)
    results = map_partitions(
        executor, "Checking the vocabulary", extract_vectors, (context, blocks), sample, seconds
    )
    vectors = [np.concatenate([r[0][block.name] for r in results]) for block in blocks]
    return vectors, 1 - sum(failure_count for _, failure_count in results) / len(sample)


def extract_vectors(
    watchdog: DecodeWatchdog, context: ExtractionContext, blocks: list[Block], files: pa.Table
) -> tuple[dict[str, np.ndarray], int]:
    """Return the `blocks` of the images in `files` by name, and the number of files that failed."""
    extractor = recipes.extractor.FeatureExtractor(
        context.recipe.replace(blocks=tuple(blocks)),
        load_vocabulary(context.root, context.vocabulary),
    )
    failures: list[Failure] = []
    decoder = context.decoder
    for _ in decoder.process_items(
        watchdog, files, lambda _, i: extractor.add_image(i.rgb), failures
    ):
        pass
    return extractor.get_blocks(), len(failures)
