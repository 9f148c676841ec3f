"""The speed of the search server and of the report on a large index.

The index holds synthetic histograms in the 702 bins of `sfmf` and a model of 20 concepts. Its
items are hard links to real images. The report is also timed with the `standard` recipe, which
supports duplicate detection.
"""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import foveal
from foveal.descriptors.signature import compute_signature
from foveal.storage.rows import convert_to_column
from tests.benchmarks import measurement_tools
from tests.benchmarks.workloads import remove_directory
from tests.web.servers import ServerProcess

CLIENT_COUNT = 8
CONCEPT_COUNT = 20
MAX_LABEL_COUNT = 2000


class _SearchTiming(NamedTuple):
    seconds: float
    #: The number of the snapshot that was searched, or None if the request failed.
    snapshot: int | None


def run_benchmark(data_directory, scratch_directory, item_count=100_000, load_seconds=60):
    """Yield the measurements for `item_count` items, with `load_seconds` of concurrent load."""
    image_paths = sorted(data_directory.glob("corel50/*/*.jpg"))
    for recipe in "standard", "sfmf":
        source = remove_directory(scratch_directory / f"{recipe}-photos")
        index_root = remove_directory(scratch_directory / f"{recipe}-index")
        ids = _build_index(image_paths, source, index_root, recipe, item_count)
        cost = measurement_tools.measure_foveal(
            "report", index_root, "--out", scratch_directory / "report.html"
        )
        megabytes = (scratch_directory / "report.html").stat().st_size / 1e6
        yield _make_row(
            f"report of {item_count:,} items, {recipe}", "s", cost.wall_seconds, limit=15
        )
        yield _make_row(f"report size, {recipe}", "MB", megabytes, limit=20)

    with ServerProcess(index_root) as server, ThreadPoolExecutor(CLIENT_COUNT) as executor:
        timings = _search_until(time.monotonic() + load_seconds / 6, server, ids, seed=CLIENT_COUNT)
        latency_ms = _compute_p95_milliseconds(timings)
        yield _make_row("search by id, one client, 95th percentile", "ms", latency_ms, limit=100)

        deadline = time.monotonic() + load_seconds
        futures = [
            executor.submit(_search_until, deadline, server, ids, seed)
            for seed in range(CLIENT_COUNT)
        ]
        for number, path in enumerate(image_paths[:20]):
            (source / f"new-{number}.jpg").write_bytes(path.read_bytes())
        measurement_tools.measure_foveal("index", source, "--to", index_root)
        timings = [timing for future in futures for timing in future.result()]
    snapshots = [timing.snapshot for timing in timings]
    workload = f"{CLIENT_COUNT} clients for {load_seconds:g} s, during a re-index"
    yield _make_row(f"{workload}: errors", "", snapshots.count(None), limit=0)
    yield _make_row(f"{workload}: snapshots seen", "", len(set(snapshots) - {None}))
    yield _make_row(f"{workload}: searches", "per s", len(timings) / load_seconds)
    yield _make_row(f"{workload}: 95th percentile", "ms", _compute_p95_milliseconds(timings))


def _make_row(workload, unit, value, limit=None):
    return {"work": workload, "measured": round(value, 1), "unit": unit, "limit": limit}


def _compute_p95_milliseconds(timings):
    return float(1000 * np.percentile([timing.seconds for timing in timings], 95))


def _search_until(deadline, server, ids, seed):
    """Search for random `ids` on one keep-alive connection, and return the timings."""
    rng, timings = np.random.default_rng(seed), []
    with closing(server.open_connection()) as connection:
        while time.monotonic() < deadline:
            start_time = time.monotonic()
            query = urlencode({"id": ids[rng.integers(len(ids))]})
            connection.request("GET", f"/api/search?{query}", headers=server.authorization_header)
            snapshot = json.load(connection.getresponse()).get("snapshot")
            timings.append(_SearchTiming(time.monotonic() - start_time, snapshot))
    return timings


def _build_index(image_paths, source, index_root, recipe, item_count):
    """Index about 100 images, and import `item_count` random perturbations of their rows.

    Each imported row gets a matching file in `source`. Return the ids.
    """
    template_root = remove_directory(source.with_name(f"{recipe}-template"))
    export_path = source.with_suffix(".parquet")
    source.mkdir()
    for number, path in enumerate(image_paths[:: len(image_paths) // 100]):
        (source / f"{number}.jpg").write_bytes(path.read_bytes())
    foveal.index(source, template_root, recipe=recipe)
    foveal.open(template_root).export(export_path)
    table, rng = pq.read_table(export_path), np.random.default_rng(0)
    table = table.take(np.arange(item_count) % len(table))
    ids = _link_files(source, table["file"].to_pylist())

    columns = {"id": pa.array(ids), "file": pa.array(ids)}
    for block in foveal.open(template_root).recipe.blocks:
        if block.name == "signature":
            values = _make_signatures(image_paths, item_count, rng)
        else:
            values = table[block.name].combine_chunks().flatten().to_numpy().reshape(item_count, -1)
            values = values * (0.5 + rng.random(values.shape, np.float32))
        columns[block.name] = convert_to_column(values)
    for name, column in columns.items():
        table = table.set_column(table.schema.get_field_index(name), name, column)
    # Pin the vocabulary. Otherwise the re-index would refit it and extract all features again.
    export_metadata = json.loads(table.schema.metadata[b"foveal"])
    export_metadata["vocabulary"]["borrowed"] = True
    schema_metadata = table.schema.metadata | {b"foveal": json.dumps(export_metadata)}
    pq.write_table(table.replace_schema_metadata(schema_metadata), export_path)
    foveal.import_table(export_path, index_root)

    labeled_ids = ids[:MAX_LABEL_COUNT]
    labels = [item_id.partition("/")[0] for item_id in labeled_ids]
    foveal.open(index_root).train("concepts", pa.table({"id": labeled_ids, "label": labels}))
    return ids


def _link_files(source, file_names):
    """Replace each of `file_names` by a hard link in a concept's directory. Return the links."""
    link_names = [
        f"{int(Path(name).stem) % CONCEPT_COUNT}/{number}.jpg"
        for number, name in enumerate(file_names)
    ]
    for concept in range(CONCEPT_COUNT):
        (source / str(concept)).mkdir()
    for file_name, link_name in zip(file_names, link_names, strict=True):
        os.link(source / file_name, source / link_name)
    for file_name in set(file_names):
        (source / file_name).unlink()
    return link_names


def _make_signatures(image_paths, item_count, rng):
    """Return signatures of 2 × 2 mosaics. Every 50th is a blurred duplicate of its predecessor."""
    images = [cv2.resize(cv2.imread(str(path)), (48, 32)) for path in image_paths]
    signatures = []
    for number, layout in enumerate(rng.integers(len(images), size=(item_count, 2, 2))):
        if number % 50 != 1:
            mosaic = np.vstack([np.hstack([images[i] for i in row]) for row in layout])
        else:
            mosaic = cv2.GaussianBlur(mosaic, (3, 3), 0.5)
        signatures.append(compute_signature(mosaic))
    return np.array(signatures, np.float32)
