"""A trained set of concept SVMs: scoring, summary and serialization. It needs only NumPy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypedDict

import numpy as np

from foveal.errors import InvalidInputError
from foveal.primitives.batching import make_batch_slices
from foveal.svm.feature_space import FeatureSpace
from foveal.svm.kernels import TILE_SIZE, Kernel

#: With fewer positives or negatives, a high average precision can easily occur by chance.
MIN_VALIDATED_CLASS_SIZE = 5


class ConceptReport(TypedDict):
    """The training statistics of one concept. The keys are stored, so they must not change.

    Attributes
    ----------
    positives, negatives : int
        The number of items with each label.
    labels_used : int
        The number of items that the SVM was trained on. It is less than `positives + negatives`
        if the support vectors reached their limit.
    cost : float
        The regularization parameter C.
    support_vectors : int
        The number of support vectors.
    average_precision : float or None
        The cross-validated average precision. It is None if the labels could not be divided into
        folds, in which case the concept was calibrated on its training scores.
    """

    positives: int
    negatives: int
    labels_used: int
    cost: float
    support_vectors: int
    average_precision: float | None


class ModelSummary(TypedDict):
    """The parameters that training selected and the quality that it measured.

    Attributes
    ----------
    kernel, gamma : str, float
        The name of the kernel and its parameter γ.
    mean_average_precision : float or None
        The mean over the concepts that have an average precision, or None if none has.
    support_vectors : int
        The number of distinct support vectors of all concepts.
    concepts : dict of ConceptReport
        The statistics of each trained concept.
    skipped : dict of str
        The reason for each concept that could not be trained.
    not_validated : list of str
        The concepts that have no average precision, or too few labels for it to be reliable.
    bounded : list of str
        The concepts that were trained on a sample of their labels.
    """

    kernel: str
    gamma: float
    mean_average_precision: float | None
    support_vectors: int
    concepts: dict[str, ConceptReport]
    skipped: dict[str, str]
    not_validated: list[str]
    bounded: list[str]


class ModelSettings(TypedDict):
    """The part of a model that is stored as JSON. The keys must not change."""

    concepts: list[str]
    kernel: str
    gamma: float
    sizes: list[int]  #: The dimension of each block.
    mappings: list[str]
    reports: list[ConceptReport]
    skipped: dict[str, str]


@dataclass(frozen=True, eq=False)
class SvmModel:
    """One binary SVM per concept. All use one kernel and the union of their support vectors.

    Attributes
    ----------
    concepts : tuple of str
        The names of the trained concepts.
    kernel : Kernel
        The kernel function.
    feature_space : FeatureSpace
        The transform from blocks to the kernel's input.
    support_rows : ndarray of int, shape (support_count,)
        The rows of the support vectors in the training set, ascending.
    support_vectors : ndarray of float32, shape (support_count, feature_count)
        Their features. A linear model has zero rows.
    weights : ndarray of float32, shape (support_count, concept_count)
        The dual coefficients. A linear model has the primal weights, one row per feature.
    intercepts : ndarray, shape (concept_count,)
        The constant term of each decision function.
    sigmoids : ndarray, shape (concept_count, 2)
        The slope, which is positive, and the offset of each concept's Platt scaling.
    reports : tuple of ConceptReport
        The training statistics of each concept.
    skipped : dict of str
        The reason for each concept that could not be trained.
    """

    concepts: tuple[str, ...]
    kernel: Kernel
    feature_space: FeatureSpace
    support_rows: np.ndarray
    support_vectors: np.ndarray
    weights: np.ndarray
    intercepts: np.ndarray
    sigmoids: np.ndarray
    reports: tuple[ConceptReport, ...]
    skipped: dict[str, str]

    def compute_scores(self, blocks: Sequence[np.ndarray]) -> np.ndarray:
        """Compute the decision value of every concept for the given items.

        Parameters
        ----------
        blocks : sequence of ndarray, each of shape (item_count, block_size)
            The items' blocks, in the order of training.

        Returns
        -------
        ndarray of float32, shape (item_count, concept_count)
        """
        block_sizes = tuple(block.shape[1] for block in blocks)
        if block_sizes != self.feature_space.block_sizes:
            raise InvalidInputError(
                f"the model takes blocks of sizes {self.feature_space.block_sizes}, "
                f"got {block_sizes}; train it again"
            )
        decision_values = np.empty((len(blocks[0]), len(self.concepts)), np.float32)
        for tile in make_batch_slices(len(decision_values), TILE_SIZE):
            features = self.feature_space.compute_features(blocks, tile)
            if self.kernel.name == "linear":
                sums = features @ self.weights
            else:
                sums = self.kernel.compute_weighted_sums(
                    features, self.support_vectors, self.weights
                )
            decision_values[tile] = sums + self.intercepts
        return decision_values

    def compute_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Convert (item_count, concept_count) `scores` to p(concept | item), as float32."""
        slopes, offsets = self.sigmoids.T.astype(np.float32)
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-(scores * slopes + offsets)))

    def summarize_training(self) -> ModelSummary:
        """Return the selected parameters and the statistics of each concept."""
        reports = dict(zip(self.concepts, self.reports, strict=True))
        precisions = [report["average_precision"] for report in self.reports]
        measured_precisions = [precision for precision in precisions if precision is not None]
        mean_precision = float(np.mean(measured_precisions)) if measured_precisions else None
        return ModelSummary(
            kernel=self.kernel.name,
            gamma=self.kernel.gamma,
            mean_average_precision=mean_precision,
            support_vectors=len(self.support_rows),
            concepts=reports,
            skipped=self.skipped,
            not_validated=[name for name, report in reports.items() if not _is_validated(report)],
            bounded=[name for name, report in reports.items() if _is_subsampled(report)],
        )

    def to_arrays(self) -> tuple[dict[str, np.ndarray], ModelSettings]:
        """Return the arrays and the settings to store. The keys of both must not change."""
        arrays = {
            "support": self.support_rows,
            "vectors": self.support_vectors,
            "weights": self.weights,
            "intercepts": self.intercepts,
            "sigmoids": self.sigmoids,
            "centre": self.feature_space.center,
            "scale": self.feature_space.scale,
        }
        return arrays, ModelSettings(
            concepts=list(self.concepts),
            kernel=self.kernel.name,
            gamma=self.kernel.gamma,
            sizes=list(self.feature_space.block_sizes),
            mappings=list(self.feature_space.mappings),
            reports=list(self.reports),
            skipped=self.skipped,
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], settings: ModelSettings) -> Self:
        """Rebuild a model from the `arrays` and `settings` that `to_arrays` returned."""
        block_sizes, mappings = tuple(settings["sizes"]), tuple(settings["mappings"])
        return cls(
            concepts=tuple(settings["concepts"]),
            kernel=Kernel(settings["kernel"], settings["gamma"]),
            feature_space=FeatureSpace(block_sizes, mappings, arrays["centre"], arrays["scale"]),
            support_rows=arrays["support"],
            support_vectors=arrays["vectors"],
            weights=arrays["weights"],
            intercepts=arrays["intercepts"],
            sigmoids=arrays["sigmoids"],
            reports=tuple(settings["reports"]),
            skipped=settings["skipped"],
        )


def merge_models(models: Sequence[SvmModel]) -> SvmModel:
    """Concatenate the concepts of `models`, keeping one copy of each support vector.

    The models must have the same training set, kernel and feature space.
    """
    first_model = models[0]
    support_rows = np.unique(np.concatenate([model.support_rows for model in models]))
    if first_model.kernel.name == "linear":
        support_vectors = first_model.support_vectors
        weights = np.hstack([model.weights for model in models])
    else:
        column_offsets = np.cumsum([0, *(len(model.concepts) for model in models)])
        feature_count = first_model.support_vectors.shape[1]
        support_vectors = np.empty((len(support_rows), feature_count), np.float32)
        weights = np.zeros((len(support_rows), column_offsets[-1]), np.float32)
        for i, model in enumerate(models):
            merged_indices = np.searchsorted(support_rows, model.support_rows)
            support_vectors[merged_indices] = model.support_vectors
            weights[merged_indices, column_offsets[i] : column_offsets[i + 1]] = model.weights
    return replace(
        first_model,
        concepts=tuple(concept for model in models for concept in model.concepts),
        support_rows=support_rows,
        support_vectors=support_vectors,
        weights=weights,
        intercepts=np.concatenate([model.intercepts for model in models]),
        sigmoids=np.concatenate([model.sigmoids for model in models]),
        reports=tuple(report for model in models for report in model.reports),
    )


def _is_validated(report: ConceptReport) -> bool:
    class_size = min(report["positives"], report["negatives"])
    return report["average_precision"] is not None and class_size >= MIN_VALIDATED_CLASS_SIZE


def _is_subsampled(report: ConceptReport) -> bool:
    return report["labels_used"] < report["positives"] + report["negatives"]
