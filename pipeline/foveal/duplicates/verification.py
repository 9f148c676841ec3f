"""Verification that two images are duplicates, using only their signatures.

In an aligned pair, the inner signature shows a window of the outer signature; see `alignment`.
Bars are the uniform borders of an image, which its signature excludes and measures in 256ths of
the image's height and width.
"""

from collections.abc import Iterator
from functools import partial
from math import ceil

import numpy as np

from foveal.descriptors.signature import LUMA_SIDE, unpack_signatures
from foveal.duplicates.alignment import refine_windows, search_windows
from foveal.duplicates.match_metrics import MIN_BRIGHTNESS_CHANGE, compare_signatures
from foveal.errors import InvalidInputError
from foveal.execution.executor import Executor, Stage
from foveal.primitives.batching import make_batch_slices
from foveal.recipes.signature_block import SignatureBlock
from foveal.storage.rows import convert_to_matrix
from foveal.storage.snapshot import Positions, Snapshot

_MAX_PAIRS_PER_TASK = 131_072
_MAX_PAIRS_PER_CALL = 8192  # This limits the signatures that are copied for `verify_pairs`.
_PAIR_BATCH_SIZE = 128  # The arrays of one batch fit in the CPU cache.
_MIN_COARSE_CORRELATION = 0.75
_MIN_REFINED_CORRELATION = 0.9
# A window is refined only if its correlation is within this margin of the maximum for its pair.
_CORRELATION_MARGIN = 0.1
_BAR_TOLERANCE = 8  # The unit is 1/256 of the image's side.
_FREQUENCY_COUNT = 7


class DuplicateGraph:
    """The verified pairs of duplicates among n nodes, which are the distinct signatures.

    Parameters
    ----------
    executor : Executor
        The executor that verifies pairs.
    snapshot : Snapshot
        A snapshot whose recipe has a signature block.
    positions : (n,) int array
        For each node, the ordinal in `snapshot` of an item with that signature.

    Attributes
    ----------
    edges : (m, 2) int64 array
        The pairs of nodes that have been verified as duplicates.
    """

    def __init__(self, executor: Executor, snapshot: Snapshot, positions: np.ndarray) -> None:
        self._executor, self._snapshot, self._positions = executor, snapshot, positions
        # The pair of nodes (i, j) with i < j has the key i * n + j.
        self._tested_keys = np.empty(0, np.int64)
        self.edges = np.empty((0, 2), np.int64)

    def verify_candidates(self, pairs: np.ndarray) -> None:
        """Add the duplicates among the (m, 2) `pairs` of nodes to `edges`, testing each once."""
        node_count, slot_count = len(self._positions), self._executor.slot_count
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        keys = np.setdiff1d(pairs.min(axis=1) * node_count + pairs.max(axis=1), self._tested_keys)
        if not len(keys):
            return
        self._tested_keys = np.concatenate([self._tested_keys, keys])
        pairs = np.column_stack(np.divmod(keys, node_count))
        pairs = pairs[np.argsort(self._positions[pairs[:, 0]])]
        task_count = slot_count * ceil(len(pairs) / (_MAX_PAIRS_PER_TASK * slot_count))
        partitions = np.array_split(self._positions[pairs], min(len(pairs), task_count))
        stage = Stage("Verifying candidates", "pairs", [len(partition) for partition in partitions])
        masks = self._executor.map(partial(_verify_stored_pairs, self._snapshot), partitions, stage)
        self.edges = np.concatenate([self.edges, pairs[np.concatenate(masks)]])


def get_signature_block_name(snapshot: Snapshot) -> str:
    """Return the name of the signature block of `snapshot`, or raise if its recipe has none."""
    for block in snapshot.recipe.blocks:
        if isinstance(block, SignatureBlock):
            return block.name
    raise InvalidInputError(
        f"recipe {snapshot.recipe.name!r} has no signature block; index again with `rebuild=True` "
        "and `recipe='standard'`, or with a recipe whose blocks include "
        '{ name = "signature", descriptor = "signature" }'
    )


def scan_signatures(snapshot: Snapshot, positions: Positions) -> Iterator[np.ndarray]:
    """Yield the unpacked signatures at the ascending `positions`, one row group at a time."""
    for table in snapshot.scan_columns([get_signature_block_name(snapshot)], positions):
        yield unpack_signatures(convert_to_matrix(table.column(0)))


def _verify_stored_pairs(snapshot: Snapshot, pairs: np.ndarray) -> np.ndarray:
    """Return the mask of the duplicates among (m, 2) `pairs` of positions.

    The first signature of every pair is held in memory, and the second ones are streamed.
    """
    first_positions, first_indices = np.unique(pairs[:, 0], return_inverse=True)
    second_positions, second_indices = np.unique(pairs[:, 1], return_inverse=True)
    first_signatures = np.concatenate(list(scan_signatures(snapshot, first_positions)))
    order = np.argsort(second_indices)
    sorted_indices, duplicate_mask, offset = second_indices[order], np.zeros(len(pairs), bool), 0
    for second_signatures in scan_signatures(snapshot, second_positions):
        start, stop = np.searchsorted(sorted_indices, [offset, offset + len(second_signatures)])
        for batch in np.array_split(order[start:stop], ceil((stop - start) / _MAX_PAIRS_PER_CALL)):
            second = second_signatures[second_indices[batch] - offset]
            duplicate_mask[batch] = verify_pairs(first_signatures[first_indices[batch]], second)
        offset += len(second_signatures)
    return duplicate_mask


def compute_layout_vectors(signatures: np.ndarray) -> np.ndarray:
    """Compute the low-frequency DCT coefficients of each thumbnail, as pHash does.

    Parameters
    ----------
    signatures : (n,) structured array
        The result of `unpack_signatures`.

    Returns
    -------
    (n, 48) float32 array
        Vectors whose direction is nearly invariant to mirroring and to changes of tone.
    """
    frequencies = np.arange(_FREQUENCY_COUNT)
    basis = np.cos(np.pi * np.outer(frequencies, np.arange(LUMA_SIDE) + 0.5) / LUMA_SIDE)
    basis = np.rint(16 * basis).astype(np.float32)  # Integer values make the sums exact.
    spectra = basis @ signatures["luma"].astype(np.float32) @ basis.T.copy()
    spectra *= np.hypot.outer(frequencies, frequencies).astype(np.float32)
    # Mirroring negates the odd columns, so only their magnitudes are used.
    odd_columns = spectra[..., 1::2]
    odd_columns[:] = np.abs(odd_columns) - np.abs(odd_columns).mean(axis=(1, 2), keepdims=True)
    return spectra.reshape(len(signatures), -1)[:, 1:]


def verify_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Determine which pairs of signatures are duplicates.

    Parameters
    ----------
    first, second : (n,) structured array
        The pairs of signatures, from `unpack_signatures`. Either may be a crop of the other.

    Returns
    -------
    (n,) bool array
        True where at least one alignment of the pair is within the limits of `MatchMetrics`.
    """
    pair_count = len(first)
    duplicate_mask = np.zeros(pair_count, bool)
    if not pair_count:
        return duplicate_mask
    # Pair i consists of the signatures i and i + pair_count.
    signatures = np.concatenate([first, second])
    pair_batches = make_batch_slices(pair_count, _PAIR_BATCH_SIZE)
    proposals = [_propose_windows(signatures, batch) for batch in pair_batches]
    outer_indices, initial_windows = map(np.concatenate, zip(*proposals, strict=True))
    inner_indices = (outer_indices + pair_count) % len(signatures)

    windows = np.empty_like(initial_windows)
    correlations, brightness_changes = np.empty((2, len(windows)))
    for batch in make_batch_slices(len(windows), _PAIR_BATCH_SIZE):
        outer = signatures["luma"][outer_indices[batch]].astype(np.float32)
        inner = signatures["luma"][inner_indices[batch]].astype(np.float32)
        correlations[batch], windows[batch] = refine_windows(outer, inner, initial_windows[batch])
        brightness_changes[batch] = np.abs((outer - inner).mean(axis=(1, 2)))

    # Clipped highlights bias the refinement. After a change of brightness, an initial window under
    # which the two full frames coincide is therefore tested too.
    bars = signatures["bars"]
    frame_windows = _compute_frame_windows(bars[outer_indices], bars[inner_indices])
    retry_mask = (initial_windows == frame_windows).all(axis=1)
    retry_mask &= correlations > _MIN_COARSE_CORRELATION
    retry_mask &= brightness_changes > MIN_BRIGHTNESS_CHANGE
    aligned_mask = correlations > _MIN_REFINED_CORRELATION
    for mask, tested_windows in ((aligned_mask, windows), (retry_mask, initial_windows)):
        tested_indices = np.flatnonzero(mask)
        for batch in make_batch_slices(len(tested_indices), _PAIR_BATCH_SIZE):
            indices = tested_indices[batch]
            outer, inner = signatures[outer_indices[indices]], signatures[inner_indices[indices]]
            metrics = compare_signatures(outer, inner, tested_windows[indices])
            duplicate_mask[outer_indices[indices[metrics.is_duplicate()]] % pair_count] = True
    return duplicate_mask


def _propose_windows(signatures: np.ndarray, pairs: slice) -> tuple[np.ndarray, np.ndarray]:
    """Return indices of outer signatures and initial windows in them, for a batch of `pairs`.

    A pair may get any number of proposals, with either of its `signatures` as the outer one.
    """
    first_indices = np.arange(pairs.start, pairs.stop)
    second_indices = first_indices + len(signatures) // 2
    pair_count, outer_indices = len(first_indices), np.concatenate([first_indices, second_indices])
    luma = signatures["luma"]
    correlations, windows = search_windows(luma[first_indices], luma[second_indices])
    max_correlations = np.tile(correlations.reshape(2, pair_count, 2).max(axis=(0, 2)), 2)[:, None]
    thresholds = np.maximum(max_correlations - _CORRELATION_MARGIN, _MIN_COARSE_CORRELATION)
    keep_mask = correlations > thresholds
    # If both directions of a pair chose the full window, the second one is redundant.
    full_mask = (np.abs(windows[..., 2:]) == 1).all(axis=2)
    keep_mask[pair_count:] &= ~(full_mask[pair_count:] & (full_mask & keep_mask)[:pair_count])
    # A change of tone can widen the detected bars of an image whose frame has not changed.
    outer_bars = signatures["bars"][outer_indices].astype(np.int16)
    inner_bars = np.roll(outer_bars, pair_count, axis=0)
    bar_growth = inner_bars - outer_bars
    wider_mask = bar_growth.max(axis=(1, 2)) > _BAR_TOLERANCE
    wider_mask &= bar_growth.min(axis=(1, 2)) > -_BAR_TOLERANCE
    frame_windows = _compute_frame_windows(outer_bars[wider_mask], inner_bars[wider_mask])
    indices = np.concatenate([outer_indices[np.nonzero(keep_mask)[0]], outer_indices[wider_mask]])
    return indices, np.concatenate([windows[keep_mask], frame_windows])


def _compute_frame_windows(outer_bars: np.ndarray, inner_bars: np.ndarray) -> np.ndarray:
    """Return the (n, 4) windows under which the full frames, bars included, coincide."""
    outer_sides = 256 - outer_bars.sum(axis=2)
    center_shifts = (inner_bars.astype(int) - outer_bars) @ np.array([0.5, -0.5])
    return np.hstack([center_shifts / outer_sides, (256 - inner_bars.sum(axis=2)) / outer_sides])
