"""A snapshot's blocks and maps as lazy Dask arrays, in the order of its items."""

from collections.abc import Callable
from functools import partial

import dask.array
import numpy as np
import pyarrow.compute as pc

from foveal.errors import InvalidInputError, make_unknown_name_error
from foveal.storage.maps import LAYERS, MAP_SIDE, MAPS_PER_GROUP
from foveal.storage.parquet import ROW_GROUP_SIZE
from foveal.storage.snapshot import Snapshot
from foveal.storage.zarr_groups import read_maps


def make_block_array(snapshot: Snapshot, name: str) -> dask.array.Array:
    """Return the block `name` as an (items, size) float32 array."""
    item_shape = (snapshot.recipe.get_block(name).size,)
    return _make_array(snapshot, name, _read_block, 2 * ROW_GROUP_SIZE, item_shape, np.float32)


def make_map_array(snapshot: Snapshot, layer: str) -> dask.array.Array:
    """Return the `saliency` or `mask` layer as an (items, 128, 128) uint8 array."""
    if layer not in LAYERS:
        raise make_unknown_name_error("layer", layer, LAYERS)
    item_shape = MAP_SIDE, MAP_SIDE
    return _make_array(snapshot, layer, _read_item_maps, MAPS_PER_GROUP, item_shape, np.uint8)


def _read_item_maps(snapshot: Snapshot, layer: str, positions: range) -> np.ndarray:
    addresses = snapshot.read_columns(["maps", "map_row"], positions)
    if addresses["maps"].null_count:
        raise InvalidInputError("imported items have no maps; index again with `rebuild=True`")
    maps = np.empty((len(positions), MAP_SIDE, MAP_SIDE), np.uint8)
    for group in addresses["maps"].unique():
        member_mask = pc.equal(addresses["maps"], group).to_numpy()
        map_rows = addresses["map_row"].to_numpy()[member_mask]
        maps[member_mask] = read_maps(snapshot.root / group.as_py() / layer, map_rows)
    return maps


def _read_block(snapshot: Snapshot, name: str, positions: range) -> np.ndarray:
    return snapshot.read_blocks([name], positions)[0]


def _make_array(
    snapshot: Snapshot,
    name: str,
    read_tile: Callable[[Snapshot, str, range], np.ndarray],
    max_tile_length: int,
    item_shape: tuple[int, ...],
    dtype: type,
) -> dask.array.Array:
    tiles = snapshot.split_into_tiles(max_tile_length) or [range(0)]
    # A block may have the name of a map layer, so the key includes the data type.
    key = f"{name}-{dtype.__name__}-{snapshot.manifest.commit_id}"
    task = partial(read_tile, snapshot, name)
    graph = {(key, i, *(0 for _ in item_shape)): (task, tile) for i, tile in enumerate(tiles)}
    return dask.array.Array(graph, key, (tuple(map(len, tiles)), *zip(item_shape)), dtype)
