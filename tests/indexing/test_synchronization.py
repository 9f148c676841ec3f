import os
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import foveal
from foveal import InvalidInputError, SafetyCheckError, TransientError
from tests.indexing.reports import get_file_counts, read_ids
from tests.support.collections import make_class_files, make_jpeg, write_files
from tests.support.reference import assert_same_contents


def test_index_extracts_only_changed_files(index, photos, index_root, tmp_path, minimal_recipe):
    (photos / "red/000.jpg").unlink()
    write_files(
        photos,
        {"red/001.jpg": make_jpeg(77), "new/a.jpg": make_jpeg(78), "new/b.jpg": make_jpeg(79)},
    )
    # This file becomes undecodable but keeps its fingerprint, so it would fail if it were read.
    unchanged_file = photos / "blue/000.jpg"
    content, status = unchanged_file.read_bytes(), unchanged_file.stat()
    unchanged_file.write_bytes(bytes(len(content)))
    os.utime(unchanged_file, ns=(status.st_atime_ns, status.st_mtime_ns))
    report = foveal.index(photos, index_root)
    assert get_file_counts(report) == {"added": 2, "changed": 1, "removed": 1, "unchanged": 22}
    unchanged_file.write_bytes(content)
    foveal.index(photos, tmp_path / "fresh", recipe=minimal_recipe)
    assert_same_contents(foveal.open(index_root), foveal.open(tmp_path / "fresh"))
    # The index that was opened earlier still reads the earlier snapshot.
    assert "red/000.jpg" in index.neighbors()["query_id"].to_pylist()


def test_index_without_changes_writes_nothing_and_needs_no_cluster(index, photos, index_root):
    write_files(photos, {"bad.jpg": b"", "notes.pdf": b"%PDF-1.4", "a.xmp": b"<x/>"})
    foveal.index(photos, index_root)
    modification_times = {path: path.stat().st_mtime_ns for path in index_root.rglob("*")}
    report = foveal.index(photos, index_root, scheduler="tcp://127.0.0.1:9")
    assert get_file_counts(report) == {"unchanged": 24, "failed": 1, "skipped": 2}
    assert report.snapshot == 2
    assert {path: path.stat().st_mtime_ns for path in index_root.rglob("*")} == modification_times


def test_dry_run_reports_the_plan_and_changes_nothing(index, photos, index_root, tmp_path):
    (photos / "red/000.jpg").rename(photos / "moved.jpg")
    report = foveal.index(photos, index_root, dry_run=True)
    assert report.examples["added"] == ["moved.jpg"]
    assert report.examples["removed"] == ["red/000.jpg"]
    assert report.refusal is None
    assert foveal.open(index_root).snapshot == 1
    assert foveal.index(photos, tmp_path / "new", dry_run=True).added == 24
    assert not (tmp_path / "new").exists()


def test_dry_run_reports_the_refusal_of_the_real_run(index, photos, index_root):
    report = foveal.index(photos, index_root, include="*.png", dry_run=True)
    with pytest.raises(SafetyCheckError) as refusal:
        foveal.index(photos, index_root, include="*.png")
    assert (report.removed, report.refusal) == (24, str(refusal.value))
    assert not foveal.index(
        photos, index_root, include="*.png", dry_run=True, allow_removals=True
    ).refusal


@pytest.mark.parametrize("change", ["deleted", "emptied"])
def test_index_refuses_large_removal_without_allow_removals(
    tmp_path, index_root, minimal_recipe, change
):
    photos = write_files(
        tmp_path / "many", {f"{number}.jpg": make_jpeg(0) for number in range(120)}
    )
    foveal.index(photos, index_root, recipe=minimal_recipe)
    for path in list(photos.iterdir())[:101]:
        if change == "deleted":
            path.unlink()
        else:
            path.write_bytes(b"")
    with pytest.raises(SafetyCheckError, match=r"remove 101 of .*allow_removals=True"):
        foveal.index(photos, index_root)
    assert len(foveal.open(index_root)) == 120
    assert foveal.index(photos, index_root, allow_removals=True).items == 19


def test_index_can_be_emptied_and_filled_again(index, photos, index_root):
    shutil.rmtree(photos)
    with pytest.raises(InvalidInputError, match="does not exist"):
        foveal.index(photos, index_root, allow_removals=True)
    photos.mkdir()
    with pytest.raises(SafetyCheckError, match="remove 24 of"):
        foveal.index(photos, index_root)
    assert foveal.index(photos, index_root, allow_removals=True).items == 0
    assert len(foveal.open(index_root).neighbors()) == 0
    assert foveal.index(write_files(photos, make_class_files(1)), index_root).items == 3


def test_index_accepts_file_list_as_source(photos, index_root, tmp_path, minimal_recipe):
    file_list = tmp_path / "files.csv"
    file_list.write_text(f"id,path\na,photos/red/000.jpg\nb,{photos}/blue/000.jpg\nc,missing.jpg\n")
    report = foveal.index(file_list, index_root, recipe=minimal_recipe)
    assert get_file_counts(report) == {"added": 2, "failed": 1}
    file_list.write_text(f"id,path\na,photos/red/001.jpg\nb,{photos}/blue/000.jpg\n")
    assert get_file_counts(foveal.index(file_list, index_root)) == {"changed": 1, "unchanged": 1}
    assert foveal.open(index_root).search(id="b")["uri"].to_pylist() == [
        str(photos / "red/001.jpg")
    ]


def test_index_skips_link_cycles_and_the_index_directory(photos, minimal_recipe):
    (photos / "red/up").symlink_to(photos)
    (photos / "also blue").symlink_to("blue")
    foveal.index(photos, photos / "index", recipe=minimal_recipe)
    assert get_file_counts(foveal.index(f"{photos}/", photos / "index")) == {"unchanged": 32}


def test_index_keeps_items_of_unreadable_directory(index, photos, index_root, monkeypatch):
    scandir, expected_ids = os.scandir, read_ids(index_root)

    def deny_red_directory(path):  # File permissions would not stop a test that runs as root.
        if path == str(photos / "red"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", deny_red_directory)
    report = foveal.index(photos, index_root)
    assert (report.items, report.removed, report.retryable) == (24, 0, 1)
    with pytest.raises(TransientError, match="8 items cannot be read now"):
        foveal.index(photos, index_root, rebuild=True)
    monkeypatch.undo()
    assert get_file_counts(foveal.index(photos, index_root)) == {"unchanged": 24}
    assert read_ids(index_root) == expected_ids


NAME_PARTS = [*" é🙂字[]*?#%+,\"'\n\\=:", "e\u0301", "\udce9", "\\xe9", "%41", "::"]
unusual_names = st.lists(st.sampled_from(NAME_PARTS), min_size=1, max_size=6).map("".join)


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(unusual_names, st.sets(unusual_names, min_size=2, max_size=8))
def test_index_accepts_any_file_and_directory_name(
    tmp_path_factory, minimal_recipe, directory_name, stems
):
    directory = tmp_path_factory.mktemp("names") / directory_name
    files = {f"{stem}/{stem}.jpg": make_jpeg(seed) for seed, stem in enumerate(stems)}
    photos, index_root = write_files(directory / "photos", files), directory / "index"
    assert get_file_counts(foveal.index(photos, index_root, recipe=minimal_recipe)) == {
        "added": len(stems)
    }
    assert get_file_counts(foveal.index(photos, index_root)) == {"unchanged": len(stems)}
    index = foveal.open(index_root)
    assert len({index.search(path, k=1)["id"][0] for path in photos.glob("*/*")}) == len(stems)
    assert index.maps().compute(scheduler="sync").shape == (len(stems), 128, 128)
    assert index.neighbors(1, out=directory / "out.csv") == len(stems)
