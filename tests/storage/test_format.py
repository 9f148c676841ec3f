"""The stored format, read with public libraries only."""

import json

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
import xarray
import zarr

import foveal
from foveal.errors import FormatVersionError


def test_duckdb_and_xarray_read_the_files_that_a_manifest_lists(index, index_root):
    manifest = json.loads((index_root / "manifests" / "000000000001.json").read_text())
    paths = [str(index_root / file["name"]) for file in manifest["rows"]]
    query = "select list_sum(fg_h), maps, map_row from read_parquet(?) where id = 'red/003.jpg'"
    [(histogram_sum, group, map_row)] = duckdb.execute(query, [paths]).fetchall()
    assert histogram_sum == pytest.approx(1)
    maps = xarray.open_zarr(index_root / group, consolidated=False)
    assert dict(maps.sizes) == {"item": 24, "y": 128, "x": 128}
    position = index.table()["id"].to_pylist().index("red/003.jpg")
    for layer in ("saliency", "mask"):
        np.testing.assert_array_equal(maps[layer][map_row], index.maps(layer)[position])
    assert (maps["mask"][map_row, 64, 64], maps["mask"][map_row, 0, 0]) == (255, 0)


def test_every_stored_file_is_json_parquet_or_zarr(photos, index_root):
    (photos / "empty.jpg").write_bytes(b"")
    foveal.index(photos, index_root)
    foveal.open(index_root).train("colors")
    (photos / "red" / "000.jpg").unlink()
    foveal.index(photos, index_root)
    readers_by_suffix = {
        ".json": lambda path: json.loads(path.read_text()),
        ".parquet": pq.read_table,
        "": lambda shard: zarr.open_array(shard.parents[3], mode="r")[:],
    }
    paths = [path for path in index_root.rglob("*") if path.is_file()]
    assert all(len(readers_by_suffix[path.suffix](path)) for path in paths)
    expected = "foveal.json manifests rows maps deletions failures models vocabularies"
    assert {path.relative_to(index_root).parts[0] for path in paths} == set(expected.split())


def test_open_rejects_a_newer_format(index, index_root):
    path = index_root / "manifests" / "000000000001.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(FormatVersionError, match="upgrade Foveal"):
        foveal.open(index_root)


def test_lazy_array_has_the_values_of_the_table(index):
    expected = index.table(["cm"])["cm"].to_pylist()
    np.testing.assert_array_equal(index.array("cm").compute(), expected)
