"""Garbage collection deletes every unreferenced object that Foveal wrote, and nothing else."""

import json
import math
import os
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import foveal
from foveal.errors import CorruptDataError, InvalidInputError
from foveal.io.location import Location
from foveal.storage.layout import is_generated_name
from tests.storage.injection import INDEXING_PHASES, inject_before_call, raise_interrupt
from tests.support.collections import make_class_files, make_jpeg, write_files

RELEASED_INDEXES = Path(__file__).parents[1] / "compatibility/format-1/collection/indexes"
HEX_NAME = "0123456789abcdef" * 2
USER_FILE_NAMES = {
    "notes.txt",
    ".foveal-settings",
    "models/net.pt",
    "models/embeddings.parquet",
    f"models/{HEX_NAME}.parquet.bak",
    f"models/mine/{HEX_NAME}.parquet",
    "rows/2024.parquet",
    "maps/city.zarr/zarr.json",
    "maps/city.zarr/saliency/c/0/0/0",
    f"maps/{HEX_NAME}-0.zarr/README.md",
    "pending/todo.txt",
    f"pending/review/{HEX_NAME}.parquet",
    "damage/claim.json",
    "garbage/schedule.parquet",
    "manifests/shipping.json",
    f"results/{HEX_NAME}.parquet",
}


def list_stored_names(index_root):
    return {str(path.relative_to(index_root)) for path in index_root.rglob("*") if path.is_file()}


def write_user_files(index_root):
    write_files(index_root, dict.fromkeys(USER_FILE_NAMES, b"user data"))


def collect_all_garbage(index_root):
    """Mark and then delete everything that the latest snapshot does not reference."""
    for _ in range(2):
        foveal.open(index_root).gc(keep_days=0, grace_hours=0)


def list_unreferenced_names(index_root):
    """Return the files that the latest manifest does not need, found without Foveal's code.

    The latest three manifests are not listed, since each collection commits one.
    """
    manifests = sorted(index_root.glob("manifests/[0-9]*.json"))[-3:]
    referenced_names = set(re.findall(r'"name": "(\w+/\w+\.parquet)"', manifests[-1].read_text()))
    rows_files = [index_root / name for name in referenced_names if name.startswith("rows/")]
    groups = tuple(f"{group}/" for file in rows_files for group in pq.read_table(file)["maps"])
    referenced_names |= {"foveal.json", *(f"manifests/{path.name}" for path in manifests)}
    return {n for n in list_stored_names(index_root) - referenced_names if not n.startswith(groups)}


def test_gc_marks_first_and_deletes_after_the_grace_period(index, photos, index_root):
    foveal.index(photos, index_root, rebuild=True)
    latest, earlier_names = foveal.open(index_root), list_stored_names(index_root)
    assert (latest.gc().marked, latest.gc(grace_hours=0).marked, latest.snapshot) == (0, 0, 2)
    assert latest.gc(keep_days=0, grace_hours=0).marked == 7
    assert latest.gc(keep_days=0).deleted == 0
    assert list_stored_names(index_root) >= earlier_names
    assert len(index.neighbors()) == 24 * 12  # A reader that is already open keeps working.
    for snapshot_function in (foveal.open, foveal.restore):
        with pytest.raises(InvalidInputError, match="snapshot 1 has expired"):
            snapshot_function(index_root, 1)
    assert latest.gc(keep_days=0, grace_hours=0).deleted == 7
    with pytest.raises(CorruptDataError, match="expired"):
        index.neighbors()
    assert not latest.verify().damaged


def test_gc_keeps_user_files_in_every_directory(index, photos, index_root):
    write_user_files(index_root)
    foveal.index(photos, index_root, rebuild=True)
    collect_all_garbage(index_root)
    assert list_unreferenced_names(index_root) == USER_FILE_NAMES


def test_gc_keeps_user_files_that_release_0_1_0_has_marked(tmp_path):
    index_root = shutil.copytree(RELEASED_INDEXES / "sacm", tmp_path / "index")
    orphan_name, mark_name = f"rows/{HEX_NAME}.parquet", f"garbage/{HEX_NAME}.parquet"
    write_user_files(index_root)
    write_files(index_root, {orphan_name: b"orphan"})
    pq.write_table(pa.table({"name": [orphan_name, *USER_FILE_NAMES]}), index_root / mark_name)
    mark_file = {"name": mark_name, "size": (index_root / mark_name).stat().st_size}
    manifest = json.loads((index_root / "manifests/000000000001.json").read_text())
    manifest |= {"number": 2, "marks": [{"file": mark_file, "at": "2020-01-01T00:00:00Z"}]}
    (index_root / "manifests/000000000002.json").write_text(json.dumps(manifest))
    report = foveal.open(index_root).gc()
    assert list_stored_names(index_root) >= USER_FILE_NAMES
    assert report.deleted == 1
    assert not {orphan_name, mark_name} & list_stored_names(index_root)


def test_every_object_of_a_released_index_has_a_generated_name():
    names = {
        name for index_root in RELEASED_INDEXES.iterdir() for name in list_stored_names(index_root)
    }
    assert len(names) > 50
    assert {name for name in names if not is_generated_name(name)} == {"foveal.json"}


def run_operation(operation, source, index_root):
    """Run `operation`. If it is a key of INDEXING_PHASES, interrupt indexing at that phase."""
    if operation == "rebuild":
        foveal.index(source, index_root, rebuild=True)
    elif operation == "train":
        for kernel in ("poly", "linear"):
            foveal.open(index_root).train("colors", kernel=kernel, blocks=["fg_h"])
    elif operation == "compact":
        foveal.index(source, index_root)
        foveal.open(index_root).compact()
    elif operation == "gc":
        foveal.open(index_root).gc(keep_days=0, grace_hours=0)
    else:
        interruption = inject_before_call(*INDEXING_PHASES[operation], raise_interrupt)
        with interruption, pytest.raises(KeyboardInterrupt):
            foveal.index(source, index_root)


def simulate_killed_write(path):
    """Leave the temporary file that a writer of `path` would leave if it were killed."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        for function_name in ("replace", "unlink"):
            monkeypatch.setattr(os, function_name, lambda *arguments: None)
        Location.from_string(path).write_bytes(b"incomplete")


@settings(max_examples=3, phases=[Phase.generate])
@given(operations=st.permutations(["rebuild", "merge", "commit", "train", "compact", "gc"]))
def test_gc_deletes_every_unreferenced_object_of_real_runs(tmp_path_factory, operations):
    source = write_files(tmp_path_factory.mktemp("photos"), make_class_files(5))
    index_root = tmp_path_factory.mktemp("index")
    foveal.index(source, index_root)
    for seed, operation in enumerate(operations):
        write_files(source, {"red/000.jpg": make_jpeg(seed), f"empty-{seed}.jpg": b""})
        run_operation(operation, source, index_root)
    checkpoint_names = "state.json", f"{HEX_NAME}.parquet"
    write_files(
        index_root / f"pending/neighbors-{HEX_NAME[:16]}", dict.fromkeys(checkpoint_names, b"")
    )
    for name in list_stored_names(index_root) | {f"damage/{HEX_NAME}.json"}:
        simulate_killed_write(index_root / name)
    assert list(index_root.glob("maps/*/mask/c/0/0/.foveal-*"))

    collect_all_garbage(index_root)
    assert not list_unreferenced_names(index_root)
    assert not list(index_root.rglob(".foveal-*"))
    assert not foveal.open(index_root).verify().damaged


@pytest.mark.parametrize("value", [999_999, 1e300, math.inf])
@pytest.mark.parametrize("parameter", ["keep_days", "grace_hours"])
def test_gc_accepts_a_very_long_period(index, photos, index_root, parameter, value):
    foveal.index(photos, index_root, rebuild=True)
    options = {"keep_days": 0, "grace_hours": 0} | {parameter: value}
    assert [foveal.open(index_root).gc(**options).deleted for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("value", [-1, math.nan, -math.inf])
@pytest.mark.parametrize("parameter", ["keep_days", "grace_hours"])
def test_gc_rejects_an_invalid_period(index, parameter, value):
    with pytest.raises(InvalidInputError, match=f"`{parameter}=` must be at least 0"):
        index.gc(**{parameter: value})
