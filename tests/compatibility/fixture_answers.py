"""The queries whose results ("answers") a format fixture stores, and the fixture's constants."""

import hashlib
import os
from pathlib import Path

import foveal

#: The directory in which every fixture is generated. Stored locations start with it.
ORIGINAL_DIRECTORY = Path("/collection")
#: The modification time of every input file at generation. Git does not store these times.
MODIFICATION_TIME_NS = 1_500_000_000_123_456_789

_ITEM_COLUMNS = [
    *("id", "uri", "file", "size", "stamp", "kind", "width", "height"),
    *("name", "first_frame", "last_frame", "keyframe", "start", "end"),
]


def reset_modification_times(directory):
    """Set the modification time of every file below `directory` to `MODIFICATION_TIME_NS`."""
    for path in directory.rglob("*"):
        os.utime(path, ns=(MODIFICATION_TIME_NS, MODIFICATION_TIME_NS))


def hash_maps(index, layer):
    """Return a hash of each item's `layer` map, by item id."""
    ids = index.table(["id"])["id"].to_pylist()
    maps = index.maps(layer).compute(scheduler="sync")
    return {
        item_id: hashlib.sha256(item_map.tobytes()).hexdigest()[:16]
        for item_id, item_map in zip(ids, maps, strict=True)
    }


def compute_answers(index_directory, query_file):
    """Return the results of the read-only queries on `index_directory`, as JSON data."""
    index = foveal.open(index_directory)
    info = index.info()
    items = index.table(_ITEM_COLUMNS).to_pylist()
    history = index.history()
    answers = {
        "info": info,
        "items": items,
        "history": history,
        "ids_by_snapshot": [
            foveal.open(index_directory, entry["snapshot"]).table(["id"])["id"].to_pylist()
            for entry in history
        ],
        "search_by_id": index.search(id=items[0]["id"], k=3, explain=True).to_pylist(),
        "search_by_file": index.search(query_file, k=3).to_pylist(),
        "neighbors": index.neighbors(3).to_pylist(),
        "scores": {model: index.score(model).to_pylist() for model in info["models"]},
        "maps": {layer: hash_maps(index, layer) for layer in ("saliency", "mask")},
        "corrupt_objects": list(index.verify().damaged),
    }
    if any(block["name"] == "signature" for block in info["blocks"]):
        answers["duplicates"] = index.duplicates().to_pylist()
    return answers
