"""Indexes of given vectors, with one block for each of the three distance metrics."""

import pyarrow as pa

from foveal.storage.rows import convert_to_column
from tests.support.vectors import import_vectors

BLOCK_SIZES = {"hue": 30, "moments": 9, "layout": 16}
RECIPE = """
blocks = [
    { name = "hue", descriptor = "hue", bins = 30, weight = 2 },
    { name = "moments", descriptor = "cm", grid = 1 },
    { name = "layout", descriptor = "gamma", grid = 4, distance = "cosine" },
]
"""


def make_three_block_index(directory, blocks, ids=None, files=None):
    """Import `blocks`, which has an (items, size) array for each of `BLOCK_SIZES`.

    The default `ids` are `000000.jpg`, `000001.jpg` and so on. `files` lists each item's file.
    """
    columns = {"id": ids or [f"{number:06d}.jpg" for number in range(len(blocks["hue"]))]}
    if files:
        columns["file"] = files
    for name, matrix in blocks.items():
        columns[name] = convert_to_column(matrix.astype("float32"))
    return import_vectors(directory, pa.table(columns), RECIPE)
