"""A new kind of source is one class and one entry in `SOURCE_KINDS`."""

import json
import os
from pathlib import Path

import pytest

import foveal
from foveal.sources.registry import SOURCE_KINDS
from tests.sources.index_contents import read_ids
from tests.sources.json_catalog import JsonCatalogSource


@pytest.fixture
def cluster(monkeypatch):
    """A new cluster whose worker can import the module of `JsonCatalogSource`."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    with foveal.computing(workers=1) as cluster:
        yield cluster


def test_registered_source_kind_is_indexed(
    photos, index_root, minimal_recipe, cluster, monkeypatch
):
    monkeypatch.setitem(SOURCE_KINDS, "JSON catalog", JsonCatalogSource)
    catalog = photos / "shop.catalog.json"
    catalog.write_text(json.dumps({"a": "red/000.jpg", "b": "blue/000.jpg", "c": "green/000.jpg"}))
    foveal.index(catalog, index_root, recipe=minimal_recipe, exclude="green", client=cluster)
    assert read_ids(index_root) == ["a", "b"]

    catalog.write_text(json.dumps({"a": "red/000.jpg", "c": "green/000.jpg", "d": "red/001.jpg"}))
    report = foveal.index(catalog, index_root, client=cluster)

    assert (report.unchanged, report.added, report.removed) == (1, 1, 1)
    [match] = foveal.open(index_root).search(id="a", k=1).to_pylist()
    assert (match["id"], match["uri"]) == ("d", str(photos / "red/001.jpg"))


@pytest.mark.parametrize(
    ("name", "message"), [("red/000.jpg", "is a single file"), ("missing", "does not exist")]
)
def test_index_rejects_location_that_no_source_kind_recognizes(photos, index_root, name, message):
    with pytest.raises(foveal.InvalidInputError, match=message):
        foveal.index(photos / name, index_root)
