"""Automatic retraining of stored models after their labeled files have moved or disappeared."""

import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest

import foveal
from foveal.concepts.models import load_model
from foveal.storage import parquet
from foveal.storage.transaction import Transaction
from tests.media.clips import make_ellipse_image, make_slideshow_video
from tests.support.collections import CLASS_COLORS, MINIMAL_RECIPE, make_jpeg, write_files

ALL_POSITIVE_COUNTS = {"blue": 8, "green": 8, "red": 8}


@pytest.fixture
def new_recipe(tmp_path):
    """A recipe whose descriptors differ from those of `minimal_recipe`."""
    file = tmp_path / "new.toml"
    file.write_text(MINIMAL_RECIPE.replace("grid = 2", "grid = 3"))
    return file


@pytest.fixture(params=["current table", "format 1 table"])
def trained_index(request, index, index_root):
    """An index with the model "m", whose concepts are the three directories."""
    index.train("m")
    if request.param == "format 1 table":
        convert_labels_to_format_1(index_root)
    return foveal.open(index_root)


def get_model(index_root):
    return foveal.open(index_root).stored_snapshot.manifest.models["m"]


def convert_labels_to_format_1(index_root):
    """Commit a copy of the label table that has only the columns `id` and `targets`."""
    snapshot, model = foveal.open(index_root).stored_snapshot, get_model(index_root)
    table = parquet.read_table(snapshot.root, model.labels, ["id", "targets"])
    table = table.replace_schema_metadata({"concepts": table.schema.metadata[b"concepts"]})
    models = {"m": model.replace(labels=parquet.write_table(snapshot.root, "models", table))}
    Transaction(snapshot, "train", lambda manifest: manifest.replace(models=models)).commit()


def read_stored_labels(index_root):
    return pq.read_table(
        index_root / get_model(index_root).labels.name, columns=["id", "targets"]
    ).to_pylist()


def read_positive_counts(index_root):
    model = load_model(foveal.open(index_root).stored_snapshot.root, get_model(index_root).arrays)
    concepts = model.summarize_training()["concepts"]
    return {concept: report["positives"] for concept, report in concepts.items()}


def rebuild_index(source, index_root, recipe):
    foveal.index(source, index_root, recipe=recipe, rebuild=True, allow_removals=True)


def rename_files(directory):
    """Change the file names and keep the fingerprints."""
    for file in list(directory.iterdir()):
        file.rename(directory / f"renamed-{file.name}")


def copy_and_delete_files(directory):
    """Change the paths and the modification times, and keep the file names and sizes."""
    shutil.copytree(directory, directory.with_name("copied"), copy_function=shutil.copyfile)
    shutil.rmtree(directory)


@pytest.mark.parametrize("move_files", [rename_files, copy_and_delete_files])
@pytest.mark.parametrize("is_indexed_before_rebuild", [False, True])
def test_retraining_follows_moved_files(
    trained_index,
    photos,
    index_root,
    new_recipe,
    minimal_recipe,
    move_files,
    is_indexed_before_rebuild,
):
    expected_labels = read_stored_labels(index_root)
    move_files(photos / "red")
    if is_indexed_before_rebuild:
        foveal.index(photos, index_root, allow_removals=True)
    for recipe in (new_recipe, minimal_recipe):
        rebuild_index(photos, index_root, recipe)
        assert read_positive_counts(index_root) == ALL_POSITIVE_COUNTS
        assert read_stored_labels(index_root) == expected_labels
    top_rows = foveal.open(index_root).score("m", top=8).to_pylist()
    top_ids = [row["id"] for row in top_rows if row["concept"] == "red"]
    assert not any(item_id.startswith(("blue/", "green/")) for item_id in top_ids)


def test_retraining_follows_the_shots_of_a_moved_video(
    photos, index_root, minimal_recipe, new_recipe
):
    write_files(
        photos,
        {"clips/a.mp4": make_slideshow_video([make_ellipse_image(0), make_ellipse_image(5)])},
    )
    foveal.index(photos, index_root, recipe=minimal_recipe)
    foveal.open(index_root).train("m")
    rename_files(photos / "clips")
    rebuild_index(photos, index_root, new_recipe)
    assert read_positive_counts(index_root) == ALL_POSITIVE_COUNTS | {"clips": 2}


def test_retraining_keeps_the_labels_of_edited_files(trained_index, photos, index_root, new_recipe):
    write_files(
        photos, {f"red/{i:03d}.jpg": make_jpeg(500 + i, CLASS_COLORS["red"]) for i in range(8)}
    )
    rebuild_index(photos, index_root, new_recipe)
    assert read_positive_counts(index_root) == ALL_POSITIVE_COUNTS


def test_retraining_does_not_follow_an_ambiguous_move(
    trained_index, photos, index_root, new_recipe
):
    for name in ("first", "second"):
        (photos / name).mkdir()
        shutil.copy2(photos / "red/000.jpg", photos / name)
    (photos / "red/000.jpg").unlink()
    rebuild_index(photos, index_root, new_recipe)
    assert read_positive_counts(index_root) == ALL_POSITIVE_COUNTS | {"red": 7}


def test_retraining_keeps_the_label_of_a_missing_file(
    trained_index, photos, index_root, tmp_path, minimal_recipe, new_recipe
):
    expected_labels = read_stored_labels(index_root)
    (photos / "red/000.jpg").rename(tmp_path / "absent.jpg")
    rebuild_index(photos, index_root, new_recipe)
    assert read_positive_counts(index_root) == ALL_POSITIVE_COUNTS | {"red": 7}
    assert read_stored_labels(index_root) == expected_labels
    (tmp_path / "absent.jpg").rename(photos / "red/000.jpg")
    rebuild_index(photos, index_root, minimal_recipe)
    assert read_positive_counts(index_root) == ALL_POSITIVE_COUNTS


@pytest.mark.parametrize("remaining_count", [0, 2])
def test_retraining_is_deferred_until_missing_positives_are_restored(
    trained_index, photos, index_root, tmp_path, new_recipe, remaining_count
):
    expected_labels, expected_arrays = read_stored_labels(index_root), get_model(index_root).arrays
    absent_files = sorted(photos.glob("red/*"))[remaining_count:]
    for file in absent_files:
        file.rename(tmp_path / file.name)
    rebuild_index(photos, index_root, new_recipe)
    assert (read_stored_labels(index_root), get_model(index_root).arrays) == (
        expected_labels,
        expected_arrays,
    )
    stale_index = foveal.open(index_root)
    expected_message = f"{remaining_count} of the 8 positives of concept 'red'"
    with pytest.raises(foveal.SafetyCheckError, match=expected_message):
        stale_index.score("m")
    assert foveal.index(photos, index_root).snapshot == stale_index.snapshot

    for file in absent_files:
        (tmp_path / file.name).rename(file)
    foveal.index(photos, index_root)
    assert read_positive_counts(index_root) == ALL_POSITIVE_COUNTS
    assert len(foveal.open(index_root).score("m")) == 3 * 24


def test_retraining_ignores_equal_ids_in_labels_from_another_index(
    trained_index, index_root, tmp_path, new_recipe
):
    ids = trained_index.table(["id"])["id"].to_pylist()
    files = {item_id: make_jpeg(9000 + i, size=(96, 120)) for i, item_id in enumerate(ids)}
    other_source, other_root = write_files(tmp_path / "other", files), tmp_path / "other-index"
    foveal.index(other_source, other_root, like=index_root)
    rebuild_index(other_source, other_root, new_recipe)
    foveal.index(other_source, other_root)
    with pytest.raises(foveal.SafetyCheckError, match="labels come from another index"):
        foveal.open(other_root).score("m")
    assert read_stored_labels(other_root) == read_stored_labels(index_root)


def test_retraining_uses_labels_from_another_index_of_the_same_files(
    index, photos, index_root, tmp_path, new_recipe
):
    index.train("m")
    foveal.index(photos, tmp_path / "other-index", like=index_root)
    rebuild_index(photos, tmp_path / "other-index", new_recipe)
    assert len(foveal.open(tmp_path / "other-index").score("m")) == 3 * 24


def test_model_with_corrupt_labels_keeps_its_arrays(index, photos, index_root, new_recipe):
    index.train("m")
    expected_scores = index.score("m")["score"]
    (index_root / get_model(index_root).labels.name).unlink()
    foveal.index(photos, index_root)
    repaired_index = foveal.open(index_root)
    np.testing.assert_array_equal(repaired_index.score("m")["score"], expected_scores)
    assert not repaired_index.verify().damaged
    with pytest.raises(foveal.InvalidInputError, match="labels were lost"):
        foveal.evaluate.concepts(repaired_index, "m")
    rebuild_index(photos, index_root, new_recipe)
    with pytest.raises(foveal.SafetyCheckError, match="labels were lost"):
        foveal.open(index_root).score("m")


def test_model_with_corrupt_arrays_keeps_its_labels_until_it_can_be_retrained(
    index, photos, index_root, tmp_path
):
    index.train("m")
    (index_root / get_model(index_root).arrays.name).unlink()
    (photos / "red").rename(tmp_path / "red")
    foveal.index(photos, index_root, allow_removals=True)
    assert not foveal.open(index_root).verify().damaged
    with pytest.raises(foveal.SafetyCheckError, match="0 of the 8 positives of concept 'red'"):
        foveal.open(index_root).score("m")
    (tmp_path / "red").rename(photos / "red")
    foveal.index(photos, index_root)
    assert read_positive_counts(index_root) == ALL_POSITIVE_COUNTS


def test_evaluate_concepts_excludes_training_items_that_moved(trained_index, photos, index_root):
    rename_files(photos / "red")
    write_files(photos, {"red/new.jpg": make_jpeg(77, CLASS_COLORS["red"])})
    foveal.index(photos, index_root, allow_removals=True)
    assert foveal.evaluate.concepts(foveal.open(index_root), "m")["training_items_left_out"] == 24
