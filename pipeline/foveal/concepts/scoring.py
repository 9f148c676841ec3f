"""The scoring of an index with a stored model, as one task for each tile."""

from functools import partial

import numpy as np
import pyarrow as pa

from foveal.concepts.models import SCORE_SCHEMA, compute_score_matrix, score_tile, select_top_rows
from foveal.errors import InvalidInputError
from foveal.execution.context import ExecutionContext
from foveal.execution.executor import Executor, Stage
from foveal.execution.results import collect_tables, return_or_write, validate_result_fits
from foveal.io.outputs import Output
from foveal.io.trec import TREC_EXTENSIONS, write_trec_run
from foveal.storage.manifest import StoredModel
from foveal.storage.snapshot import Snapshot

_MAX_TILE_SCORES = 1 << 20
_MAX_TILE_ITEMS = 16_384
# The estimated CPU time to score one item has a fixed part and a part that grows with the model.
_SECONDS_PER_ITEM = 1e-5
_SECONDS_PER_MODEL_BYTE = 6e-12


def score_items(
    execution: ExecutionContext,
    snapshot: Snapshot,
    model: StoredModel,
    top: int | None,
    output: Output | None,
) -> pa.Table | int:
    """Compute the score and the probability of every concept for every item.

    Parameters
    ----------
    execution : ExecutionContext
        The provider of the executor.
    snapshot, model : Snapshot, StoredModel
        The items, and a model that `find_model` returned for them.
    top : int or None
        If given, keep only this many items for each concept. A TREC run file requires it.
    output : Output or None
        The destination of the rows.

    Returns
    -------
    pyarrow.Table or int
        The table with `SCORE_SCHEMA`, or the number of rows written to `output`.
    """
    is_trec_run = output and not output.run_id and output.location.extension in TREC_EXTENSIONS
    if is_trec_run and not top:
        raise InvalidInputError("a TREC run file lists each concept's best items; set `top=`")
    validate_result_fits(min(top or len(snapshot), len(snapshot)) * len(model.concepts), output)
    executor = _get_scoring_executor(execution, snapshot, model)
    max_length = min(_MAX_TILE_ITEMS, _MAX_TILE_SCORES // len(model.concepts) + 1)
    tiles = snapshot.split_into_tiles(min(max_length, len(snapshot) // executor.slot_count + 1))
    futures = (executor.submit(partial(score_tile, snapshot, model, top, tile)) for tile in tiles)
    stage = Stage("Scoring", "items", [len(tile) for tile in tiles])
    if not (top and tiles):
        return collect_tables(executor, futures, SCORE_SCHEMA, output, stage)
    top_rows = executor.get_result(executor.reduce(partial(select_top_rows, top), futures, stage))
    if output and is_trec_run:
        return write_trec_run(output.location, top_rows)
    return return_or_write([top_rows.select(SCORE_SCHEMA.names)], SCORE_SCHEMA, output)


def score_positions(
    execution: ExecutionContext, snapshot: Snapshot, model: StoredModel, positions: np.ndarray
) -> np.ndarray:
    """Return `compute_score_matrix(snapshot, model, positions)`, computed in parallel tasks."""
    executor = _get_scoring_executor(execution, snapshot, model)
    partitions = np.array_split(positions, len(positions) // _MAX_TILE_ITEMS + 1)
    stage = Stage("Scoring", "items", [len(partition) for partition in partitions])
    return np.concatenate(
        executor.map(partial(compute_score_matrix, snapshot, model), partitions, stage)
    )


def _get_scoring_executor(
    execution: ExecutionContext, snapshot: Snapshot, model: StoredModel
) -> Executor:
    seconds_per_item = _SECONDS_PER_ITEM + model.arrays.size * _SECONDS_PER_MODEL_BYTE
    return execution.get_executor(len(snapshot) * seconds_per_item, snapshot.root)
