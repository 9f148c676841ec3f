"""Saliency maps and masks, stored as Zarr groups of two (n, 128, 128) uint8 arrays."""

import uuid
from collections.abc import Iterable

import numpy as np

from foveal import storage
from foveal.io.location import Location

MAP_SIDE = 128
LAYERS = ("saliency", "mask")
MAPS_PER_GROUP = 1024
# Each layer is one shard, so a group always consists of these objects.
_GROUP_KEYS = ("zarr.json", *(f"{n}/{key}" for n in LAYERS for key in ("zarr.json", "c/0/0/0")))


class MapWriter:
    """Buffers maps and writes each full group, so that memory stays bounded.

    The groups are named `maps/{prefix}-{number}.zarr`. Call `flush` after the last map.
    """

    def __init__(self, root: Location, prefix: str | None = None) -> None:
        self._root, self._prefix = root, prefix or uuid.uuid4().hex
        self._buffer = np.empty((len(LAYERS), MAPS_PER_GROUP, MAP_SIDE, MAP_SIDE), np.uint8)
        self._buffered_count = self._group_number = 0

    def add_maps(self, saliency: np.ndarray, mask: np.ndarray) -> tuple[str, int]:
        """Buffer one item's maps. Return their address: the group's name and the row in it."""
        if self._buffered_count == MAPS_PER_GROUP:
            self.flush()
        row = self._buffered_count
        self._buffer[0, row], self._buffer[1, row] = saliency, mask
        self._buffered_count += 1
        return self._group_name, row

    def flush(self) -> None:
        if self._buffered_count:
            layers = dict(zip(LAYERS, self._buffer[:, : self._buffered_count], strict=True))
            storage.zarr_groups.write_group(self._root / self._group_name, layers)
            self._buffered_count = 0
            self._group_number += 1

    @property
    def _group_name(self) -> str:
        return f"maps/{self._prefix}-{self._group_number}.zarr"


def list_group_objects(group: str) -> list[str]:
    return [f"{group}/{key}" for key in _GROUP_KEYS]


def find_groups(object_names: Iterable[str]) -> set[str]:
    """Return the groups to which any of `object_names` belong."""
    return {name.partition(".zarr/")[0] + ".zarr" for name in object_names if ".zarr/" in name}


def find_complete_groups(object_names: Iterable[str]) -> set[str]:
    """Return the groups whose objects are all among `object_names`."""
    names = set(object_names)
    return {group for group in find_groups(names) if names.issuperset(list_group_objects(group))}
