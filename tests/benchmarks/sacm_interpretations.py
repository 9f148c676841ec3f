"""Saliency-aware color moments (SACM) against unweighted color moments (CM).

Redi and Merialdo report a gain of 10% for SACM, but leave some details unspecified. Each row
evaluates one interpretation of the paper that differs from the `sacm` recipe in one detail. The
SVMs are scikit-learn's, so that the feature scaling and the kernel degree can vary.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler
from sklearn.svm import SVC

from foveal import saliency
from foveal.descriptors.moments import (
    compute_color_moments,
    compute_informativeness,
    weight_color_means,
)
from foveal.distances.kernels import compute_pairwise_distances
from foveal.primitives.resize import resize_image
from foveal.saliency.maps import normalize_range
from foveal.saliency.scene import Scene
from tests.benchmarks.ablation import compute_precision, load_dataset, measure_mean_accuracy


def detect_saliency(rgb, detector="sr"):
    return saliency.estimate_saliency(Scene(rgb), [detector], "mean")


def detect_with_mean_of_one_half(rgb):
    """Return the spectral residual map, scaled to a mean of 0.5."""
    saliency_map = detect_saliency(rgb)
    return saliency_map / (2 * saliency_map.mean() + 1e-6)


def detect_with_unit_max_informativeness(rgb):
    """Return the spectral residual map, scaled so that the largest window mean γ is 1."""
    saliency_map = detect_saliency(rgb)
    return saliency_map / (compute_informativeness(saliency_map).max() + 1e-6)


def detect_at_low_resolution(rgb):
    """Return a lightly smoothed 64×64 spectral residual map, as Hou and Zhang's script does."""
    spectrum = np.fft.fft2(resize_image(Scene(rgb).gray, 64, 64))
    residual = spectrum / np.exp(cv2.blur(np.log(np.abs(spectrum) + 1e-3), (3, 3)))
    return normalize_range(cv2.GaussianBlur(np.abs(np.fft.ifft2(residual)) ** 2, (0, 0), 2.5))


def compute_standardized_skewness(moments):
    """Return the third central moment divided by the cube of the standard deviation."""
    return (moments[..., 2] / (moments[..., 1] + 1e-3)) ** 3


class Interpretation(NamedTuple):
    """The details that the paper leaves unspecified. The defaults are the `sacm` recipe."""

    compute_map: Callable = detect_saliency
    compute_skewness: Callable = lambda moments: moments[..., 2]
    scaler_type: type = StandardScaler
    kernel_degree: int = 3


INTERPRETATIONS = {
    "the sacm recipe": Interpretation(),
    "map with mean ½": Interpretation(compute_map=detect_with_mean_of_one_half),
    "largest γ is 1": Interpretation(compute_map=detect_with_unit_max_informativeness),
    "square root of the map": Interpretation(compute_map=lambda rgb: np.sqrt(detect_saliency(rgb))),
    "map at 64×64": Interpretation(compute_map=detect_at_low_resolution),
    "detector mb": Interpretation(compute_map=lambda rgb: detect_saliency(rgb, "mb")),
    "detector gbvs": Interpretation(compute_map=lambda rgb: detect_saliency(rgb, "gbvs")),
    "third moment, no root": Interpretation(compute_skewness=lambda moments: moments[..., 2] ** 3),
    "standardized skewness": Interpretation(compute_skewness=compute_standardized_skewness),
    "features in [0, 1]": Interpretation(scaler_type=MinMaxScaler),
    "features unscaled": Interpretation(scaler_type=FunctionTransformer),
    "degree 1": Interpretation(kernel_degree=1),
    "degree 2": Interpretation(kernel_degree=2),
}


def run_benchmark(data_directory: Path, scratch_directory: Path, stride: int = 1):
    """Yield the table rows. A `stride` above 1 subsamples both datasets, for a quick check."""
    cv2.setNumThreads(1)
    scenes = load_dataset(data_directory, "scene8", stride)
    corel = load_dataset(data_directory, "corel50", stride)
    for name, interpretation in INTERPRETATIONS.items():
        row = {"interpretation": name}
        for descriptor, features in extract_features(scenes, interpretation).items():
            row[f"scene8 {descriptor}"] = measure_accuracy(scenes, features, interpretation)
        for descriptor, features in extract_features(corel, interpretation).items():
            # An index also ranks by the Euclidean distance between unscaled features.
            distances = compute_pairwise_distances(features[corel.test_indices], features, "l2")
            row[f"corel50 {descriptor}"] = compute_precision(corel, distances)
        yield row


def extract_features(dataset, interpretation):
    """Return an (image_count, feature_count) array for each of the three compared descriptors."""
    moments = np.array([compute_color_moments(rgb) for rgb in dataset.images])
    moments[..., 2] = interpretation.compute_skewness(moments)
    saliency_maps = map(interpretation.compute_map, dataset.images)
    informativeness = np.array(list(map(compute_informativeness, saliency_maps)))
    shape = len(dataset.images), -1
    return {
        "CM": moments.reshape(shape),
        "SACM": weight_color_means(moments, informativeness).reshape(shape),
        "CM and γ": np.hstack([moments.reshape(shape), informativeness.reshape(shape)]),
    }


def measure_accuracy(dataset, features, interpretation):
    """Return the accuracy of one-versus-rest polynomial SVMs, with C chosen by cross-validation."""

    def train_and_score(train_indices, test_indices, targets):
        scaler = interpretation.scaler_type().fit(features[train_indices])
        scaled = scaler.transform(features).astype(float)
        scaled /= np.sqrt(np.mean(np.sum(scaled[train_indices] ** 2, axis=1)))
        kernel = (scaled @ scaled[train_indices].T + 1) ** interpretation.kernel_degree
        classifier = OneVsRestClassifier(SVC(kernel="precomputed"))
        search = GridSearchCV(classifier, {"estimator__C": [0.25, 1, 4, 16]}, cv=3)
        search.fit(kernel[train_indices], targets.argmax(axis=1))
        return search.decision_function(kernel[test_indices])

    return measure_mean_accuracy(dataset, train_and_score)
