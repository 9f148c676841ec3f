import cv2
import numpy as np
import pyarrow as pa
from PIL import ExifTags, Image

import foveal
from foveal.media.video import read_shots
from foveal.reports.overlays import draw_overlay
from foveal.reports.overview import group_duplicates
from tests.reports.mixed_index import SECOND_SHOT_ID, decode_image


def render_thumbnail(index, item_id, layer=None):
    [item] = index.gallery.find_items([item_id])
    return index.gallery.render_thumbnail(item, 200, layer)


def assert_is_placeholder(thumbnail, expected_text):
    assert thumbnail.media_type == "image/svg+xml"
    assert f">{expected_text}</text>" in thumbnail.data.decode()


def test_thumbnail_of_shot_shows_indexed_keyframe(mixed_index):
    [item] = mixed_index.gallery.find_items([SECOND_SHOT_ID])
    with open(item["uri"], "rb") as file:
        keyframe = list(read_shots(file, 200))[1].rgb
    thumbnail = decode_image(render_thumbnail(mixed_index, SECOND_SHOT_ID).data).astype(np.uint8)
    expected, actual = (
        cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY).astype(np.float32) for rgb in (keyframe, thumbnail)
    )
    (horizontal_shift, _), _ = cv2.phaseCorrelate(expected, actual)
    assert np.abs(expected - actual).mean() < 3
    assert abs(horizontal_shift) < 0.1  # The camera pans by 0.3 pixels per frame.


def test_thumbnail_is_downscaled_rotated_and_updated_with_its_file(index, photos, index_root):
    assert decode_image(render_thumbnail(index, "red/000.jpg").data).shape == (64, 80, 3)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (1600, 800)).save(photos / "red/000.jpg", exif=exif)
    foveal.index(photos, index_root)
    thumbnail = render_thumbnail(foveal.open(index_root), "red/000.jpg")
    assert decode_image(thumbnail.data).shape == (200, 100, 3)


def test_placeholder_for_missing_source_file_is_not_cached(index, photos):
    (photos / "red").rename(photos / "renamed")
    assert_is_placeholder(render_thumbnail(index, "red/001.jpg"), "Original not available")
    (photos / "renamed").rename(photos / "red")
    assert render_thumbnail(index, "red/001.jpg").media_type == "image/jpeg"


def test_mask_overlay_matches_stored_mask(index):
    position = index.table()["id"].to_pylist().index("red/003.jpg")
    foreground_mask = cv2.resize(index.maps("mask")[position].compute(), (80, 64)) > 127
    thumbnail = decode_image(render_thumbnail(index, "red/003.jpg").data)
    overlay = decode_image(render_thumbnail(index, "red/003.jpg", "mask").data)
    unchanged_mask = np.abs(thumbnail - overlay).mean(axis=2) < 40
    assert (unchanged_mask == foreground_mask).mean() > 0.93


def test_imported_index_has_thumbnails_but_no_maps(index, tmp_path):
    index.export(tmp_path / "rows.parquet")
    foveal.import_table(tmp_path / "rows.parquet", tmp_path / "imported")
    imported = foveal.open(tmp_path / "imported")
    assert render_thumbnail(imported, "red/000.jpg").media_type == "image/jpeg"
    assert_is_placeholder(render_thumbnail(imported, "red/000.jpg", "saliency"), "No map stored")
    assert "No maps are stored" in imported.report().html


def test_draw_overlay_resizes_map_and_darkens_low_values():
    rgb, map_values = np.full((20, 60, 3), 120, np.uint8), np.zeros((128, 128), np.uint8)
    map_values[:, 64:] = 255
    heat_map, masked = (
        draw_overlay(rgb, "saliency", map_values),
        draw_overlay(rgb, "mask", map_values),
    )
    assert heat_map[10, 45].mean() > 120 > heat_map[10, 15].mean()
    assert (masked[10, 45].tolist(), masked[10, 15].tolist()) == ([120] * 3, [30] * 3)


def test_group_duplicates_sorts_groups_by_size_and_lists_kept_item_first():
    table = pa.table({"group": [5, 2, 5, 2, 5], "id": list("abcde"), "keep": [0, 1, 0, 0, 1]})
    groups = group_duplicates(table).to_pylist()
    assert [[row["id"] for row in group] for group in groups] == [["e", "a", "c"], ["b", "d"]]
    assert len(group_duplicates(table.slice(0, 0))) == 0
