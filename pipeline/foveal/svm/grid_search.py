"""The planning of a cross-validated grid search, as tasks that can run on many workers.

Training has two parallel phases. The functions that run a task are in `foveal.svm.tasks`::

    trials = plan_trials(targets, concepts, kernel_name, worker_count, seed)
    results = [run_trial(training_set, trial) for trial in trials]
    fits = plan_final_fits(targets, results, worker_count)
    model = merge_models([run_final_fit(training_set, fit) for fit in fits])

The tasks of a phase can run anywhere and in any order, but the models must be merged in the order
of `fits`. The objects passed between the steps are small and can be pickled. The computation for
one concept never involves the other concepts of its task, so the model does not depend on
`worker_count`. This module does not import scikit-learn.
"""

from collections import defaultdict
from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

import numpy as np

from foveal.errors import InvalidInputError, make_unknown_name_error
from foveal.svm import gram
from foveal.svm.kernels import PARAMETER_GRIDS, Kernel
from foveal.svm.training_set import find_untrainable_concepts


class Trial(NamedTuple):
    """A task that cross-validates some concepts with one kernel, at every cost of its grid."""

    kernel: Kernel
    concept_indices: list[int]
    seed: int


class TrialResult(NamedTuple):
    """The cross-validation results of a trial. Both dictionaries are keyed by concept index.

    Attributes
    ----------
    trial : Trial
        The task.
    average_precisions : dict of ndarray, each of shape (cost_count,)
        The held-out average precisions. They are NaN if the labels cannot be divided into folds.
    held_out_scores : dict of ndarray, each of shape (cost_count, judged_item_count)
        The held-out decision values. The dictionary is empty if the trial used samples.
    """

    trial: Trial
    average_precisions: dict[int, np.ndarray]
    held_out_scores: dict[int, np.ndarray]


class FinalFit(NamedTuple):
    """A task that trains and calibrates some concepts with the selected kernel and cost.

    `held_out_scores` has each concept's scores from `TrialResult` at that cost, or None if the
    trial used samples.
    """

    kernel: Kernel
    cost: float
    concept_indices: list[int]
    held_out_scores: list[np.ndarray | None]
    seed: int


def plan_trials(
    targets: np.ndarray, concepts: Sequence[str], kernel_name: str, worker_count: int, seed: int = 0
) -> list[Trial]:
    """Divide the grid search into the fewest trials that load all workers equally.

    Parameters
    ----------
    targets : ndarray of int8, shape (item_count, concept_count)
        The labels, as in `TrainingSet`. A concept that lacks positives or negatives is skipped.
    concepts : sequence of str
        The name of each column of `targets`.
    kernel_name : str
        A key of `PARAMETER_GRIDS`.
    worker_count : int
        The number of tasks that can run concurrently.
    seed : int
        The seed of the folds and samples.

    Returns
    -------
    list of Trial
    """
    if kernel_name not in PARAMETER_GRIDS:
        raise make_unknown_name_error("kernel", kernel_name, PARAMETER_GRIDS)
    skipped = find_untrainable_concepts(targets, concepts)
    concept_indices = [i for i, concept in enumerate(concepts) if concept not in skipped]
    if not concept_indices:
        example = f" ({concepts[0]!r} has {skipped[concepts[0]]})" if concepts else ""
        raise InvalidInputError(
            f"no concept has both positive and negative items{example}; add labels of both kinds"
        )
    gammas = PARAMETER_GRIDS[kernel_name].gammas
    partition_count = worker_count // gcd(worker_count, len(gammas))
    partitions = _partition_concepts(concept_indices, partition_count, targets)
    kernels = [Kernel(kernel_name, gamma) for gamma in gammas]
    return [Trial(kernel, partition, seed) for kernel in kernels for partition in partitions]


def plan_final_fits(
    targets: np.ndarray, results: Sequence[TrialResult], worker_count: int
) -> list[FinalFit]:
    """Select the kernel and the cost with the highest mean average precision, and plan the fits.

    Parameters
    ----------
    targets, worker_count
        As in `plan_trials`.
    results : sequence of TrialResult
        The result of every trial, in any order.

    Returns
    -------
    list of FinalFit
        The tasks, in the order of the concepts.
    """
    precisions: dict[Kernel, dict[int, np.ndarray]] = defaultdict(dict)
    scores: dict[Kernel, dict[int, np.ndarray]] = defaultdict(dict)
    for result in results:
        precisions[result.trial.kernel] |= result.average_precisions
        scores[result.trial.kernel] |= result.held_out_scores
    kernels = sorted(precisions)
    concept_indices = sorted(precisions[kernels[0]])
    precision_grid = [[precisions[kernel][i] for i in concept_indices] for kernel in kernels]
    precision_sums = np.nansum(precision_grid, axis=1)
    # A tie, as when no concept could be validated, selects the largest γ and C, which fit the
    # training labels most closely.
    kernel_index, cost_index = np.argwhere(precision_sums == precision_sums.max())[-1]
    kernel = kernels[kernel_index]
    cost, seed = PARAMETER_GRIDS[kernel.name].costs[cost_index], results[0].trial.seed
    selected_scores = {i: values[cost_index] for i, values in scores[kernel].items()}
    return [
        FinalFit(kernel, cost, partition, [selected_scores.get(i) for i in partition], seed)
        for partition in _partition_concepts(concept_indices, worker_count, targets)
    ]


def is_large_training_set(targets: np.ndarray) -> bool:
    """Return whether `targets` has more judged items than a Gram matrix can have rows."""
    return bool(targets.any(axis=1).sum() > gram.MAX_MATRIX_ROWS)


def _partition_concepts(
    concept_indices: list[int], partition_count: int, targets: np.ndarray
) -> list[list[int]]:
    """Divide `concept_indices` into at most `partition_count` consecutive partitions.

    The concepts of a large training set share no Gram matrix, so each is a separate partition.
    """
    if is_large_training_set(targets) or partition_count > len(concept_indices):
        partition_count = len(concept_indices)
    return [partition.tolist() for partition in np.array_split(concept_indices, partition_count)]
