"""The single-label classification protocol of Redi and Merialdo (section 4)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

import numpy as np

from foveal.concepts.labels import Labels
from foveal.concepts.training import fit_model
from foveal.concepts.training_data import TrainingSetSpec, select_concept_blocks
from foveal.errors import InvalidInputError
from foveal.execution.context import ExecutionContext
from foveal.metrics.classification import (
    compute_class_accuracies,
    compute_confusion_matrix,
    compute_mean_accuracy,
    split_train_test,
)
from foveal.storage.snapshot import Snapshot


class ClassificationReport(TypedDict):
    """The accuracy of one-versus-all SVMs over several random splits.

    Attributes
    ----------
    mean_accuracy, deviation : float
        The mean and the standard deviation of `splits`.
    splits : list of float
        The mean per-class accuracy of each split.
    blocks : list of str
        The blocks that the SVMs were trained on.
    classes : dict of float
        The accuracy of each class, averaged over the splits.
    confusion : list of list of int
        The number of test items by true class (row) and predicted class (column), in the order of
        `classes` and summed over the splits.
    """

    mean_accuracy: float
    deviation: float
    splits: list[float]
    blocks: list[str]
    classes: dict[str, float]
    confusion: list[list[int]]


def evaluate_classification(
    execution: ExecutionContext,
    snapshot: Snapshot,
    labels: Labels,
    block_names: Sequence[str] | None,
    kernel_name: str,
    seeds: Sequence[int],
    train_per_class: int | None,
    test_per_class: int | None,
) -> ClassificationReport:
    """Train and test on one split of `labels` for each of `seeds`.

    `foveal.evaluate.classification` describes the other parameters.
    """
    spec = TrainingSetSpec.from_labels(
        snapshot, select_concept_blocks(snapshot, block_names, kernel_name), labels
    )
    if ((spec.targets > 0).sum(axis=1) > 1).any():
        raise InvalidInputError("some items have several labels; use `foveal evaluate concepts`")
    # The classes are exclusive, so an item is a negative of all the other classes.
    spec = replace(spec, targets=np.where(spec.targets > 0, 1, -1).astype(np.int8))
    true_classes, class_count = spec.targets.argmax(axis=1), len(spec.concepts)
    confusions = []
    for seed in seeds:
        train_mask = split_train_test(
            np.array(spec.concepts)[true_classes],
            spec.groups,
            train_per_class=train_per_class,
            test_per_class=test_per_class,
            seed=seed,
        )
        model = fit_model(execution, spec.select_items(train_mask), kernel_name, seed)
        predictions = model.compute_scores(spec.select_items(~train_mask).read_blocks()).argmax(
            axis=1
        )
        confusions.append(
            compute_confusion_matrix(true_classes[~train_mask], predictions, class_count)
        )
    split_accuracies = list(map(compute_mean_accuracy, confusions))
    class_accuracies = np.mean(list(map(compute_class_accuracies, confusions)), axis=0)
    return ClassificationReport(
        mean_accuracy=float(np.mean(split_accuracies)),
        deviation=float(np.std(split_accuracies)),
        splits=split_accuracies,
        blocks=list(spec.blocks),
        classes=dict(zip(spec.concepts, class_accuracies.tolist(), strict=True)),
        confusion=np.sum(confusions, axis=0).tolist(),
    )
