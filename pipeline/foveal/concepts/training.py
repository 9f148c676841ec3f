"""The training of a model on a user's labels, and its retraining when the descriptors change."""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from foveal import svm
from foveal.concepts.label_loss import validate_no_label_reduction
from foveal.concepts.models import is_stale_model
from foveal.concepts.stored_labels import StoredLabels
from foveal.concepts.training_data import (
    LabelSource,
    TrainingSetSpec,
    load_labels,
    select_concept_blocks,
)
from foveal.errors import InvalidInputError, StorageError
from foveal.execution.context import ExecutionContext
from foveal.execution.executor import Stage
from foveal.progress import logger
from foveal.storage import parquet
from foveal.storage.manifest import Manifest, StoredFile, StoredModel
from foveal.storage.snapshot import Snapshot
from foveal.storage.transaction import Transaction, require_same_descriptors
from foveal.svm.grid_search import FinalFit, Trial, TrialResult, plan_final_fits, plan_trials
from foveal.svm.model import ModelSummary, SvmModel, merge_models

# The estimated CPU time of a trial is proportional to the number of targets times the number of
# support vectors, which is at most the number of items and levels off at about this limit.
_SECONDS_PER_TARGET_AND_SUPPORT_VECTOR = 2e-9
_MAX_ESTIMATED_SUPPORT_VECTORS = 5000


class TrainingReport(ModelSummary):
    """The result of `Index.train`. It also has the keys of `ModelSummary`.

    Attributes
    ----------
    model : str
        The name of the model.
    snapshot : int
        The number of the snapshot that added the model.
    blocks : list of str
        The blocks that the model was trained on.
    items : int
        The number of training items.
    unmatched : int
        The number of ids in the label table that match no item.
    """

    model: str
    snapshot: int
    blocks: list[str]
    items: int
    unmatched: int


def train_model(
    execution: ExecutionContext,
    snapshot: Snapshot,
    name: str,
    label_source: LabelSource,
    kernel_name: str,
    block_names: Sequence[str] | None,
    seed: int,
    allow_fewer_labels: bool,
) -> tuple[Snapshot, TrainingReport]:
    """Train the model `name` on `snapshot` and commit it. `Index.train` describes the parameters.

    Return the new snapshot and the report.
    """
    if not name.strip():
        raise InvalidInputError(f"`name=` must not be blank, got {name!r}")
    snapshot.repository.validate_writable()
    blocks = select_concept_blocks(snapshot, block_names, kernel_name)
    labels = load_labels(snapshot, label_source, model_name=name)
    if not allow_fewer_labels:
        validate_no_label_reduction(snapshot, name, labels)
    spec = TrainingSetSpec.from_labels(snapshot, blocks, labels)
    model = fit_model(execution, spec, kernel_name, seed)
    ids = snapshot.read_columns(["id"], np.sort(spec.positions))["id"].sort()
    stored_labels, _ = StoredLabels.from_ids(ids, spec.concepts, spec.targets).match_items(snapshot)
    stored_model = _store_model(spec, model, seed, stored_labels.write_file(snapshot.root))

    def add_model(latest: Manifest) -> Manifest:
        return latest.replace(models=latest.models | {name: stored_model})

    transaction = Transaction(snapshot, "train", add_model, [require_same_descriptors(blocks)])
    new_snapshot = transaction.commit()
    return new_snapshot, {
        "model": name,
        "snapshot": new_snapshot.manifest.number,
        "blocks": list(blocks),
        "items": len(spec.positions),
        "unmatched": len(labels.unmatched_ids),
        **model.summarize_training(),
    }


def fit_model(
    execution: ExecutionContext, spec: TrainingSetSpec, kernel_name: str, seed: int
) -> SvmModel:
    """Run the grid search and the final fits for the training set `spec`, and return the model."""
    trial_count = len(plan_trials(spec.targets, spec.concepts, kernel_name, worker_count=1))
    support_count = min(len(spec.targets), _MAX_ESTIMATED_SUPPORT_VECTORS)
    trial_seconds = spec.targets.size * support_count * _SECONDS_PER_TARGET_AND_SUPPORT_VECTOR
    executor = execution.get_executor(trial_count * trial_seconds, spec.snapshot.root)
    trials = plan_trials(spec.targets, spec.concepts, kernel_name, executor.slot_count, seed)
    stage = Stage("Cross-validating", "tasks", [1] * len(trials))
    results = executor.map(partial(_run_trial, spec), trials, stage)
    fits = plan_final_fits(spec.targets, results, executor.slot_count)
    stage = Stage("Training", "tasks", [1] * len(fits))
    return merge_models(executor.map(partial(_run_final_fit, spec), fits, stage))


def retrain_stale_models(
    execution: ExecutionContext,
    previous_snapshot: Snapshot,
    draft_snapshot: Snapshot,
    corrupt_names: Collection[str],
) -> dict[str, StoredModel]:
    """Retrain the stale or corrupt models of `draft_snapshot` from their stored labels.

    A model that cannot be retrained stays in the result as a stale model with all its labels, so
    that a later call can retrain it. A corrupt file that cannot be recomputed is replaced by an
    empty one, so that the index is valid again.

    Parameters
    ----------
    execution : ExecutionContext
        The provider of the executor.
    previous_snapshot, draft_snapshot : Snapshot
        The items before and after the change. Labels of moved files are matched to their new ids.
    corrupt_names : collection of str
        The names of the stored files that are missing or corrupt.

    Returns
    -------
    dict of StoredModel
        The models to commit, by name.
    """
    models = {}
    for name, model in draft_snapshot.manifest.models.items():
        has_arrays = model.arrays.name not in corrupt_names
        if model.labels.name in corrupt_names:
            logger.warning("The stored labels of model %r are corrupt; train it again", name)
            if not has_arrays:
                continue
            empty_ids, empty_targets = pa.array([], pa.string()), np.empty(0, np.int8)
            empty_labels = StoredLabels.from_ids(empty_ids, model.concepts, empty_targets)
            model = model.replace(labels=empty_labels.write_file(draft_snapshot.root))
        if not has_arrays:
            empty_arrays = parquet.write_arrays(draft_snapshot.root, "models", {})
            model = model.replace(arrays=empty_arrays, descriptor_hash="")
        if is_stale_model(draft_snapshot, model):
            model = _retrain_model(execution, previous_snapshot, draft_snapshot, name, model)
        models[name] = model
    return models


def _retrain_model(
    execution: ExecutionContext,
    previous_snapshot: Snapshot,
    draft_snapshot: Snapshot,
    name: str,
    model: StoredModel,
) -> StoredModel:
    """Return `model` retrained on `draft_snapshot`, or log why not and return it as stale."""
    # The first match updates the keys of the files that were edited before they moved.
    stored_labels, _ = StoredLabels.from_file(previous_snapshot, model.labels).match_items(
        previous_snapshot
    )
    stored_labels, labels = stored_labels.match_items(draft_snapshot)
    labels_file = stored_labels.write_file(draft_snapshot.root)
    failure_reason = stored_labels.get_retraining_refusal_reason(labels)
    if not failure_reason:
        logger.info("Retraining model %r from its stored labels", name)
        if labels.unmatched_ids:
            logger.warning(
                "%d labeled items of model %r are missing", len(labels.unmatched_ids), name
            )
        has_blocks = set(model.blocks) <= {block.name for block in draft_snapshot.recipe.blocks}
        blocks = select_concept_blocks(
            draft_snapshot, model.blocks if has_blocks else None, model.kernel
        )
        spec = TrainingSetSpec.from_labels(draft_snapshot, blocks, labels)
        try:
            new_model = fit_model(execution, spec, model.kernel, model.seed)
            return _store_model(spec, new_model, model.seed, labels_file)
        except StorageError:
            raise
        except InvalidInputError as error:  # For example, the kernel rejects the new blocks.
            failure_reason = str(error)
    logger.warning(
        "Model %r was not retrained and cannot be used, because %s", name, failure_reason
    )
    return model.replace(labels=labels_file)


def _store_model(
    spec: TrainingSetSpec, model: SvmModel, seed: int, labels_file: StoredFile
) -> StoredModel:
    """Write the arrays of `model`, and return its manifest entry."""
    return StoredModel(
        arrays=parquet.write_arrays(spec.snapshot.root, "models", *model.to_arrays()),
        labels=labels_file,
        kernel=model.kernel.name,
        seed=seed,
        blocks=spec.blocks,
        descriptor_hash=spec.snapshot.manifest.compute_descriptor_hash(spec.blocks),
        concepts=model.concepts,
    )


# `svm.tasks` loads on first access, so only a process that runs a task imports scikit-learn.
def _run_trial(spec: TrainingSetSpec, trial: Trial) -> TrialResult:
    return svm.tasks.run_trial(spec.load_training_set(), trial)


def _run_final_fit(spec: TrainingSetSpec, fit: FinalFit) -> SvmModel:
    return svm.tasks.run_final_fit(spec.load_training_set(), fit)
