"""Saliency detection, fusion of saliency maps, and foreground segmentation.

The registries `DETECTORS`, `FUSIONS` and `CUTS` map a name to a function's path relative to this
package. A function is imported on first use, so a recipe loads and compiles only what it needs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from foveal.errors import make_unknown_name_error

if TYPE_CHECKING:
    import numpy as np

    from foveal.saliency.scene import Scene

# Each detector is called as `detect(scene)` and returns a saliency map.
DETECTORS = {
    "sr": "detectors.spectral_residual.detect",
    "mb": "detectors.minimum_barrier.detect",
    "hc": "detectors.histogram_contrast.detect",
    "rc": "detectors.region_contrast.detect",
    "mr": "detectors.manifold_ranking.detect",
    "amc": "detectors.absorbing_chain.detect",
    "bsca": "detectors.cellular_automata.detect",
    "ms": "detectors.multi_scale.detect",
    "bl": "detectors.bootstrap_learning.detect",
    "st": "detectors.saliency_tree.detect",
    "gbvs": "detectors.graph_based.detect",
}
# Each fusion is called as `fuse(scene, maps)` and returns a saliency map.
FUSIONS = {"mean": "maps.fuse_by_mean", "low-rank": "low_rank.fuse_by_low_rank"}
# Each cut is called as `cut(scene, saliency)` and returns a foreground mask.
CUTS = {"threshold": "maps.apply_threshold", "saliencycut": "saliency_cut.apply_saliency_cut"}


def estimate_saliency(scene: Scene, detectors: Sequence[str], fusion: str) -> np.ndarray:
    """Run saliency detectors on an image and fuse their maps.

    Parameters
    ----------
    scene : Scene
        The image.
    detectors : sequence of str
        One or more keys of `DETECTORS`.
    fusion : str
        A key of `FUSIONS`.

    Returns
    -------
    2-D float32 array
        Saliency in [0, 1]. The map covers the whole image, at a resolution that depends on the
        detectors and the fusion.
    """
    fuse_maps = _import_function("fusion", fusion, FUSIONS)
    maps = [_import_function("detector", name, DETECTORS)(scene) for name in detectors]
    return fuse_maps(scene, maps)


def segment_foreground(scene: Scene, saliency: np.ndarray, cut: str) -> np.ndarray:
    """Segment the salient objects of an image.

    Parameters
    ----------
    scene : Scene
        The image.
    saliency : 2-D float32 array
        Its saliency map, in [0, 1] and at any resolution.
    cut : str
        A key of `CUTS`.

    Returns
    -------
    2-D bool array
        The foreground mask. It covers the whole image, at a resolution that depends on the cut.
    """
    return _import_function("cut", cut, CUTS)(scene, saliency)


def _import_function(kind: str, name: str, registry: dict[str, str]) -> Callable[..., np.ndarray]:
    if name not in registry:
        raise make_unknown_name_error(kind, name, registry)
    module_name, _, function_name = registry[name].rpartition(".")
    return getattr(import_module(f"{__name__}.{module_name}"), function_name)
