import json
from unittest.mock import DEFAULT, Mock

import pytest

from foveal.errors import StorageError
from foveal.io.location import Location
from foveal.neighbors import exact
from foveal.storage import parquet, tiles
from foveal.storage.layout import is_generated_name
from foveal.storage.manifest import StoredFile
from tests.support.reference import assert_neighbors_match_reference
from tests.support.vectors import make_clustered_vectors, make_vector_index

# The index has 10 tiles, and each of its first four rounds has 10 pairs.
TILE_PAIR_COUNT, CHECKPOINTED_TILE_PAIR_COUNT = 45, 20
# The array names in a tile's checkpoint file in release 0.1.0.
RELEASED_ARRAY_NAMES = "scales bounds sums squares lowest counts scores items distances"


@pytest.fixture
def index(tmp_path, monkeypatch):
    """An index whose neighbors job saves a checkpoint after every round."""
    monkeypatch.setattr(tiles, "_MAX_TILE_LENGTH", 60)
    monkeypatch.setattr(exact, "_CHECKPOINT_INTERVAL_SECONDS", 0)
    return make_vector_index(tmp_path, *make_clustered_vectors(600))


@pytest.fixture
def manifest_path(index, index_root):
    """The `state.json` that remains after a job is interrupted at its 25th pair of tiles."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        effects = [DEFAULT] * 24 + [KeyboardInterrupt]
        compare_tiles = Mock(wraps=exact._compare_tiles, side_effect=effects)
        monkeypatch.setattr(exact, "_compare_tiles", compare_tiles)
        with pytest.raises(KeyboardInterrupt):
            index.neighbors()
    [path] = index_root.glob("pending/*/state.json")
    return path


@pytest.fixture
def compare_tiles_spy(manifest_path, monkeypatch):
    """A mock that records the calls of `_compare_tiles` after the interruption."""
    spy = Mock(wraps=exact._compare_tiles)
    monkeypatch.setattr(exact, "_compare_tiles", spy)
    return spy


def list_pending_names(index_root):
    return [
        str(path.relative_to(index_root))
        for path in index_root.glob("pending/**/*")
        if path.is_file()
    ]


def test_interrupted_job_resumes_from_checkpoint(index, index_root, compare_tiles_spy):
    assert_neighbors_match_reference(index.neighbors(), index, 12)
    assert compare_tiles_spy.call_count == TILE_PAIR_COUNT - CHECKPOINTED_TILE_PAIR_COUNT
    assert not list_pending_names(index_root)


@pytest.mark.usefixtures("manifest_path")
def test_checkpoint_names_are_recognized_by_garbage_collection(index_root):
    names = list_pending_names(index_root)
    assert len(names) == 11
    assert all(map(is_generated_name, names))


def change_offset(index_root, manifest):
    manifest["next_offset"] += 1


def swap_files(index_root, manifest):
    manifest["files"].reverse()


def omit_file_entry(index_root, manifest):
    manifest["files"].pop()


def delete_file(index_root, manifest):
    (index_root / manifest["files"][3]["name"]).unlink()


def truncate_file(index_root, manifest):
    path = index_root / manifest["files"][3]["name"]
    path.write_bytes(path.read_bytes()[:100])


def invert_byte(index_root, manifest):
    path = index_root / manifest["files"][3]["name"]
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0xFF
    path.write_bytes(data)


def reference_row_file(index_root, manifest):
    [path] = index_root.glob("rows/*")
    manifest["files"][0] = {"name": f"rows/{path.name}", "size": path.stat().st_size}


def convert_files_to_released_format(index_root, manifest):
    location = Location.from_string(index_root)
    for entry in manifest["files"]:
        arrays, _ = parquet.read_arrays(location, StoredFile(**entry))
        renamed = dict(zip(RELEASED_ARRAY_NAMES.split(), arrays.values(), strict=True))
        directory = entry["name"].rpartition("/")[0]
        entry.update(parquet.write_arrays(location, directory, renamed).model_dump())


def convert_checkpoint_to_released_format(index_root, manifest):
    convert_files_to_released_format(index_root, manifest)
    manifest.update(distance=manifest.pop("next_offset"), tile_length=60)


@pytest.mark.parametrize(
    "modify_checkpoint",
    [
        change_offset,
        swap_files,
        omit_file_entry,
        delete_file,
        truncate_file,
        invert_byte,
        reference_row_file,
        convert_files_to_released_format,
        convert_checkpoint_to_released_format,
    ],
)
def test_invalid_checkpoint_is_ignored(
    index, index_root, manifest_path, compare_tiles_spy, modify_checkpoint
):
    manifest = json.loads(manifest_path.read_text())
    modify_checkpoint(index_root, manifest)
    manifest_path.write_text(json.dumps(manifest))
    table = index.neighbors()
    assert compare_tiles_spy.call_count == TILE_PAIR_COUNT
    assert table.equals(index.neighbors())


@pytest.mark.parametrize("content", [b"", b"\xff\x00", b"[]", b'{"next_offset": 3, "files": []}'])
def test_unparsable_checkpoint_manifest_is_ignored(index, manifest_path, content):
    manifest_path.write_bytes(content)
    assert_neighbors_match_reference(index.neighbors(), index, 12)


def test_job_continues_if_checkpoint_cannot_be_written(index, monkeypatch):
    monkeypatch.setattr(parquet, "write_arrays", Mock(side_effect=StorageError("disk full")))
    assert_neighbors_match_reference(index.neighbors(), index, 12)


def test_cluster_job_ignores_corrupt_checkpoint_and_saves_new_ones(
    index, index_root, manifest_path
):
    invert_byte(index_root, json.loads(manifest_path.read_text()))
    assert_neighbors_match_reference(index.neighbors(workers=2), index, 12)
    assert not list_pending_names(index_root)
