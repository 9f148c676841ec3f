"""Fusion of saliency maps by double low-rank matrix recovery (Li et al. 2016), in closed form.

The matrix X holds the mean of each map over each mean-shift region. The model decomposes X into an
object component E and a background component A that minimize ‖E‖* + λ‖A‖*, where ‖·‖* is the
nuclear norm and λ = 0.7. By the triangle inequality, the exact optimum is E = 0.

The published ADMM solver produces a nonzero result only because its penalty, which starts at μ₀ and
grows by the factor ρ per iteration, makes it stall before it reaches that optimum. Every iterate
has the singular vectors of X, and the limit is X with each singular value reduced by
(1 − λ)ρ / (μ₀(ρ − 1)). One small SVD therefore replaces the iteration.
"""

from collections.abc import Sequence

import numpy as np

from foveal.primitives.resize import resize_image
from foveal.saliency.maps import fuse_by_mean, normalize_range
from foveal.saliency.regions.mean_shift import segment_by_mean_shift
from foveal.saliency.scene import WORKING_SIDE, Scene

BACKGROUND_WEIGHT = 0.7  # This is λ.
PENALTY_GROWTH_FACTOR = 1.2  # This is ρ. The initial penalty μ₀ is 1.
SINGULAR_VALUE_THRESHOLD = (
    (1 - BACKGROUND_WEIGHT) * PENALTY_GROWTH_FACTOR / (PENALTY_GROWTH_FACTOR - 1)
)


def fuse_by_low_rank(scene: Scene, maps: Sequence[np.ndarray]) -> np.ndarray:
    """Fuse `maps` into one map that is constant over each mean-shift region of `scene`."""
    regions = scene.get_downscaled(WORKING_SIDE).shared(segment_by_mean_shift)
    columns = [regions.compute_means(resize_image(saliency, *regions.shape)) for saliency in maps]
    scores = normalize_range(np.abs(recover_object(np.stack(columns, axis=1))).mean(axis=1))
    # The threshold is absolute, so E is zero if there are few regions or the maps are faint.
    return regions.map_to_pixels(scores) if scores.any() else fuse_by_mean(scene, maps)


def recover_object(region_means: np.ndarray) -> np.ndarray:
    """Return the object component E of the (region count, map count) matrix `region_means`."""
    left_vectors, singular_values, right_vectors = np.linalg.svd(region_means, full_matrices=False)
    return left_vectors * np.maximum(singular_values - SINGULAR_VALUE_THRESHOLD, 0) @ right_vectors
