"""Conversion of a user's labels to a matrix of targets, by item and concept."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal.concepts.id_matching import match_ids
from foveal.concepts.label_files import normalize_label_table
from foveal.errors import InvalidInputError

# The limit on labeled items times concepts. Each target takes one byte.
MAX_TARGET_COUNT = 2_000_000_000
_MAX_IDS_IN_MESSAGE = 3


@dataclass(frozen=True)
class Labels:
    """The labels of n items of an index, for c concepts.

    Attributes
    ----------
    positions : (n,) int64 array
        The ordinals of the labeled items in the snapshot, in ascending order.
    concepts : tuple of str
        The names of the c concepts, in ascending order.
    targets : (n, c) int8 array
        1 for a positive item, -1 for a negative item, and 0 if the item is not judged.
    unmatched_ids : list of str
        The ids in the label table that match no item or are ambiguous.
    strata : (n, c) int16 array or None
        The sampling stratum of each item in a concept's judgment pool (the items from which TREC
        samples those to judge), from 1, and 0 outside that pool.
    """

    positions: np.ndarray
    concepts: tuple[str, ...]
    targets: np.ndarray
    unmatched_ids: list[str]
    strata: np.ndarray | None = None


def match_labels(table: pa.Table, items: pa.Table, source_root: str, table_name: str) -> Labels:
    """Match the rows of a label table to the items of an index.

    Parameters
    ----------
    table : pyarrow.Table
        The columns `id` and `label`, and optionally `relevant` and `stratum`. An id refers to an
        item, to a shot by its name, or to all the shots of a video. Without `relevant`, every
        labeled item that lacks a concept's label is a negative item of that concept.
    items : pyarrow.Table
        The columns `id`, `file`, `name` and `uri` of every item, in order of position.
    source_root : str
        The location of the index's source directory.
    table_name : str
        The name of the label table, for error messages.

    Returns
    -------
    Labels
        The targets of the matched items, and the unmatched ids. At least one id must match.
    """
    table = normalize_label_table(table, table_name)
    matches = match_ids(table["id"].combine_chunks(), items, source_root)
    label_indices = matches["input_index"].to_numpy()
    unmatched_mask = ~np.isin(np.arange(len(table)), label_indices)
    unmatched_ids = table["id"].filter(unmatched_mask).unique().tolist()
    if len(matches) == 0:
        indexed_ids = items["id"][:_MAX_IDS_IN_MESSAGE].to_pylist()
        raise InvalidInputError(
            f"no id in {table_name} matches an indexed item; use the same ids as the index "
            f"(first ids in {table_name}: {_format_first_ids(unmatched_ids)}; "
            f"first ids in the index: {_format_first_ids(indexed_ids)})"
        )

    table = table.take(label_indices)
    positions, item_indices = np.unique(matches["position"].to_numpy(), return_inverse=True)
    concepts, concept_indices = _encode_concepts(table["label"], len(positions))
    shape = len(positions), len(concepts)
    flat_indices = np.ravel_multi_index((item_indices, concept_indices), shape)
    has_relevance = "relevant" in table.column_names
    # A row for a shot overrides the rows for its video: those of the same concept if the table has
    # the column `relevant`, and otherwise all of them.
    override_keys = flat_indices if has_relevance else item_indices
    whole_file_mask = matches["is_whole_file"].to_numpy()
    keep_mask = ~(whole_file_mask & np.isin(override_keys, override_keys[~whole_file_mask]))
    table, flat_indices = table.filter(keep_mask), flat_indices[keep_mask]

    if has_relevance:
        targets = np.zeros(shape, np.int8)
        signs = pc.if_else(table["relevant"], 1, -1).fill_null(0).to_numpy()
        _fill_matrix(targets, flat_indices, signs, table, f"{table_name} says both yes and no")
    else:
        targets = np.full(shape, -1, np.int8)
        targets.flat[flat_indices] = 1
    strata = None
    if "stratum" in table.column_names:
        strata, row_strata = np.zeros(shape, np.int16), table["stratum"].to_numpy()
        _fill_matrix(strata, flat_indices, row_strata, table, f"{table_name} gives two strata")
    return Labels(positions, concepts, targets, unmatched_ids, strata)


def make_directory_labels(items: pa.Table) -> Labels:
    """Label each of `items` with the directory of its `file`, except in the source's top level."""
    matches = pc.extract_regex(items["file"], r"(?s)^(?P<directory>.+)/[^/]*$")
    positions = np.flatnonzero(matches.is_valid().to_numpy())
    if len(positions) == 0:
        raise InvalidInputError(
            "cannot use directory names as labels, because no item is in a subdirectory of the "
            "source; pass a label table as `labels=`"
        )
    directories = pc.struct_field(matches.take(positions), "directory")
    concepts, concept_indices = _encode_concepts(directories, len(positions))
    targets = np.full((len(positions), len(concepts)), -1, np.int8)
    targets[np.arange(len(positions)), concept_indices] = 1
    return Labels(positions, concepts, targets, [])


def _encode_concepts(
    labels: pa.ChunkedArray, item_count: int
) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the distinct `labels` in ascending order, and the index of each label among them."""
    concepts = labels.unique().sort()
    if item_count * len(concepts) > MAX_TARGET_COUNT:
        raise InvalidInputError(
            f"{item_count:,} labeled items times {len(concepts):,} concepts exceeds the limit "
            f"of {MAX_TARGET_COUNT:,}; use fewer concepts at a time"
        )
    return tuple(concepts.tolist()), pc.index_in(labels, concepts).to_numpy()


def _fill_matrix(
    matrix: np.ndarray, flat_indices: np.ndarray, values: np.ndarray, table: pa.Table, problem: str
) -> None:
    """Assign the nonzero `values`, one per row of `table`, to `matrix` at `flat_indices`.

    If two rows assign different values to one element, raise an error that starts with `problem`.
    """
    nonzero_mask = values != 0
    matrix.flat[flat_indices[nonzero_mask]] = values[nonzero_mask]
    assigned_mask = matrix.flat[flat_indices] == values
    overwritten_indices = np.flatnonzero(nonzero_mask & ~assigned_mask)
    conflicts = []
    for i in overwritten_indices[:_MAX_IDS_IN_MESSAGE]:
        j = np.flatnonzero(assigned_mask & (flat_indices == flat_indices[i]))[0]
        first, second = table.take(sorted([i, j])).to_pylist()
        lines = f"lines {first['line']} and {second['line']}"
        conflicts.append(f"{first['id']!r} with the label {first['label']!r} ({lines})")
    if conflicts:
        suffix = " and others" if len(overwritten_indices) > len(conflicts) else ""
        conflict_text = ", ".join(dict.fromkeys(conflicts))
        raise InvalidInputError(f"{problem} for {conflict_text}{suffix}; delete the incorrect rows")


def _format_first_ids(ids: list[str]) -> str:
    return ", ".join(map(repr, ids[:_MAX_IDS_IN_MESSAGE])) or "none"
