"""The selection of the classes to evaluate."""

from collections.abc import Sequence

import numpy as np

from foveal.concepts.labels import Labels
from foveal.concepts.training_data import LabelSource, load_labels
from foveal.errors import InvalidInputError, make_unknown_name_error
from foveal.storage.snapshot import Snapshot


def load_classes(snapshot: Snapshot, source: LabelSource, classes: Sequence[str] | None) -> Labels:
    """Return the labels in `source` of the items of `snapshot` that belong to one of `classes`.

    By default every concept is a class. A class without positives is omitted.
    """
    labels = load_labels(snapshot, source)
    for name in classes or ():
        if name not in labels.concepts:
            raise make_unknown_name_error("class", name, labels.concepts)
    requested_mask = np.isin(labels.concepts, classes or labels.concepts)
    class_mask = requested_mask & (labels.targets > 0).any(axis=0)
    targets = labels.targets[:, class_mask]
    member_mask = (targets > 0).any(axis=1)
    if not member_mask.any():
        raise InvalidInputError("no item is labeled as a member of a class; add positive labels")
    class_names = tuple(np.array(labels.concepts)[class_mask].tolist())
    return Labels(
        labels.positions[member_mask], class_names, targets[member_mask], labels.unmatched_ids
    )
