"""The labeled items on which concepts are trained."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foveal.errors import InvalidInputError


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The descriptors and the labels of the training items, in memory.

    Attributes
    ----------
    blocks : sequence of ndarray of float32, each of shape (item_count, block_size)
        The descriptor blocks.
    distance_names : sequence of str
        The distance of each block: `chi2`, `l2` or `cosine`.
    concepts : tuple of str
        The name of each column of `targets`.
    targets : ndarray of int8, shape (item_count, concept_count)
        1 for a positive, -1 for a negative and 0 for an item that is not judged.
    groups : ndarray of int, shape (item_count,)
        The group of each item, such as the video of a shot. Cross-validation never divides a group.
    """

    blocks: Sequence[np.ndarray]
    distance_names: Sequence[str]
    concepts: tuple[str, ...]
    targets: np.ndarray
    groups: np.ndarray

    def __post_init__(self) -> None:
        if not self.blocks or len(self.blocks) != len(self.distance_names):
            raise InvalidInputError("training needs at least one block, and a distance for each")
        row_counts = {len(array) for array in (*self.blocks, self.groups)}
        if len(row_counts) > 1 or self.targets.shape != (len(self.groups), len(self.concepts)):
            raise InvalidInputError("blocks, targets and groups must have one row for each item")
        if not all(np.isfinite(block.sum()) for block in self.blocks):
            raise InvalidInputError(
                "some training items have descriptors that are NaN or infinite; remove their labels"
            )


def find_untrainable_concepts(targets: np.ndarray, concepts: Sequence[str]) -> dict[str, str]:
    """Map each of `concepts` whose column of `targets` lacks a class to the reason."""
    counts = zip(concepts, (targets > 0).sum(axis=0), (targets < 0).sum(axis=0), strict=True)
    return {
        concept: "no negatives" if positive_count else "no positives"
        for concept, positive_count, negative_count in counts
        if not (positive_count and negative_count)
    }
