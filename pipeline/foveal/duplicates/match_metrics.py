"""The differences between two aligned signatures, and the fixed limits that duplicates satisfy.

Detail is the band-pass filtered luma. It is compared in patches of 4×4 pixels.
"""

from typing import NamedTuple

import numpy as np

from foveal.descriptors.signature import CHROMA_SIDE, LUMA_SIDE, has_color
from foveal.duplicates.resampling import blur_thumbnails, compute_overlap_mask, resample_pairs

# An image counts as brightened if its mean differs from the other's by more gray levels than this.
MIN_BRIGHTNESS_CHANGE = 10
_PATCH_SIDE = 4
_INTERIOR_PATCH_MASK = np.pad(np.ones((LUMA_SIDE // _PATCH_SIDE - 2,) * 2, bool), 1).ravel()
# The band-pass filter removes resampling artifacts, which are finer, and shading, which is coarser.
_FINE_SIGMA, _COARSE_SIGMA = 0.5, 2.0
# These are the fractions by which a patch may be weaker in one image than in the other, because
# brightening clips each channel separately.
_CONTRAST_TOLERANCE = 0.22
_SATURATION_TOLERANCE = 0.5


class MatchMetrics(NamedTuple):
    """The measurements of n aligned pairs, each an (n,) array.

    The errors are relative to the amount of detail or chroma in the pair.

    Attributes
    ----------
    overlap_fraction
        The fraction of the outer image that the inner image shows.
    detailed_patch_count
        The number of patches that have detail. Patches at the border are not counted, because
        there even a smooth gradient has some.
    overall_error, max_patch_error, mean_patch_error
        The difference in detail: over the whole image, in the patch where it is largest, and
        averaged with near-equal weights over the patches that have detail.
    chroma_error
        The largest difference in chroma that a change of saturation does not explain.
    tolerance_factor
        The factor, at least 1, on the error limits. A change of scale or brightness leaves larger
        errors between true duplicates.
    """

    overlap_fraction: np.ndarray
    detailed_patch_count: np.ndarray
    overall_error: np.ndarray
    max_patch_error: np.ndarray
    mean_patch_error: np.ndarray
    chroma_error: np.ndarray
    tolerance_factor: np.ndarray

    def is_duplicate(self) -> np.ndarray:
        """Return the (n,) mask of the pairs that are within every limit."""
        max_factor = np.where(self.overlap_fraction > 0.45, np.inf, 1.3)
        limit_factor = np.minimum(self.tolerance_factor, max_factor)
        return (
            (self.overlap_fraction > 0.2)
            & (self.detailed_patch_count >= 6)
            & (self.overall_error < 0.12 * limit_factor)
            & (self.max_patch_error < 0.26 * limit_factor)
            & (self.mean_patch_error < 0.22 * limit_factor)
            & (self.chroma_error < 0.22 * limit_factor)
        )


def compare_signatures(outer: np.ndarray, inner: np.ndarray, windows: np.ndarray) -> MatchMetrics:
    """Measure how much each inner signature differs from a window of its outer signature.

    Parameters
    ----------
    outer, inner : (n,) structured array
        The pairs of signatures, from `unpack_signatures`.
    windows : (n, 4) array
        The window of `outer` with which `inner` is aligned.

    Returns
    -------
    MatchMetrics
        The measurements, after a tone curve has been fitted to each pair.
    """
    overlap_mask = compute_overlap_mask(windows, LUMA_SIDE)
    # The outermost pixels may contain the remainder of a bar.
    overlap_mask[:, [0, -1]] = overlap_mask[:, :, [0, -1]] = False
    outer_luma, inner_luma = resample_pairs(outer["luma"], inner["luma"], windows)
    weights = overlap_mask.astype(np.float32)
    weight_sums = weights.sum(axis=(1, 2)) + 1
    brightness_change = ((outer_luma - inner_luma) * weights).sum(axis=(1, 2)) / weight_sums
    # Clipped highlights cannot be restored, so the darker image is mapped to the brighter one.
    darker = np.where(brightness_change[:, None, None] > 0, inner_luma, outer_luma)
    brighter = np.where(brightness_change[:, None, None] > 0, outer_luma, inner_luma)
    brightened_mask = np.abs(brightness_change) > MIN_BRIGHTNESS_CHANGE
    weights[brightened_mask[:, None, None] & (brighter > 245) & (darker > 150)] = 0
    first, second = _extract_detail([_match_tones(darker, brighter, weights), brighter], weights)

    # These two terms rise from 0 to 1 with the change of brightness and the change of scale.
    brightness_term = np.clip(np.abs(brightness_change) / MIN_BRIGHTNESS_CHANGE - 0.7, 0, 1)
    scale_term = np.minimum(np.abs(np.abs(windows[:, 2:]) - 1).max(axis=1) / 0.1, 1)
    squares = _average_patches(first * first), _average_patches(second * second)
    tolerance = _CONTRAST_TOLERANCE * (1 + brightness_term[:, None])
    errors = _compute_squared_error(*squares, _average_patches(first * second), tolerance)
    energies = (squares[0] + squares[1]) / 2
    mean_energy = energies.mean(axis=1, keepdims=True)
    patch_weight_sums = (energies / (energies + 2)).sum(axis=1) + 1e-3
    return MatchMetrics(
        overlap_fraction=np.abs(windows[:, 2] * windows[:, 3]) * overlap_mask.mean(axis=(1, 2)),
        detailed_patch_count=(energies[:, _INTERIOR_PATCH_MASK] > 0.5).sum(axis=1),
        overall_error=np.sqrt(errors.mean(axis=1) / (mean_energy[:, 0] + 1e-3)),
        max_patch_error=np.sqrt((errors / (energies + 0.5 * mean_energy + 1)).max(axis=1)),
        mean_patch_error=np.sqrt((errors / (energies + 2)).sum(axis=1) / patch_weight_sums),
        chroma_error=_compute_chroma_error(outer, inner, windows),
        tolerance_factor=1 + 0.7 * scale_term + brightness_term * (1.4 - 1.25 * scale_term),
    )


def _match_tones(source: np.ndarray, target: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Map `source` through the cubic tone curve that fits `target` by weighted least squares."""
    flat_shape = (len(source), 1, LUMA_SIDE * LUMA_SIDE)
    levels = ((source - source.mean(axis=(1, 2), keepdims=True)) / 64).reshape(flat_shape)
    powers = np.hstack([np.ones_like(levels), levels, levels * levels, levels * levels * levels])
    weighted = powers * weights.reshape(flat_shape)
    gram = weighted @ powers.swapaxes(1, 2) + 1e-2 * np.eye(4)
    coefficients = np.linalg.solve(gram, weighted @ target.reshape(flat_shape).swapaxes(1, 2))
    return (coefficients.astype(np.float32).swapaxes(1, 2) @ powers).reshape(source.shape)


def _extract_detail(lumas: list[np.ndarray], weights: np.ndarray) -> list[np.ndarray]:
    """Filter each of `lumas` by a difference of Gaussians that ignores pixels of weight zero."""
    fine_scale = weights / (blur_thumbnails(weights, _FINE_SIGMA) + 1e-6)
    coarse_scale = weights / (blur_thumbnails(weights, _COARSE_SIGMA) + 1e-6)
    return [
        blur_thumbnails(masked, _FINE_SIGMA) * fine_scale
        - blur_thumbnails(masked, _COARSE_SIGMA) * coarse_scale
        for masked in (luma * weights for luma in lumas)
    ]


def _average_patches(values: np.ndarray) -> np.ndarray:
    """Return the (n, patches) means of the patches of (n, SIDE, SIDE) `values`."""
    pooling = (
        np.eye(LUMA_SIDE // _PATCH_SIDE, dtype=np.float32).repeat(_PATCH_SIDE, 1) / _PATCH_SIDE
    )
    return (pooling @ values @ pooling.T.copy()).reshape(len(values), len(pooling) ** 2)


def _compute_squared_error(
    aa: np.ndarray, bb: np.ndarray, ab: np.ndarray, tolerance: np.ndarray | float
) -> np.ndarray:
    """Return |a - b|² from the dot products `aa` = a·a, `bb` = b·b and `ab` = a·b.

    A difference between the two norms is ignored up to the fraction `tolerance` of the larger one.
    """
    min_norm, max_norm = np.sqrt(np.minimum(aa, bb)), np.sqrt(np.maximum(aa, bb))
    direction_error = 2 * np.maximum(min_norm * max_norm - ab, 0)
    return direction_error + np.maximum((1 - tolerance) * max_norm - min_norm, 0) ** 2


def _compute_chroma_error(outer: np.ndarray, inner: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Return the `chroma_error` of each pair, which is 0 if either image is gray."""
    outer_chroma, inner_chroma = outer["chroma"], inner["chroma"]
    planes = [resample_pairs(outer_chroma[..., i], inner_chroma[..., i], windows) for i in (0, 1)]
    first, second = np.stack(planes, axis=1) - 128
    squares = (first * first).sum(axis=0), (second * second).sum(axis=0)
    errors = _compute_squared_error(*squares, (first * second).sum(axis=0), _SATURATION_TOLERANCE)
    # At the border of a crop, the outer image's chroma pixels include colors from outside the crop.
    cropped_mask = np.abs(np.abs(windows[:, 2:]) - 1) > 0.04
    errors[cropped_mask[:, 0], :: CHROMA_SIDE - 1] = 0
    errors[cropped_mask[:, 1], :, :: CHROMA_SIDE - 1] = 0
    max_error = np.sqrt((errors * compute_overlap_mask(windows, CHROMA_SIDE)).max(axis=(1, 2)))
    rms_chroma = np.sqrt(np.maximum(*squares).mean(axis=(1, 2)))
    return np.where(has_color(outer) & has_color(inner), max_error / (rms_chroma + 10), 0)
