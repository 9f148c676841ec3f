"""Export and import."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import foveal
from foveal import FovealError
from foveal.errors import InvalidInputError, SafetyCheckError
from foveal.maintenance import exchange
from tests.support.collections import make_class_files, make_jpeg, write_files
from tests.support.reference import assert_same_contents
from tests.support.vectors import make_clustered_vectors, make_vector_index


@pytest.fixture(scope="module")
def trained_index(tmp_path_factory):
    """An index with a vocabulary, two models and a stored weight. Tests must not change it."""
    directory = tmp_path_factory.mktemp("trained")
    foveal.index(write_files(directory / "photos", make_class_files(8)), directory / "index")
    index = foveal.open(directory / "index")
    index.train("colors")
    labels = {"id": index.table()["id"][:16], "label": ["first"] * 8 + ["second"] * 8}
    index.train("labeled", pa.table(labels), kernel="rbf", blocks=["fg_h"], seed=3)
    index.set_weights({"fg_h": 7.5})
    return index


def test_imported_index_searches_and_updates_like_the_exported_index(photos, index_root, tmp_path):
    export_file, copy_root = tmp_path / "items.parquet", tmp_path / "copy"
    foveal.index(photos, index_root)
    original = foveal.open(index_root)
    assert original.export(export_file) == 24
    column_type = pq.read_schema(export_file).field("fg_h").type
    assert (column_type.list_size, column_type.value_type) == (40, pa.float32())
    foveal.import_table(export_file, copy_root)
    copy = foveal.open(copy_root)
    assert_same_contents(copy, original)
    assert copy.search(make_jpeg(5)).equals(original.search(make_jpeg(5)))
    with pytest.raises(FovealError, match="no maps"):
        copy.maps().compute(scheduler="sync")
    report = foveal.index(write_files(photos, {"new.jpg": make_jpeg(5)}), copy_root)
    assert (report.added, report.unchanged) == (1, 24)
    assert not foveal.open(copy_root).verify().damaged
    assert foveal.open(copy_root).compact().files_after == 1


@pytest.mark.parametrize("embeds_arrays", [True, False], ids=["embedded", "too large"])
@pytest.mark.parametrize("storage", ["disk", "S3"])
def test_import_keeps_models_weights_and_vocabulary(
    request, trained_index, tmp_path, monkeypatch, storage, embeds_arrays
):
    directory = tmp_path if storage == "disk" else request.getfixturevalue("minio_bucket").url
    if not embeds_arrays:
        monkeypatch.setattr(exchange, "_MAX_EMBEDDED_BYTES", 0)
    trained_index.export(f"{directory}/items.parquet")
    assert foveal.import_table(f"{directory}/items.parquet", f"{directory}/copy") == 24
    copy = foveal.open(f"{directory}/copy")
    assert copy.info()["models"] == trained_index.info()["models"]
    assert copy.recipe.get_block("fg_h").weight == 7.5
    assert not copy.verify().damaged
    # The features of an external query depend on the vocabulary, and its distances on the weights.
    assert copy.search(make_jpeg(5)).equals(trained_index.search(make_jpeg(5)))
    for model in ("colors", "labeled"):
        scores, expected = copy.score(model), trained_index.score(model)
        assert scores.select(["id", "concept"]).equals(expected.select(["id", "concept"]))
        np.testing.assert_allclose(scores["score"], expected["score"], atol=1e-5)


def test_import_keeps_stored_weights_if_the_same_recipe_is_named(trained_index, tmp_path):
    trained_index.export(tmp_path / "items.parquet")
    foveal.import_table(tmp_path / "items.parquet", tmp_path / "copy", recipe="standard")
    assert foveal.open(tmp_path / "copy").recipe == trained_index.recipe


@pytest.mark.parametrize("key", [b"foveal", b"foveal.vocabulary"])
def test_import_rejects_invalid_metadata(trained_index, tmp_path, key):
    export_file = tmp_path / "items.parquet"
    trained_index.export(export_file)
    table = pq.read_table(export_file)
    pq.write_table(table.replace_schema_metadata(table.schema.metadata | {key: b"x"}), export_file)
    with pytest.raises(InvalidInputError, match="has invalid Foveal metadata"):
        foveal.import_table(export_file, tmp_path / "copy")


def test_import_refuses_an_existing_index(index, index_root, tmp_path):
    index.export(tmp_path / "items.parquet")
    with pytest.raises(SafetyCheckError, match="is an index already"):
        foveal.import_table(tmp_path / "items.parquet", index_root)


@pytest.mark.parametrize(
    ("corrupt_table", "message"),
    [
        (lambda ids, blocks: ids.__setitem__(1, ids[0]), "twice"),
        (lambda ids, blocks: blocks.pop("s"), "no column 's'"),
        (lambda ids, blocks: blocks.update(s=blocks["h"]), "does not have 6 values"),
        (lambda ids, blocks: blocks["m"].put(4, np.nan), "NaN"),
        (lambda ids, blocks: blocks["h"].put(4, -1), "as chi2 needs"),
    ],
)
def test_import_rejects_a_table_with_invalid_ids_or_vectors(tmp_path, corrupt_table, message):
    ids, blocks = make_clustered_vectors(5)
    corrupt_table(ids, blocks)
    with pytest.raises(InvalidInputError, match=message):
        make_vector_index(tmp_path, ids, blocks)
