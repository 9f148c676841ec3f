"""The stored concept models of an index: lookup, loading, and the scoring of one tile."""

from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from foveal import distances
from foveal.concepts.stored_labels import StoredLabels
from foveal.errors import InvalidInputError, SafetyCheckError, make_unknown_name_error
from foveal.io.location import Location
from foveal.storage import parquet
from foveal.storage.manifest import StoredFile, StoredModel
from foveal.storage.snapshot import Positions, Snapshot
from foveal.svm.model import SvmModel

SCORE_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("concept", pa.string()),
        ("score", pa.float32()),
        ("probability", pa.float32()),
    ]
)


def find_model(snapshot: Snapshot, name: str) -> StoredModel:
    """Return the model `name` of `snapshot`, or raise if it is unknown or stale."""
    models = snapshot.manifest.models
    if not models:
        raise InvalidInputError(
            f"unknown model {name!r}: the index has none; create one with `foveal train`"
        )
    if name not in models:
        raise make_unknown_name_error("model", name, models)
    if not is_stale_model(snapshot, models[name]):
        return models[name]
    stored_labels = StoredLabels.from_file(snapshot, models[name].labels)
    _, labels = stored_labels.match_items(snapshot)
    failure_reason = stored_labels.get_retraining_refusal_reason(labels)
    if failure_reason:
        raise SafetyCheckError(
            f"model {name!r} is out of date and was not retrained, because {failure_reason}; "
            "restore the files and run `foveal index`, or train it again"
        )
    raise InvalidInputError(f"model {name!r} was trained on other descriptors; train it again")


def is_stale_model(snapshot: Snapshot, model: StoredModel) -> bool:
    """Return whether `model` was trained on other descriptors than `snapshot` has."""
    return model.descriptor_hash != snapshot.manifest.compute_descriptor_hash(model.blocks)


@lru_cache(maxsize=2)
def load_model(root: Location, arrays_file: StoredFile) -> SvmModel:
    """Read the model in `arrays_file` of the index at `root`, or return it from the cache."""
    return SvmModel.from_arrays(*parquet.read_arrays(root, arrays_file))


def compute_score_matrix(
    snapshot: Snapshot, model: StoredModel, positions: Positions
) -> np.ndarray:
    """Return the (item_count, concept_count) decision values of `model`.

    `positions` are the ordinals in `snapshot` of the items to score.
    """
    blocks = snapshot.read_blocks(model.blocks, positions)
    return load_model(snapshot.root, model.arrays).compute_scores(blocks)


def score_tile(snapshot: Snapshot, model: StoredModel, top: int | None, tile: range) -> pa.Table:
    """Return the rows of the score table for the items of `snapshot` in `tile`.

    Without `top`, the table has the columns of `SCORE_SCHEMA`, with `id` and `concept`
    dictionary-encoded. With `top`, it has only that many rows for each concept of `model`, and the
    additional column `name`, which a TREC run file uses for shots.
    """
    scores = compute_score_matrix(snapshot, model, tile)
    probabilities = load_model(snapshot.root, model.arrays).compute_probabilities(scores)
    items = snapshot.read_columns(["id", "name"], tile).combine_chunks()
    if top:
        concept_indices, item_indices = distances.fusion.select_top_k_with_ties(-scores.T, top)
    else:
        flat_indices = np.arange(scores.size, dtype=np.int32)
        item_indices, concept_indices = np.divmod(flat_indices, scores.shape[1])
    columns = [
        pa.DictionaryArray.from_arrays(item_indices, items["id"].chunk(0)),
        pa.DictionaryArray.from_arrays(concept_indices, model.concepts),
        scores[item_indices, concept_indices],
        probabilities[item_indices, concept_indices],
    ]
    table = pa.table(columns, names=SCORE_SCHEMA.names)
    if not top:
        return table
    shot_names = items["name"].take(item_indices)
    return select_top_rows(top, table.cast(SCORE_SCHEMA).append_column("name", shot_names))


def select_top_rows(top: int, *tables: pa.Table) -> pa.Table:
    """Return the `top` rows of each concept in `tables`, by descending score and then by id."""
    sort_keys = [("concept", "ascending"), ("score", "descending"), ("id", "ascending")]
    table = pa.concat_tables(tables).sort_by(sort_keys)
    first_rows = pc.rank(table["concept"], tiebreaker="min").to_numpy().astype(np.int64) - 1
    return table.filter(np.arange(len(table)) - first_rows < top)
