"""Tests of how a directory is recognized as an index."""

import os

import pytest

import foveal
from foveal.errors import InvalidInputError, SafetyCheckError
from tests.support.collections import make_jpeg, write_files


@pytest.mark.parametrize("content", [b'{"theme": "dark"}', b'{"foveal_index": "photos"}', b""])
def test_directory_with_an_unrelated_marker_file_is_not_an_index(
    index, photos, tmp_path, minimal_recipe, content
):
    files = {"foveal.json": content, "models/net.pt": b"weights"}
    directory = write_files(tmp_path / "project", files)
    with pytest.raises(SafetyCheckError, match="is not an index"):
        foveal.index(photos, directory, recipe=minimal_recipe)
    index.export(tmp_path / "items.parquet")
    with pytest.raises(SafetyCheckError, match="is not an index"):
        foveal.import_table(tmp_path / "items.parquet", directory)
    with pytest.raises(InvalidInputError, match="is not a Foveal index"):
        foveal.open(directory)
    paths = filter(os.path.isfile, directory.rglob("*"))
    assert {str(path.relative_to(directory)): path.read_bytes() for path in paths} == files


def test_directory_with_unrelated_manifests_is_not_an_index(photos, index_root, minimal_recipe):
    write_files(index_root, {"manifests/000000000001.json": b'{"name": "release"}'})
    with pytest.raises(SafetyCheckError, match="is not an index"):
        foveal.index(photos, index_root, recipe=minimal_recipe)


@pytest.mark.parametrize("marker_state", ["missing", "unrelated"])
def test_valid_manifest_identifies_an_index_without_its_marker(
    index, photos, index_root, marker_state
):
    (index_root / "foveal.json").unlink()
    if marker_state == "unrelated":
        (index_root / "foveal.json").write_text("{}")
    assert foveal.index(write_files(photos, {"new.jpg": make_jpeg(1)}), index_root).added == 1


def test_index_works_beside_an_unreadable_directory(
    photos, index_root, minimal_recipe, monkeypatch
):
    # In the root directory of a volume, only the superuser can list lost+found.
    (index_root / "lost+found").mkdir(parents=True)
    scan_directory = os.scandir

    def scan_without_permission(path):
        if str(path).endswith("lost+found"):
            raise PermissionError(13, "Permission denied", path)
        return scan_directory(path)

    monkeypatch.setattr(os, "scandir", scan_without_permission)
    assert foveal.index(photos, index_root, recipe=minimal_recipe).added == 24
    assert foveal.open(index_root).gc(keep_days=0, grace_hours=0).marked == 0
