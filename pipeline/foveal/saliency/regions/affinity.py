"""The superpixel affinity graph on which the detectors `amc`, `bsca` and `mr` diffuse saliency."""

import numpy as np

from foveal.primitives.jit import kernel
from foveal.saliency.regions.regions import Regions
from foveal.saliency.regions.superpixels import superpixels
from foveal.saliency.scene import Scene

DECAY_RATE = 12


def compute_affinities(regions: Regions, adjacency_mask: np.ndarray) -> np.ndarray:
    """Compute the color affinity of the regions that are at most two hops apart.

    Parameters
    ----------
    regions : Regions
        The N regions.
    adjacency_mask : (N, N) bool array
        The symmetric adjacency matrix that defines one hop.

    Returns
    -------
    (N, N) float32 array
        exp(−`DECAY_RATE` d) for those pairs, where d is the Lab distance normalized to at most 1.
        All other entries, including the diagonal, are 0.
    """
    two_hop_mask = adjacency_mask.copy()
    _add_second_hops(adjacency_mask.view(np.uint8), two_hop_mask.view(np.uint8))
    np.fill_diagonal(two_hop_mask, False)
    unit_weights = two_hop_mask.astype(np.float32)
    distances = regions.color_distances * unit_weights
    return np.exp(distances * np.float32(-DECAY_RATE / max(distances.max(), 1))) * unit_weights


def build_closed_loop_graph(scene: Scene, superpixel_count: int) -> tuple[Regions, np.ndarray]:
    """Return about `superpixel_count` superpixels of `scene`, and their affinity matrix.

    In this closed-loop graph (Yang et al. 2013), all border superpixels are mutually adjacent.
    """
    regions = scene.shared(superpixels, superpixel_count)
    adjacency_mask = regions.adjacency_mask | np.outer(regions.border_mask, regions.border_mask)
    return regions, compute_affinities(regions, adjacency_mask)


@kernel
def _add_second_hops(adjacency_mask: np.ndarray, two_hop_mask: np.ndarray) -> None:
    for start in range(len(adjacency_mask)):
        for middle in range(len(adjacency_mask)):
            if adjacency_mask[start, middle]:
                for end in range(len(adjacency_mask)):
                    two_hop_mask[start, end] |= adjacency_mask[middle, end]
