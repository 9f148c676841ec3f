"""Repair of corrupt objects by the next indexing run."""

import json

import pyarrow.parquet as pq

import foveal
from foveal.storage import row_files
from tests.media.clips import make_ellipse_image, make_slideshow_video
from tests.support.collections import write_files


def test_repair_restores_shots_of_video_that_spans_two_rows_files(
    tmp_path, index_root, minimal_recipe, monkeypatch
):
    monkeypatch.setattr(row_files, "MAX_ROWS_PER_FILE", 2)
    video = make_slideshow_video([make_ellipse_image(seed) for seed in range(3)])
    videos = write_files(tmp_path / "videos", {"a.mp4": video})
    foveal.index(videos, index_root, recipe=minimal_recipe)
    min(index_root.glob("rows/*.parquet")).unlink()
    assert foveal.index(videos, index_root).items == 3


def test_corruption_report_stays_until_the_files_can_be_read(photos, tmp_path, minimal_recipe):
    source, index_root = tmp_path / "source", tmp_path / "index"
    source.mkdir()
    (source / "linked").symlink_to(photos)
    foveal.index(source, index_root, recipe=minimal_recipe)
    [shard] = index_root.glob("maps/*/mask/c/0/0/0")
    shard.write_bytes(bytes(shard.stat().st_size))
    assert foveal.open(index_root).verify().damaged
    unmounted_directory = photos.rename(tmp_path / "unmounted")
    assert foveal.index(source, index_root).retryable == 1
    unmounted_directory.rename(photos)
    assert foveal.index(source, index_root).changed == 24
    assert not foveal.open(index_root).verify().damaged


def test_import_ignores_garbage_marks_in_the_metadata(index, tmp_path):
    export, other_file = tmp_path / "export.parquet", tmp_path / "notes.txt"
    other_file.write_text("notes")
    index.export(export)
    table = pq.read_table(export)
    mark = {"file": {"name": "../notes.txt", "size": 5}, "at": "2020-01-01T00:00:00Z"}
    manifest = json.loads(table.schema.metadata[b"foveal"]) | {"marks": [mark]}
    pq.write_table(table.replace_schema_metadata({"foveal": json.dumps(manifest)}), export)
    foveal.import_table(export, tmp_path / "copy")
    foveal.open(tmp_path / "copy").gc()
    assert other_file.read_text() == "notes"
