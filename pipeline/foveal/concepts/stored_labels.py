"""The label table that is stored with a model, and the matching of its rows to current items.

The columns `id` and `targets` are the user's input, and no automatic step changes them or drops a
row. The other columns describe the item that each row matched most recently, so that a row still
matches after its file has moved:

item_id, size
    The item's id and the size of its file.
fingerprint
    The file fingerprint and, for a shot, the frame range.
name_and_size
    The last path component of the id, and the size.

If several items had the same `fingerprint` or `name_and_size`, the id is appended to it. An
ambiguous key therefore never matches another item.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal.concepts.labels import Labels
from foveal.errors import CorruptDataError
from foveal.io.location import Location
from foveal.storage import parquet, rows
from foveal.storage.layout import make_unique_name
from foveal.storage.manifest import StoredFile
from foveal.storage.snapshot import Snapshot

CLASS_NAMES = ("positives", "negatives")
# The keys that match a row to an item, in order of precedence.
_MATCH_KEYS = ("fingerprint", "item_id", "name_and_size")


@dataclass(frozen=True, eq=False)
class StoredLabels:
    """The labels of a stored model.

    Attributes
    ----------
    ids : pyarrow.ChunkedArray of str, length row_count
        The id of each item at the time when the user trained the model.
    concepts : tuple of str
        The name of each column of `targets`.
    targets : ndarray of int8, shape (row_count, concept_count)
        1 for a positive, -1 for a negative and 0 for an item that is not judged.
    item_keys : pyarrow.Table
        The columns `item_id`, `size`, `fingerprint` and `name_and_size`.
    is_borrowed : bool
        Whether the labels were copied from another index. An equal id then does not imply the
        same image, so only fingerprints are matched.
    file : StoredFile or None
        The stored file with exactly this content, if there is one.
    """

    ids: pa.ChunkedArray
    concepts: tuple[str, ...]
    targets: np.ndarray
    item_keys: pa.Table
    is_borrowed: bool = False
    file: StoredFile | None = None

    @classmethod
    def from_ids(cls, ids: pa.ChunkedArray, concepts: tuple[str, ...], targets: np.ndarray) -> Self:
        """Return labels whose only key is `ids`. `match_items` fills in the other keys."""
        no_keys, no_sizes = pa.nulls(len(ids), pa.string()), pa.nulls(len(ids), pa.int64())
        keys = {"item_id": ids, "size": no_sizes, "fingerprint": no_keys, "name_and_size": no_keys}
        return cls(ids, concepts, targets, pa.table(keys))

    @classmethod
    def from_file(cls, snapshot: Snapshot, file: StoredFile) -> Self:
        """Read the label `file` of a model of `snapshot`."""
        table = parquet.read_table(snapshot.root, file)
        concepts = tuple(json.loads(table.schema.metadata[b"concepts"]))
        ids, targets = table["id"], rows.convert_to_matrix(table["targets"])
        if "fingerprint" not in table.column_names:  # This is a table of format 1.
            return cls.from_ids(ids, concepts, targets)._recover_keys(snapshot, file)
        # A copy in another index has a new file name, which differs from the recorded one.
        is_borrowed = table.schema.metadata[b"original_name"].decode() != file.name
        return cls(ids, concepts, targets, table.drop_columns(["id", "targets"]), is_borrowed, file)

    def write_file(self, root: Location) -> StoredFile:
        """Store the labels in the index at `root`, unless they are stored already."""
        if self.file:
            return self.file
        name = make_unique_name("models")
        targets = pa.FixedSizeListArray.from_arrays(self.targets.ravel(), len(self.concepts))
        table = self.item_keys.add_column(0, "id", self.ids).add_column(1, "targets", targets)
        original_name = "" if self.is_borrowed else name
        metadata = {"concepts": json.dumps(self.concepts), "original_name": original_name}
        return parquet.write_tables(root, name, table.schema.with_metadata(metadata), [table])

    def match_items(self, snapshot: Snapshot) -> tuple[Self, Labels]:
        """Match each row to at most one item of `snapshot`.

        Returns
        -------
        stored_labels : StoredLabels
            All rows. Those that matched have the current keys of their items.
        labels : Labels
            The targets of the matched items.
        """
        positions, candidates = _read_candidate_keys(snapshot, self.item_keys)
        row_indices = np.full(len(candidates), -1)
        unmatched_rows = np.arange(len(self.ids))
        for key in ("fingerprint",) if self.is_borrowed else _MATCH_KEYS:
            row_keys = self.item_keys[key].take(unmatched_rows)
            matches = pc.index_in(candidates[key], row_keys).fill_null(-1).to_numpy()
            new_match_mask = (matches >= 0) & (row_indices < 0)
            row_indices[new_match_mask] = unmatched_rows[matches[new_match_mask]]
            unmatched_rows = np.delete(unmatched_rows, matches[new_match_mask])
        matched_candidates = np.flatnonzero(row_indices >= 0)
        matched_rows = row_indices[matched_candidates]
        unmatched_ids = self.ids.take(unmatched_rows).to_pylist()
        targets = self.targets[matched_rows]
        labels = Labels(positions[matched_candidates], self.concepts, targets, unmatched_ids)

        key_indices = np.arange(len(self.ids))
        key_indices[matched_rows] = len(self.ids) + matched_candidates
        item_keys = pa.concat_tables([self.item_keys, candidates]).take(key_indices)
        if item_keys.equals(self.item_keys):
            return self, labels
        return replace(self, item_keys=item_keys, file=None), labels

    def get_retraining_refusal_reason(self, labels: Labels) -> str | None:
        """Return why the `labels` from `match_items` cannot replace the model, or None if they can.

        They cannot if a trainable concept has lost more than half of its positives or negatives.
        """
        if not len(self.ids):
            return "its stored labels were lost"
        stored_counts, matched_counts = count_classes(self.targets), count_classes(labels.targets)
        depleted_mask = (2 * matched_counts < stored_counts) & stored_counts.all(axis=0)
        if not depleted_mask.any():
            return None
        class_index, concept_index = np.argwhere(depleted_mask)[0]
        origin = "the labels come from another index, and " if self.is_borrowed else ""
        return (
            f"{origin}only {matched_counts[class_index, concept_index]:,} of the "
            f"{stored_counts[class_index, concept_index]:,} {CLASS_NAMES[class_index]} of concept "
            f"{self.concepts[concept_index]!r} are in the index"
        )

    def _recover_keys(self, snapshot: Snapshot, file: StoredFile) -> Self:
        """Read the keys from the oldest retained snapshot that references `file`.

        That snapshot also shows whether the labels are borrowed: `like` copies a model together
        with the vocabulary, and no other model can be in the first snapshot that `index` commits.
        """
        history = snapshot.repository.read_history() if snapshot.manifest.number else []
        oldest = next((entry for entry in history if file in entry.list_files()), snapshot.manifest)
        has_borrowed_vocabulary = oldest.vocabulary and oldest.vocabulary.is_borrowed
        is_new_index = (oldest.number, oldest.operation) == (1, "index")
        if oldest.operation != "train" and (has_borrowed_vocabulary or is_new_index):
            return replace(self, is_borrowed=True)
        with suppress(CorruptDataError):
            return self.match_items(Snapshot(snapshot.root, oldest))[0]
        return self


def count_classes(targets: np.ndarray) -> np.ndarray:
    """Return the (2, concept_count) counts of positives and of negatives in `targets`."""
    return np.stack([(targets > 0).sum(axis=0), (targets < 0).sum(axis=0)])


def _read_candidate_keys(snapshot: Snapshot, item_keys: pa.Table) -> tuple[np.ndarray, pa.Table]:
    """Return the positions and the keys of the items of `snapshot` that may match `item_keys`."""
    items = snapshot.read_columns(["id", "size", "stamp", "first_frame", "last_frame"])
    # Only items of equal size can share a key. An imported item without a file has size 0.
    same_id_mask = pc.is_in(items["id"], item_keys["item_id"])
    sizes = pa.chunked_array([item_keys["size"], items["size"].filter(same_id_mask)]).unique()
    same_size_mask = pc.is_in(items["size"], sizes.filter(pc.greater(sizes, 0)))
    positions = np.flatnonzero(pc.or_(same_id_mask, same_size_mask).to_numpy())
    items = items.take(positions)
    fingerprint_columns = items.select(["size", "stamp", "first_frame", "last_frame"]).columns
    file_names = pc.replace_substring_regex(items["id"], r"(?s)^.*/", "", max_replacements=1)
    keys = {
        "item_id": items["id"],
        "size": items["size"],
        "fingerprint": _build_unique_keys(fingerprint_columns, items["id"]),
        "name_and_size": _build_unique_keys([file_names, items["size"]], items["id"]),
    }
    return positions, pa.table(keys)


def _build_unique_keys(columns: list[pa.ChunkedArray], ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """Join `columns` into one string for each item, and append `ids` where the strings repeat."""
    parts = [column.cast(pa.string()) for column in columns]
    keys = pc.binary_join_element_wise(*parts, "/", null_handling="replace")
    key_indices = keys.combine_chunks().dictionary_encode().indices.to_numpy()
    unique_mask = np.bincount(key_indices)[key_indices] == 1
    return pc.if_else(unique_mask, keys, pc.binary_join_element_wise(keys, ids, "/"))
