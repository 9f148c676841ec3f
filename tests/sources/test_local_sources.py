"""Local directories and file lists: symbolic links, unmounted volumes and ids."""

import json
import shutil
import subprocess
import sys

import pytest

import foveal
from tests.sources.index_contents import read_failure_reasons, read_ids, write_file_list
from tests.support.collections import make_jpeg, write_files
from tests.support.services import has_mount_namespaces

# This script runs in a private mount namespace. It prints the counts of each indexing run.
MOUNT_SCRIPT = """
import json, shutil, subprocess, sys
import foveal

mount_type, source, index, volume, recipe = sys.argv[1:]
mount_point = f"{source}/disk"

def mount_volume():
    if mount_type == "bind":
        subprocess.run(["mount", "--bind", volume, mount_point], check=True)
    else:
        subprocess.run(["mount", "-t", "tmpfs", "none", mount_point], check=True)
        shutil.copytree(volume, mount_point, dirs_exist_ok=True)

def run_indexing():
    report = foveal.index(source, index, recipe=recipe)
    return {"items": report.items, "retryable": report.retryable}

mount_volume()
counts = [run_indexing()]
subprocess.run(["umount", mount_point], check=True)
counts += [run_indexing(), run_indexing()]
mount_volume()
shutil.rmtree(f"{mount_point}/album")
counts.append(run_indexing())
print(json.dumps(counts))
"""


@pytest.fixture
def source(tmp_path):
    return write_files(tmp_path / "data" / "share", {f"{i}.jpg": make_jpeg(i) for i in range(3)})


@pytest.fixture
def volume(tmp_path):
    """A directory outside the source that simulates a mounted volume."""
    return write_files(tmp_path / "volume", {f"album/{i}.jpg": make_jpeg(10 + i) for i in range(2)})


def simulate_unmount(volume, mount_point_content):
    """Rename `volume`, create `mount_point_content` at its old path, and return its new path."""
    new_path = volume.rename(volume.with_name("unmounted"))
    if mount_point_content != "nothing":
        volume.mkdir()
    if mount_point_content == "hidden file":
        (volume / ".not_mounted").touch()
    return new_path


def assert_rows_survive_unmount(source, index_root, volume, mount_point_content):
    ids = read_ids(index_root)
    unmounted_path = simulate_unmount(volume, mount_point_content)
    for _ in range(2):
        report = foveal.index(source, index_root)
        assert read_ids(index_root) == ids
        assert report.retryable == report.failed > 0
        assert all("mount" in reason for reason in read_failure_reasons(index_root).values())
    shutil.rmtree(volume, ignore_errors=True)
    unmounted_path.rename(volume)
    report = foveal.index(source, index_root)
    assert (report.unchanged, report.failed) == (len(ids), 0)


@pytest.mark.parametrize("mount_point_content", ["nothing", "empty directory", "hidden file"])
@pytest.mark.parametrize("target", [".", "album", "album/0.jpg"])
def test_index_keeps_rows_of_unmounted_link_target(
    source, index_root, volume, minimal_recipe, target, mount_point_content
):
    (source / "link").symlink_to(volume / target)
    assert foveal.index(source, index_root, recipe=minimal_recipe).items > 3
    assert_rows_survive_unmount(source, index_root, volume, mount_point_content)


@pytest.mark.parametrize("mount_point_content", ["nothing", "empty directory"])
def test_index_keeps_rows_of_list_entries_on_unmounted_volume(
    tmp_path, source, index_root, volume, minimal_recipe, mount_point_content
):
    file_list = write_file_list(tmp_path / "list.txt", [*source.glob("*"), *volume.glob("*/*")])
    assert foveal.index(file_list, index_root, recipe=minimal_recipe).items == 5
    assert_rows_survive_unmount(file_list, index_root, volume, mount_point_content)


def test_index_fails_if_file_list_itself_is_unmounted(index_root, volume, minimal_recipe):
    file_list = write_file_list(volume / "list.txt", ["album/0.jpg"])
    foveal.index(file_list, index_root, recipe=minimal_recipe)
    simulate_unmount(volume, "empty directory")
    with pytest.raises(foveal.FovealError, match="does not exist"):
        foveal.index(file_list, index_root, allow_removals=True)
    assert read_ids(index_root) == ["album/0.jpg"]


@pytest.mark.skipif(not has_mount_namespaces(), reason="needs unprivileged mount namespaces")
@pytest.mark.parametrize("mount_type", ["tmpfs", "bind"])
def test_index_keeps_rows_below_unmounted_mount_point(
    source, index_root, volume, minimal_recipe, mount_type
):
    (source / "disk").mkdir()
    script = [
        sys.executable,
        "-c",
        MOUNT_SCRIPT,
        mount_type,
        source,
        index_root,
        volume,
        minimal_recipe,
    ]
    output = subprocess.check_output(["unshare", "--map-root-user", "--mount", *script])
    mounted, unmounted, still_unmounted, mounted_and_empty = json.loads(output)
    assert mounted == {"items": 5, "retryable": 0}
    assert unmounted == still_unmounted == {"items": 5, "retryable": 1}
    assert mounted_and_empty == {"items": 3, "retryable": 0}


@pytest.mark.parametrize("reference", ["directory link", "file link", "list entry"])
def test_index_removes_row_of_deleted_file(
    tmp_path, source, index_root, volume, minimal_recipe, reference
):
    deleted_file = volume / "album" / "0.jpg"
    if reference == "list entry":
        source = write_file_list(tmp_path / "list.txt", [*source.glob("*"), deleted_file])
    else:
        (source / "link").symlink_to(deleted_file if reference == "file link" else volume)
    item_count = foveal.index(source, index_root, recipe=minimal_recipe).items
    deleted_file.unlink()
    report = foveal.index(source, index_root)
    assert (report.items, report.retryable) == (item_count - 1, 0)


def test_index_removes_rows_of_emptied_directory_and_deleted_link(
    source, index_root, volume, minimal_recipe
):
    write_files(source, {"album/a.jpg": make_jpeg(20)})
    (source / "link").symlink_to(volume)
    foveal.index(source, index_root, recipe=minimal_recipe)
    (source / "album" / "a.jpg").unlink()
    (source / "link").unlink()
    report = foveal.index(source, index_root)
    assert (report.removed, report.failed) == (3, 0)


@pytest.mark.parametrize(
    ("link_name", "target"),
    [("up", ".."), ("up", "../.."), ("a/b/up", "../../.."), ("a/up", ".."), ("self", ".")],
)
def test_index_skips_link_to_enclosing_directory(
    source, index_root, minimal_recipe, link_name, target
):
    write_files(source.parent, {"private/sibling.jpg": make_jpeg(20)})
    (source / link_name).parent.mkdir(parents=True, exist_ok=True)
    (source / link_name).symlink_to(target)
    foveal.index(source, index_root, recipe=minimal_recipe)
    assert read_ids(index_root) == ["0.jpg", "1.jpg", "2.jpg"]


def test_index_skips_link_to_directory_that_encloses_link_target(
    source, index_root, volume, minimal_recipe
):
    write_files(volume, {"private/sibling.jpg": make_jpeg(20)})
    (source / "link").symlink_to(volume / "album")
    (volume / "album" / "up").symlink_to("..")
    foveal.index(source, index_root, recipe=minimal_recipe)
    assert read_ids(index_root) == ["0.jpg", "1.jpg", "2.jpg", "link/0.jpg", "link/1.jpg"]


def test_index_skips_links_to_both_parents_of_linked_source(
    tmp_path, source, index_root, minimal_recipe
):
    home_directory = write_files(tmp_path / "home", {"private.jpg": make_jpeg(20)})
    write_files(source.parent, {"sibling.jpg": make_jpeg(21)})
    (home_directory / "share").symlink_to(source)
    (source / "home").symlink_to(home_directory)
    (source / "up").symlink_to("..")
    foveal.index(home_directory / "share", index_root, recipe=minimal_recipe)
    assert read_ids(index_root) == ["0.jpg", "1.jpg", "2.jpg"]


def test_index_classifies_list_entry_by_content_and_not_by_id(
    tmp_path, source, index_root, minimal_recipe
):
    write_files(source, {"notes.txt": b"no image", "image.json": make_jpeg(20)})
    path_by_id = {
        "sku3.json": "0.jpg",
        "._sku4": "1.jpg",
        "sku5.shots.csv": "2.jpg",
        "sku6": "image.json",
        "sku7": "notes.txt",
    }
    rows = [f"{file_id},{source / path}" for file_id, path in path_by_id.items()]
    file_list = write_file_list(tmp_path / "list.csv", ["id,path", *rows])

    report = foveal.index(file_list, index_root, recipe=minimal_recipe)

    assert read_ids(index_root) == ["._sku4", "sku3.json", "sku5.shots.csv", "sku6"]
    assert (report.skipped, list(read_failure_reasons(index_root))) == (0, ["sku7"])
