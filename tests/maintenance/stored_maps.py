"""Reading of an index's maps in an order that does not depend on its history."""

import numpy as np


def read_maps_sorted_by_id(index):
    return index.maps().compute(scheduler="sync")[np.argsort(index.table()["id"].to_pylist())]
