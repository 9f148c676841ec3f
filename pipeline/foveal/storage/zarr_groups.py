"""Reading and writing of Zarr groups. Zarr is slow to import, so this module loads lazily."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.buffer import default_buffer_prototype
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore

from foveal.errors import NotFoundError, StorageError
from foveal.io.location import Location
from foveal.storage.parquet import make_corruption_error

_MAPS_PER_CHUNK = 64


def write_group(location: Location, layers: dict[str, np.ndarray]) -> None:
    """Write each (n, height, width) array of `layers` as one shard of checksummed chunks."""
    buffers: dict[str, Any] = {}
    group = zarr.create_group(MemoryStore(buffers))
    for name, maps in layers.items():
        group.create_array(
            name,
            shape=maps.shape,
            dtype=maps.dtype,
            chunks=(_MAPS_PER_CHUNK, *maps.shape[1:]),
            shards=(-(-len(maps) // _MAPS_PER_CHUNK) * _MAPS_PER_CHUNK, *maps.shape[1:]),
            compressors=ZstdCodec(level=1, checksum=True),
            dimension_names=("item", "y", "x"),
            config={"write_empty_chunks": True},
        )[:] = maps
    with ThreadPoolExecutor(len(buffers)) as thread_pool:
        list(
            thread_pool.map(
                lambda key: (location / key).write_bytes(buffers[key].to_bytes()), buffers
            )
        )


def read_maps(location: Location, rows: Sequence[int] | np.ndarray | None = None) -> np.ndarray:
    """Read the given rows, or all, of the Zarr array at `location`."""
    try:
        array = zarr.open_array(_LocationStore(location), mode="r", zarr_format=3)
        if rows is None:
            return np.asarray(array[:])
        first_row, last_row = np.min(rows), np.max(rows)
        return np.asarray(array[first_row : last_row + 1])[np.asarray(rows) - first_row]
    except NotFoundError as error:
        raise make_corruption_error(location, is_missing=True) from error
    except (StorageError, MemoryError):
        raise
    except Exception as error:  # Each codec has its own exception class.
        raise make_corruption_error(location, is_missing=False) from error


class _LocationStore(MemoryStore):
    """A read-only store that raises for a missing shard, where Zarr's would return zeros."""

    def __init__(self, location: Location) -> None:
        super().__init__(read_only=True)
        self.location = location

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        return await asyncio.to_thread(
            self.get_sync, key, prototype=prototype, byte_range=byte_range
        )

    def get_sync(self, key: str, *, prototype: Any = None, byte_range: Any = None) -> Any:
        bounds: tuple[int, ...] = ()
        match byte_range:
            case RangeByteRequest(start, end):
                bounds = start, end
            case OffsetByteRequest(offset):
                bounds = (offset,)
            case SuffixByteRequest(suffix_length):
                bounds = (-suffix_length,)
        buffer_class = (prototype or default_buffer_prototype()).buffer
        return buffer_class.from_bytes((self.location / key).read_bytes(*bounds))
