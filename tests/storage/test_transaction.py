"""Preconditions, commit conflicts and racing writers."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Barrier

import pyarrow as pa
import pytest

import foveal
from foveal.errors import CommitConflictError, CorruptDataError, InvalidInputError
from foveal.io.location import Location
from foveal.storage import parquet, transaction
from foveal.storage.snapshot import Snapshot
from foveal.storage.transaction import Transaction
from tests.storage.injection import inject_before_call
from tests.support.collections import make_jpeg, write_files

PRECONDITIONS = [
    transaction.SAME_SNAPSHOT,
    transaction.SAME_ROWS,
    transaction.SAME_RECIPE,
    transaction.SAME_MODELS,
    transaction.SAME_SOURCE,
    transaction.require_same_descriptors(()),
]


def set_max_pixels(manifest):
    return manifest.replace(max_pixels=123)


def collect_garbage(index_root, run_count):
    for _ in range(run_count):
        foveal.open(index_root).gc(keep_days=0, grace_hours=0)


@pytest.mark.parametrize(
    ("change", "expected_conflicts"),
    [
        ("added file", {"snapshot", "rows"}),
        ("removed file", {"snapshot", "rows"}),
        ("failed file", {"snapshot", "source"}),
        ("filter", {"snapshot", "source"}),
        ("weights", {"snapshot", "recipe"}),
        ("model", {"snapshot", "models"}),
        ("recipe", {"snapshot", "rows", "recipe", "descriptors"}),
    ],
)
def test_precondition_fails_exactly_if_its_value_has_changed(
    index, photos, index_root, change, expected_conflicts
):
    def remove_file():
        (photos / "red/000.jpg").unlink()
        foveal.index(photos, index_root)

    commit_change = {
        "added file": lambda: foveal.index(
            write_files(photos, {"new.jpg": make_jpeg(1)}), index_root
        ),
        "removed file": remove_file,
        "failed file": lambda: foveal.index(write_files(photos, {"empty.jpg": b""}), index_root),
        "filter": lambda: foveal.index(photos, index_root, exclude="*.gif"),
        "weights": lambda: foveal.open(index_root).set_weights({"cm": 7}),
        "model": lambda: foveal.open(index_root).train("colors"),
        "recipe": lambda: foveal.index(photos, index_root, recipe="sacm", rebuild=True),
    }[change]
    commit_change()
    for precondition in PRECONDITIONS:
        latest = foveal.open(index_root).stored_snapshot.manifest
        update = Transaction(index.stored_snapshot, "test", set_max_pixels, [precondition])
        if precondition.description in expected_conflicts:
            with pytest.raises(CommitConflictError, match=f"the {precondition.description};"):
                update.commit()
            assert foveal.open(index_root).snapshot == latest.number
        else:
            committed = update.commit().manifest
            assert (committed.number, committed.max_pixels) == (latest.number + 1, 123)
            for field in ("row_files", "source", "recipe", "models"):
                assert getattr(committed, field) == getattr(latest, field)


def test_commit_applies_its_update_again_after_a_commit_conflict(index, index_root):
    def set_weights():
        foveal.open(index_root).set_weights({"cm": 7})

    with inject_before_call(Location, "create_exclusive", set_weights):
        committed = Transaction(index.stored_snapshot, "test", set_max_pixels).commit().manifest
    assert (committed.number, committed.max_pixels) == (3, 123)
    assert committed.recipe.get_block("cm").weight == 7


@pytest.mark.parametrize("gc_run_count", [1, 2], ids=["marked", "deleted"])
def test_commit_fails_if_gc_has_marked_or_deleted_a_new_file(index, index_root, gc_run_count):
    file = parquet.write_table(
        index.stored_snapshot.root, "failures", pa.table({"file": ["a.jpg"]})
    )
    collect_garbage(index_root, gc_run_count)
    update = Transaction(
        index.stored_snapshot, "test", lambda latest: latest.replace(failures=file)
    )
    with pytest.raises(CommitConflictError, match="missing or marked for garbage collection"):
        update.commit()
    assert foveal.open(index_root).stored_snapshot.manifest.failures is None


def test_commit_fails_if_a_new_rows_file_references_missing_maps(index, photos, index_root):
    foveal.index(write_files(photos, {"new.jpg": make_jpeg(1)}), index_root)
    extended_snapshot = foveal.open(index_root).stored_snapshot
    foveal.restore(index_root, 1)
    [group] = extended_snapshot.list_map_groups() - index.stored_snapshot.list_map_groups()
    (index_root / group / "zarr.json").unlink()
    with pytest.raises(CommitConflictError, match="missing or marked for garbage collection"):
        Transaction(
            index.stored_snapshot, "test", lambda latest: extended_snapshot.manifest
        ).commit()


def test_commit_does_not_reuse_the_number_of_a_deleted_manifest(index, index_root):
    for weight in range(1, 5):
        foveal.open(index_root).set_weights({"cm": weight})
    collect_garbage(index_root, 2)
    assert not (index_root / "manifests/000000000002.json").exists()
    latest_number = foveal.open(index_root).snapshot
    index.set_weights({"fg_h": 9})
    assert index.snapshot == latest_number + 1
    assert index.recipe.get_block("cm").weight == 4


def test_restore_fails_if_gc_expires_the_snapshot_before_the_commit(index, photos, index_root):
    foveal.index(photos, index_root, rebuild=True)
    with (
        inject_before_call(Location, "create_exclusive", lambda: collect_garbage(index_root, 1)),
        pytest.raises(InvalidInputError, match="snapshot 1 has expired"),
    ):
        foveal.restore(index_root, 1)


@pytest.mark.parametrize("content", ["{", "", "[]", "[" * 100_000], ids=lambda text: text[:3])
def test_restore_commits_after_a_corrupt_manifest(index, photos, index_root, content):
    foveal.index(write_files(photos, {"new.jpg": make_jpeg(1)}), index_root)
    assert [len(foveal.open(index_root, number)) for number in (1, 2)] == [24, 25]
    (index_root / "manifests/000000000002.json").write_text(content)
    for operation in (lambda: foveal.open(index_root), lambda: index.set_weights({"cm": 7})):
        with pytest.raises(CorruptDataError, match="foveal restore INDEX 1"):
            operation()
    assert foveal.restore(index_root, 1) == 3
    restored = foveal.open(index_root)
    assert [snapshot["operation"] for snapshot in restored.history()] == ["index", "restore 1"]
    assert len(restored) == 24


@pytest.fixture(params=["disk", "S3"])
def new_root(request, tmp_path):
    if request.param == "disk":
        return Location.from_string(tmp_path / "new")
    return Location.from_string(request.getfixturevalue("minio_bucket").url) / "new"


def test_exactly_one_of_racing_first_commits_succeeds(index, new_root):
    manifest = index.stored_snapshot.manifest.replace(number=0, commit_id="", row_files=())
    draft, barrier = Snapshot(new_root, manifest, is_draft=True), Barrier(6)

    def commit_first_snapshot(name):
        barrier.wait()
        draft.repository.initialize()
        with suppress(CommitConflictError):
            return Transaction(draft, name, set_max_pixels).commit().manifest
        return None

    with ThreadPoolExecutor(barrier.parties) as executor:
        [committed] = filter(None, executor.map(commit_first_snapshot, "abcdef"))
    assert draft.repository.read_history() == [committed]


def test_racing_commits_without_preconditions_all_take_effect(index, index_root):
    names = [block.name for block in index.recipe.blocks]
    with ThreadPoolExecutor(len(names)) as executor:
        list(executor.map(lambda name: foveal.open(index_root).set_weights({name: 7}), names))
    latest = foveal.open(index_root)
    assert latest.snapshot == 1 + len(names)
    assert {block.weight for block in latest.recipe.blocks} == {7}
