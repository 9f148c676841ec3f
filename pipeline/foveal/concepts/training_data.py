"""The selection of the labels, blocks and items that a model is trained or evaluated on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal.concepts.label_files import normalize_label_table, read_labels
from foveal.concepts.label_loss import validate_label_loss
from foveal.concepts.labels import Labels, make_directory_labels, match_labels
from foveal.io.location import PathLike
from foveal.progress import logger
from foveal.storage.snapshot import Snapshot
from foveal.svm.training_set import TrainingSet

#: A label file, an Arrow table of labels, or None to label each item with its directory.
LabelSource: TypeAlias = PathLike | pa.Table | None
_MAX_IDS_IN_MESSAGE = 5


def load_labels(snapshot: Snapshot, source: LabelSource, model_name: str | None = None) -> Labels:
    """Read the labels of `source`, match them to the items of `snapshot`, and log unmatched ids.

    Pass `model_name` if the labels will train that model. SafetyCheckError is then raised if a
    concept loses too many labels to unmatched ids; see `validate_label_loss`.
    """
    items = snapshot.read_columns(["id", "file", "name", "uri"])
    if source is None:
        return make_directory_labels(items)
    table, table_name = source, "the label table"
    if not isinstance(source, pa.Table):
        file = snapshot.resolve_location(source)
        table, table_name = read_labels(file.read_bytes(), file.name), file.name
    labels = match_labels(table, items, snapshot.manifest.source.root.url, table_name)
    if labels.unmatched_ids:
        if model_name:
            table = normalize_label_table(table, table_name)
            validate_label_loss(snapshot, model_name, table, table_name, labels)
        unmatched_count = f"{len(labels.unmatched_ids):,}"
        example_ids = ", ".join(map(repr, labels.unmatched_ids[:_MAX_IDS_IN_MESSAGE]))
        logger.warning(
            "%s ids of %s match no item, such as %s", unmatched_count, table_name, example_ids
        )
    return labels


def select_concept_blocks(
    snapshot: Snapshot, block_names: Sequence[str] | None, kernel_name: str
) -> tuple[str, ...]:
    """Return the names of the blocks of `snapshot` to train on.

    These are `block_names`, if given. The default is the blocks that the recipe marks with
    `concepts`, or all blocks if it marks none. If `kernel_name` is `chi2`, the default is limited
    to histograms, and falls back on the recipe's other histograms.
    """
    recipe = snapshot.recipe
    if block_names:
        return tuple(dict.fromkeys(recipe.get_block(name).name for name in block_names))
    blocks = [block for block in recipe.blocks if block.concepts] or list(recipe.blocks)
    if kernel_name == "chi2":
        histograms = [block for block in recipe.blocks if block.distance == "chi2"]
        blocks = [block for block in histograms if block.concepts] or histograms or blocks
    return tuple(block.name for block in blocks)


@dataclass(frozen=True)
class TrainingSetSpec:
    """The specification of a training set. The blocks stay in storage until a task reads them.

    Attributes
    ----------
    snapshot : Snapshot
        The snapshot that holds the items.
    blocks : tuple of str
        The names of the blocks to train on.
    concepts : tuple of str
        The name of each column of `targets`.
    positions : ndarray of int, shape (item_count,)
        The ordinals of the items in `snapshot`, in the order of their ids.
    targets : ndarray of int8, shape (item_count, concept_count)
        1 for a positive, -1 for a negative and 0 for an item that is not judged.
    groups : ndarray of int, shape (item_count,)
        A number for each item's file, so that the shots of a video form one group.
    """

    snapshot: Snapshot
    blocks: tuple[str, ...]
    concepts: tuple[str, ...]
    positions: np.ndarray
    targets: np.ndarray
    groups: np.ndarray

    @classmethod
    def from_labels(cls, snapshot: Snapshot, blocks: tuple[str, ...], labels: Labels) -> Self:
        """Specify the named `blocks` of the items of `snapshot` that are judged in `labels`."""
        judged_indices = np.flatnonzero(labels.targets.any(axis=1))
        items = snapshot.read_columns(["id", "file"], labels.positions[judged_indices])
        # Sorting by id makes the model independent of the order in which the items are stored.
        id_order = pc.sort_indices(items["id"]).to_numpy()
        files = items["file"].take(id_order).combine_chunks()
        groups = files.dictionary_encode().indices.to_numpy()
        label_indices = judged_indices[id_order]
        positions, targets = labels.positions[label_indices], labels.targets[label_indices]
        return cls(snapshot, blocks, labels.concepts, positions, targets, groups)

    def select_items(self, selection: np.ndarray) -> Self:
        """Return the specification of the items that `selection`, a mask or indices, selects."""
        positions, targets = self.positions[selection], self.targets[selection]
        return replace(self, positions=positions, targets=targets, groups=self.groups[selection])

    def read_blocks(self) -> list[np.ndarray]:
        """Read an (item_count, block_size) float32 array for each block."""
        position_order = np.argsort(self.positions)
        return self.snapshot.read_blocks(
            self.blocks, self.positions[position_order], position_order
        )

    def load_training_set(self) -> TrainingSet:
        """Read the blocks into memory."""
        distances = [self.snapshot.recipe.get_block(name).distance for name in self.blocks]
        return TrainingSet(self.read_blocks(), distances, self.concepts, self.targets, self.groups)
