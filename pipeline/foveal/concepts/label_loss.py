"""The safety check of a label table in which some ids match no item.

Unmatched ids have two causes. Either the table covers a larger collection than the index, which is
valid, or labeled files were moved or deleted, which can leave a concept with too few labels. In the
first case all concepts lose about the same fraction of their labels, and their item counts do not
fall below those of the stored model. `validate_label_loss` tests both properties.

The count arrays of this module have shape (2, concept_count): positives, then negatives.
"""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal.concepts.labels import Labels
from foveal.concepts.stored_labels import CLASS_NAMES, StoredLabels, count_classes
from foveal.errors import CorruptDataError, SafetyCheckError
from foveal.progress import logger
from foveal.storage.snapshot import Snapshot
from foveal.svm.model import MIN_VALIDATED_CLASS_SIZE

_MAX_TOLERATED_UNMATCHED_IDS = 2
# A class has a disproportionate loss if its match rate is below this multiple of the match rate of
# all other ids, and the difference exceeds this many standard errors.
_MIN_RELATIVE_MATCH_RATE = 0.6
_MAX_STANDARD_ERRORS = 3
_MAX_IDS_IN_MESSAGE = 3


def validate_label_loss(
    snapshot: Snapshot, model_name: str, table: pa.Table, table_name: str, labels: Labels
) -> None:
    """Raise SafetyCheckError if too many positives or negatives of a concept are unmatched ids.

    Only a class (the positives or the negatives of one concept) in which at least half of the ids
    are unmatched is examined. The first of these rules that applies decides:

    1. It is refused if it has fewer than half as many items as in the stored model.
    2. It is accepted if it has at least as many items as in the stored model.
    3. It is accepted if at most two ids are unmatched.
    4. It is accepted if its match rate is at least `_MIN_RELATIVE_MATCH_RATE` times that of the
       other ids, or within `_MAX_STANDARD_ERRORS` of it, and the median concept keeps enough
       labels to be validated. Otherwise it is refused.

    Parameters
    ----------
    snapshot : Snapshot
        The snapshot to train on.
    model_name : str
        The model to train. Rules 1 and 2 apply if `snapshot` has a model of this name.
    table, table_name : pyarrow.Table, str
        The result of `normalize_label_table`, and its name for messages.
    labels : Labels
        The result of matching `table` to `snapshot`.
    """
    concepts = sorted(table["label"].unique().to_pylist())
    unmatched_mask = pc.is_in(table["id"], pa.array(labels.unmatched_ids))
    listed_counts = _count_listed_ids(table, concepts)
    matched_counts = _count_listed_ids(table.filter(pc.invert(unmatched_mask)), concepts)
    lost_counts = listed_counts - matched_counts
    examined_mask = (lost_counts > 0) & (lost_counts >= matched_counts)
    if not examined_mask.any():
        return

    item_counts = _count_items(labels.concepts, labels.targets, concepts)
    stored_counts = _count_stored_items(snapshot, model_name, concepts)
    id_count = pc.count_distinct(table["id"]).as_py()
    refused_mask = lost_counts > _MAX_TOLERATED_UNMATCHED_IDS
    if np.median(matched_counts.min(axis=0)) >= MIN_VALIDATED_CLASS_SIZE:
        refused_mask &= _find_disproportionate_losses(
            listed_counts, matched_counts, id_count, id_count - len(labels.unmatched_ids)
        )
    refused_mask[(stored_counts > 0) & (item_counts >= stored_counts)] = False
    refused_mask |= _find_reduced_classes(item_counts, stored_counts)
    refused_mask &= examined_mask
    if refused_mask.any():
        count_index = tuple(np.argwhere(refused_mask)[0].tolist())
        class_index, concept_index = count_index
        concept = concepts[concept_index]
        lost_ids = _list_class_ids(table.filter(unmatched_mask), concept, class_index == 0)
        example_ids = ", ".join(map(repr, lost_ids[:_MAX_IDS_IN_MESSAGE].to_pylist()))
        raise SafetyCheckError(
            f"cannot train model {model_name!r}: {lost_counts[count_index]:,} of the "
            f"{listed_counts[count_index]:,} {CLASS_NAMES[class_index]} of concept {concept!r} "
            f"in {table_name} match no item, such as {example_ids}; correct these ids, or remove "
            "their rows to train without them"
        )
    for concept in sorted(set(concepts) - set(labels.concepts)):
        logger.warning(
            "Concept %r is not trained, because none of its ids matches an item", concept
        )


def validate_no_label_reduction(snapshot: Snapshot, model_name: str, labels: Labels) -> None:
    """Raise SafetyCheckError if a stored concept has lost most of its positives or negatives.

    This finds a truncated label table, whose missing rows leave no unmatched ids.
    """
    if model_name not in snapshot.manifest.models:
        return
    concepts = list(snapshot.manifest.models[model_name].concepts)
    item_counts = _count_items(labels.concepts, labels.targets, concepts)
    stored_counts = _count_stored_items(snapshot, model_name, concepts)
    reduced_mask = _find_reduced_classes(item_counts, stored_counts)
    if reduced_mask.any():
        class_index, concept_index = np.argwhere(reduced_mask)[0]
        raise SafetyCheckError(
            f"cannot replace model {model_name!r}: concept {concepts[concept_index]!r} has "
            f"{item_counts[class_index, concept_index]:,} {CLASS_NAMES[class_index]}, and had "
            f"{stored_counts[class_index, concept_index]:,}; "
            "restore its labels, or run `foveal train` once to accept the new ones"
        )


def _find_reduced_classes(item_counts: np.ndarray, stored_counts: np.ndarray) -> np.ndarray:
    """Return a mask of the classes with fewer than half as many items as in the stored model."""
    return 2 * item_counts < stored_counts


def _count_listed_ids(table: pa.Table, concepts: list[str]) -> np.ndarray:
    """Count the distinct ids that `table` lists as positives and as negatives of `concepts`."""

    def count_ids_by_concept(rows: pa.Table) -> np.ndarray:
        distinct_rows = rows.group_by(["id", "label"]).aggregate([])
        concept_indices = pc.index_in(distinct_rows["label"], pa.array(concepts)).to_numpy()
        return np.bincount(concept_indices, minlength=len(concepts))

    if "relevant" in table.column_names:
        masks = table["relevant"], pc.invert(table["relevant"])
        return np.stack([count_ids_by_concept(table.filter(mask)) for mask in masks])
    positive_counts = count_ids_by_concept(table)
    return np.stack([positive_counts, pc.count_distinct(table["id"]).as_py() - positive_counts])


def _list_class_ids(table: pa.Table, concept: str, is_positive: bool) -> pa.Array:
    """Return the ids that `table` lists as positives or as negatives of `concept`."""
    class_filter = pc.field("label") == concept
    if "relevant" in table.column_names:
        class_filter &= pc.field("relevant") == is_positive
    elif not is_positive:
        class_filter = ~pc.field("id").isin(table.filter(class_filter)["id"].unique())
    return table.filter(class_filter)["id"].unique()


def _count_items(columns: tuple[str, ...], targets: np.ndarray, concepts: list[str]) -> np.ndarray:
    """Count the classes of `concepts` in `targets`, whose column names are `columns`."""
    counts_by_concept = dict(zip(columns, count_classes(targets).T, strict=True))
    return np.array([counts_by_concept.get(concept, (0, 0)) for concept in concepts]).T


def _count_stored_items(snapshot: Snapshot, model_name: str, concepts: list[str]) -> np.ndarray:
    """Count the classes of `concepts` in the stored model, or return zeros if that is impossible.

    Labels that were copied from another index are not counted: they describe another collection.
    """
    if model_name in snapshot.manifest.models:
        with suppress(CorruptDataError):
            stored = StoredLabels.from_file(snapshot, snapshot.manifest.models[model_name].labels)
            if not stored.is_borrowed:
                return _count_items(stored.concepts, stored.targets, concepts)
    return np.zeros((2, len(concepts)), int)


def _find_disproportionate_losses(
    listed_counts: np.ndarray, matched_counts: np.ndarray, id_count: int, matched_id_count: int
) -> np.ndarray:
    """Return a mask of the classes whose match rate is far below that of the table's other ids.

    A two-proportion z-test keeps a small class from being selected by chance.
    """
    class_sizes, other_sizes = np.maximum([listed_counts, id_count - listed_counts], 1)
    class_rates = matched_counts / class_sizes
    other_rates = (matched_id_count - matched_counts) / other_sizes
    pooled_rate = matched_id_count / id_count
    standard_errors = np.sqrt(pooled_rate * (1 - pooled_rate) * (1 / class_sizes + 1 / other_sizes))
    significant_mask = other_rates - class_rates > _MAX_STANDARD_ERRORS * standard_errors
    return significant_mask & (class_rates < _MIN_RELATIVE_MATCH_RATE * other_rates)
