"""The functions that run the tasks planned by `foveal.svm.grid_search`. They need scikit-learn."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from foveal.svm import gram, mining, solver, validation
from foveal.svm.feature_space import FeatureSpace
from foveal.svm.gram import GramMatrix
from foveal.svm.grid_search import FinalFit, Trial, TrialResult, is_large_training_set
from foveal.svm.kernels import PARAMETER_GRIDS, Kernel
from foveal.svm.model import ConceptReport, SvmModel, merge_models
from foveal.svm.training_set import TrainingSet, find_untrainable_concepts


def run_trial(training_set: TrainingSet, trial: Trial) -> TrialResult:
    """Cross-validate the concepts of `trial` on `training_set`.

    The concepts share one Gram matrix. In a large training set, each uses a separate sample.
    """
    result = TrialResult(trial, {}, {})
    costs = PARAMETER_GRIDS[trial.kernel.name].costs
    make_gram_matrix, shared_matrix = _prepare_gram_matrices(training_set, trial.kernel)
    for concept_index in trial.concept_indices:
        all_labels = training_set.targets[:, concept_index]
        gram_matrix = shared_matrix or make_gram_matrix(
            mining.sample_balanced_rows(all_labels, gram.MAX_MATRIX_ROWS // 2, trial.seed)
        )
        labels = all_labels[gram_matrix.rows]
        folds = validation.assign_folds(labels, training_set.groups[gram_matrix.rows], trial.seed)
        margins = solver.estimate_margins(gram_matrix, labels)
        scores = validation.compute_held_out_scores(gram_matrix, labels, folds, costs, margins)
        odds_ratio = mining.compute_odds_ratio(labels, all_labels)
        precisions = [
            validation.compute_average_precision(labels, row, odds_ratio) for row in scores
        ]
        result.average_precisions[concept_index] = np.array(precisions, float)
        if shared_matrix:
            result.held_out_scores[concept_index] = scores
    return result


def run_final_fit(training_set: TrainingSet, fit: FinalFit) -> SvmModel:
    """Train and calibrate the concepts of `fit` on `training_set`, and return their model."""
    make_gram_matrix, shared_matrix = _prepare_gram_matrices(training_set, fit.kernel)
    models: list[SvmModel] = []
    for concept_index, scores in zip(fit.concept_indices, fit.held_out_scores, strict=True):
        all_labels = training_set.targets[:, concept_index]
        if shared_matrix and scores is not None:
            gram_matrix, labels = shared_matrix, all_labels[shared_matrix.rows]
            margins = np.nan_to_num(labels * scores)
            svm = solver.train_binary_svm(
                gram_matrix, labels, fit.cost, solver.EXACT_CRITERIA, margins
            )
        else:
            gram_matrix, svm = mining.train_on_growing_sample(
                make_gram_matrix, all_labels, fit.cost, fit.seed
            )
            labels = all_labels[gram_matrix.rows]
            folds = validation.assign_folds(labels, training_set.groups[gram_matrix.rows], fit.seed)
            margins = labels * svm.scores
            [scores] = validation.compute_held_out_scores(
                gram_matrix, labels, folds, [fit.cost], margins
            )
        concept = training_set.concepts[concept_index]
        models.append(
            _build_calibrated_model(concept, all_labels, gram_matrix, svm, fit.cost, scores)
        )
        # Merging after each concept keeps a single copy of each shared support vector in memory.
        models = [merge_models(models)]
    skipped = find_untrainable_concepts(training_set.targets, training_set.concepts)
    return replace(models[0], skipped=skipped)


def _build_calibrated_model(
    concept: str,
    all_labels: np.ndarray,
    gram_matrix: GramMatrix,
    svm: solver.BinarySvm,
    cost: float,
    held_out_scores: np.ndarray,
) -> SvmModel:
    """Return the one-concept model of `svm`, which was trained on the items of `gram_matrix`."""
    labels = all_labels[gram_matrix.rows]
    odds_ratio = mining.compute_odds_ratio(labels, all_labels)
    average_precision = validation.compute_average_precision(labels, held_out_scores, odds_ratio)
    # Without held-out scores of both classes, only the training scores are left for calibration.
    scores = np.where(labels, svm.scores, np.nan) if average_precision is None else held_out_scores
    support_vectors, weights = (
        gram_matrix.compute_features(svm.support_indices),
        svm.weights[:, None],
    )
    if gram_matrix.kernel.name == "linear":
        support_vectors, weights = support_vectors[:0].copy(), support_vectors.T @ weights
    report = ConceptReport(
        positives=int(np.sum(all_labels > 0)),
        negatives=int(np.sum(all_labels < 0)),
        labels_used=int(np.count_nonzero(labels)),
        cost=cost,
        support_vectors=len(svm.support_indices),
        average_precision=average_precision,
    )
    return SvmModel(
        concepts=(concept,),
        kernel=gram_matrix.kernel,
        feature_space=gram_matrix.feature_space,
        support_rows=gram_matrix.rows[svm.support_indices],
        support_vectors=support_vectors,
        weights=weights.astype(np.float32),
        intercepts=np.array([svm.intercept]),
        sigmoids=np.array([validation.fit_sigmoid(labels, scores, odds_ratio)]),
        reports=(report,),
        skipped={},
    )


def _prepare_gram_matrices(
    training_set: TrainingSet, kernel: Kernel
) -> tuple[Callable[[np.ndarray], GramMatrix], GramMatrix | None]:
    """Fit the feature space, and return a factory of Gram matrices and the shared Gram matrix.

    The factory takes rows of `training_set`. The shared matrix covers all judged items, and is None
    for a large training set.
    """
    blocks, targets = training_set.blocks, training_set.targets
    judged_rows = np.flatnonzero(targets.any(axis=1))
    sample_rows = np.sort(np.random.default_rng(0).permutation(judged_rows)[: gram.MAX_MATRIX_ROWS])
    # The sample is a temporary, so that it is freed before the shared matrix is allocated.
    feature_space = FeatureSpace.from_blocks(
        [block[sample_rows] for block in blocks], training_set.distance_names, kernel.name
    )
    make_gram_matrix = partial(GramMatrix, kernel, feature_space, blocks)
    shared_matrix = None if is_large_training_set(targets) else make_gram_matrix(judged_rows)
    return make_gram_matrix, shared_matrix
